#include "engine/levelled/program.h"

#include <math.h>

#include "he/bfv/noise.h"
#include "he/cheetah/noise.h"

/* In multiply-adds for a coefficient of one limb. */
enum { NTT_WORK = 25, WIRE_WORK = 400 };

/* Relinearising takes as long as about this many weights do on a third part. */
enum { RELINEARISE_WEIGHTS = 64 };

/* What a switch to fewer limbs may add to the noise. */
static const double drop_allowance_bits = 0.5;

const td_node *td_program_reader(const td_graph *graph, uint32_t tensor) {
    while (++tensor < graph->node_count)
        if (graph->nodes[tensor].op != TD_OP_MULTIPLY)
            return &graph->nodes[tensor];
    return NULL;
}

uint32_t td_program_channels(const td_graph *graph, uint32_t tensor) {
    while (graph->nodes[tensor].op == TD_OP_MULTIPLY)
        tensor--;
    const td_node *node = &graph->nodes[tensor], *reader = td_program_reader(graph, tensor);
    if (node->op == TD_OP_LINEAR || node->op == TD_OP_POOL)
        return td_levelled_sums(node).channels;
    if (!reader || reader->op == TD_OP_MOVE || td_levelled_sums(reader).positions == 1)
        return 1;
    return reader->op == TD_OP_POOL ? reader->pool.channels : reader->conv.in_channels;
}

/* A pool or a narrow dense layer is cheaper on three parts than it is to relinearise its input. */
static bool next_takes_three_parts(const td_graph *graph, uint32_t tensor) {
    const td_node *node = &graph->nodes[tensor], *next = node + 1;
    if (node == td_levelled_last(graph) || next->op == TD_OP_MULTIPLY)
        return false;
    return (double)next->count * (td_levelled_sums(next).terms + RELINEARISE_WEIGHTS) <
           (double)node->count * RELINEARISE_WEIGHTS;
}

static td_stage *append(td_program *p, td_stage_kind kind, uint32_t node) {
    td_stage *stage = &p->stages[p->stage_count++];
    *stage = (td_stage){kind, node, stage[-1].parts, stage[-1].limbs};
    return stage;
}

static double square_work(const td_bfv_spec *spec, uint32_t limbs) {
    double more = td_bfv_auxiliary_limbs(spec, limbs);
    return 5 * (limbs + more) * NTT_WORK + 8 * limbs * more;
}

static double switch_work(const td_bfv_spec *spec, uint32_t limbs) {
    return (double)NTT_WORK * (td_bfv_digits(spec, limbs) + 2) * (limbs + spec->special_limbs);
}

double td_program_product_work(const td_program *p, const td_stage *stage) {
    return td_program_slots(p) *
           ((stage->kind == TD_STAGE_SQUARE ? square_work(&p->spec, stage->limbs) : 0) +
            (stage->parts == 2 ? switch_work(&p->spec, stage->limbs) : 0));
}

static void relinearise(td_program *p, td_stage *stage) {
    const td_bfv_spec *spec = &p->spec;
    uint32_t limbs = stage->limbs, fewer = limbs;
    if (stage->kind != TD_STAGE_SQUARE)
        stage = append(p, TD_STAGE_RELINEARISE, stage->node);
    stage->parts = 2;
    p->noise = td_bfv_noise_key_switch(spec, limbs, p->noise);
    p->work += p->graph->nodes[stage->node].count * switch_work(spec, limbs);
    while (fewer > 1 &&
           td_bfv_noise_drop(spec, fewer - 1, p->noise) <= p->noise + drop_allowance_bits)
        fewer--;
    if (fewer < limbs) {
        append(p, TD_STAGE_DROP, stage->node)->limbs = fewer;
        p->noise = td_bfv_noise_drop(spec, fewer, p->noise);
    }
}

/* Fills in the rest from the graph and the spec, and returns the distance. */
static double lay_out(td_program *p, const double *gain_bits) {
    const td_graph *graph = p->graph;
    const td_bfv_spec *spec = &p->spec;
    p->stages[0] = (td_stage){TD_STAGE_LOAD, 0, 2, spec->limbs};
    p->stage_count = 1;
    p->noise = td_bfv_noise_fresh(spec, spec->limbs);
    p->work = 0;
    for (uint32_t i = 1; i < graph->node_count && p->noise < 0; i++) {
        const td_node *node = &graph->nodes[i];
        td_stage *stage = append(p, node->op == TD_OP_MULTIPLY ? TD_STAGE_SQUARE : TD_STAGE_SUM, i);
        uint32_t limbs = stage->limbs;
        if (stage->kind == TD_STAGE_SQUARE) {
            stage->parts = 3;
            p->noise = td_bfv_noise_multiply(spec, limbs, p->noise, p->noise);
            p->work += node->count * square_work(spec, limbs);
        } else {
            p->noise = td_bfv_noise_combine(spec, limbs, p->noise, gain_bits[i]);
            p->work += (double)node->count * td_levelled_sums(node).terms * stage->parts * limbs;
        }
        if (stage->parts == 3 && !next_takes_three_parts(graph, i))
            relinearise(p, stage);
    }
    p->work *= td_program_slots(p);

    td_stage *reply = append(p, TD_STAGE_REPLY, graph->node_count - 1);
    p->noise = td_bfv_noise_combine(spec, reply->limbs, p->noise, 0); /* the mask's rounding */
    p->distance = td_bfv_flood_distance(spec, reply->limbs, p->noise,
                                        (double)td_levelled_last(graph)->count * spec->plains);
    reply->limbs = TD_MIN(reply->limbs, td_bfv_reply_limbs(spec));
    return p->distance;
}

static double run_cost(const td_program *p) {
    double wire_words = (double)td_program_request_bytes(p) * 8 / TD_PRIME_BITS;
    return p->spec.plains * (p->work + WIRE_WORK * wire_words);
}

/* Tries each way to switch keys, with the fewest limbs that it needs. */
static void try_moduli(td_program *candidate, const double *gain_bits, int distance_bits,
                       td_program *best) {
    td_bfv_spec *spec = &candidate->spec;
    uint64_t t[TD_BFV_MAX_PLAINS];
    for (spec->digit_limbs = 1; spec->digit_limbs <= TD_BFV_MAX_DIGIT_LIMBS; spec->digit_limbs++) {
        for (spec->special_limbs = 0; spec->special_limbs <= spec->digit_limbs;
             spec->special_limbs++) {
            uint32_t most = td_bfv_secure_limbs(spec->log_n) - spec->special_limbs;
            spec->limbs = spec->digit_limbs;
            while (spec->limbs <= most &&
                   (td_bfv_spec_check(spec).code || lay_out(candidate, gain_bits) > -distance_bits))
                spec->limbs++;
            if (spec->limbs <= most && (!best->graph || run_cost(candidate) < run_cost(best)) &&
                !td_bfv_plain_moduli(spec, t).code)
                *best = *candidate;
        }
    }
}

/* Leaves best->graph NULL if there is none. */
static void search(const td_graph *graph, int distance_bits, td_program *best) {
    double gain_bits[TD_LEVELLED_MAX_NODES] = {0};
    for (uint32_t i = 1; i < graph->node_count; i++)
        if (graph->nodes[i].op != TD_OP_MULTIPLY)
            gain_bits[i] = log2(td_levelled_gain(graph, i));
    uint32_t bits = td_levelled_bits(graph, graph->node_count - 1);

    td_program candidate = {.graph = graph};
    td_bfv_spec *spec = &candidate.spec;
    for (spec->log_n = TD_BFV_MIN_LOG_N; spec->log_n <= TD_BFV_MAX_LOG_N; spec->log_n++) {
        for (spec->plains = 1; spec->plains <= TD_BFV_MAX_PLAINS; spec->plains++) {
            uint32_t needed = (uint32_t)td_ceil_div(bits + 2, spec->plains) + 1;
            spec->plain_bits = TD_MAX(needed, TD_BFV_MIN_PLAIN_BITS);
            if (needed <= TD_BFV_MAX_PLAIN_BITS)
                try_moduli(&candidate, gain_bits, distance_bits, best);
            if (needed <= TD_BFV_MIN_PLAIN_BITS)
                break;
        }
    }
}

td_status td_program_choose(const td_graph *graph, td_program *program) {
    program->graph = NULL;
    if (!graph->format.thin_flood)
        search(graph, TD_RUN_DISTANCE_BITS, program);
    if (!program->graph)
        search(graph, TD_STATISTICAL_BITS, program);
    TD_REQUIRE(program->graph, TD_EUNSUPPORTED,
               "the network is too deep for \"he\": no parameters of 128-bit security hold the "
               "noise of %u layers, %u of them squares, on results of %u bits; use fewer layers, "
               "lower \"weight_bits\" in \"format\", or use \"protocol\": \"cheetah\"",
               graph->node_count - 1, td_levelled_depth(graph),
               td_levelled_bits(graph, graph->node_count - 1));
    return TD_OK;
}

size_t td_program_result_bytes(const td_program *p) {
    return td_bfv_wire_bytes(&p->spec, 2, p->stages[p->stage_count - 1].limbs);
}

/* A word before each ciphertext says that it follows. */
uint64_t td_program_request_bytes(const td_program *p) {
    return p->graph->nodes->count *
           (sizeof(uint64_t) + td_bfv_seeded_bytes(&p->spec, p->spec.limbs));
}

uint64_t td_program_reply_bytes(const td_program *p) {
    return (uint64_t)td_levelled_last(p->graph)->count * p->spec.plains *
           td_program_result_bytes(p);
}
