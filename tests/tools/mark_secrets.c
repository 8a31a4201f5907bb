/* valgrind mark_secrets CASE ISA: runs secret-handling code with its secrets marked undefined, so
 * that Memcheck reports each branch, address or system call that depends on one.
 *
 * Secret: all that the system's generator gives, weights, and shares. Made public again: only what
 * goes on the wire. Every case checks that its outputs are still marked, so none passes by losing
 * the marks. */
#include <stdio.h>
#include <string.h>
#include <sys/types.h>
#include <valgrind/memcheck.h>

#include "base/random.h"
#include "engine/levelled/residues.h"
#include "he/bfv/bfv.h"
#include "he/bfv/noise.h"
#include "he/ring/sampling.h"
#include "models/graph/categories.h"
#include "models/levelled/network.h"
#include "mpc/guard.h"
#include "mpc/lookup.h"
#include "mpc/multiply.h"
#include "mpc/reshare.h"
#include "mpc/truncate.h"
#include "tests/support/layer.h"
#include "tests/support/matrices.h"
#include "tests/support/pair.h"
#include "tests/support/sample_decoder.h"

#define MARK_SECRET(bytes, len_bytes) (void)VALGRIND_MAKE_MEM_UNDEFINED(bytes, len_bytes)
#define MARK_PUBLIC(bytes, len_bytes) (void)VALGRIND_MAKE_MEM_DEFINED(bytes, len_bytes)

/* ---- Marks ---- */

ssize_t __real_getrandom(void *out, size_t len_bytes, unsigned flags);
ssize_t __wrap_getrandom(void *out, size_t len_bytes, unsigned flags);
td_seed __real_td_seed_derive(const td_seed *seed, uint64_t stream);
td_seed __wrap_td_seed_derive(const td_seed *seed, uint64_t stream);
td_random_stream_fn __real_td_random_stream, __wrap_td_random_stream;

ssize_t __wrap_getrandom(void *out, size_t len_bytes, unsigned flags) {
    ssize_t got = __real_getrandom(out, len_bytes, flags);
    MARK_SECRET(out, len_bytes);
    return got;
}

/* The seed of a ciphertext's uniform half goes on the wire, and steers a rejection sampler. */
td_seed __wrap_td_seed_derive(const td_seed *seed, uint64_t stream) {
    td_seed derived = __real_td_seed_derive(seed, stream);
    if (stream == td_stream(TD_STREAM_PUBLIC, 0))
        MARK_PUBLIC(&derived, sizeof derived);
    return derived;
}

void __wrap_td_random_stream(const td_seed *seed, uint64_t stream, uint64_t offset_bytes, void *out,
                             size_t len_bytes) {
    __real_td_random_stream(seed, stream, offset_bytes, out, len_bytes);
    if (stream == td_stream(TD_STREAM_PUBLIC, 0))
        MARK_PUBLIC(out, len_bytes);
}

static td_status require_marked(const uint64_t *words, size_t count, const char *what) {
    for (size_t i = 0; i < count; i++) {
        uint64_t unknown_bits = 0;
        TD_REQUIRE(VALGRIND_GET_VBITS(words + i, &unknown_bits, sizeof *words) == 1 && unknown_bits,
                   TD_EINTERNAL, "word %zu of %s is not marked secret", i, what);
    }
    return TD_OK;
}

static td_status draw_secret(uint64_t **words, size_t count) {
    TD_ALLOC_SECRET(*words, count);
    return td_random_bytes(*words, count * sizeof **words);
}

/* ---- Randomness, and the controls that leak it ---- */

static td_status stretch(uint64_t *words, size_t count) {
    td_seed seed;
    TD_TRY(td_random_bytes(&seed, sizeof seed));
    seed = td_seed_derive(&seed, 1);
    td_random_stream(&seed, 2, 13, words, count * sizeof *words);
    return require_marked(words, count, "a stream");
}

static td_status check_randomness(void) {
    uint64_t words[301];
    return stretch(words, TD_COUNT(words));
}

static td_status leak_by_branch(void) {
    uint64_t word;
    TD_TRY(stretch(&word, 1));
    if (word & 1)
        puts("odd");
    return TD_OK;
}

static td_status leak_by_index(void) {
    static volatile uint8_t table[256];
    uint64_t word;
    TD_TRY(stretch(&word, 1));
    table[word & 255]++;
    return TD_OK;
}

/* ---- Linear layers ---- */

static td_status run_piece(test_layer *layer, const test_keys *k, const td_he_weights *weights,
                           uint32_t index) {
    td_backend *b = k->backend;
    td_piece piece = td_tiling_piece(&layer->tiling, index);
    size_t request_bytes = 8 * td_piece_request(&piece).words;
    uint64_t *request = layer->wire, *reply = request + request_bytes / 8;
    td_seed seeds[2];
    TD_TRY(td_random_bytes(seeds, sizeof seeds));
    TD_TRY(b->encrypt(b, k->secret, &piece, &layer->mask_seed, &seeds[0], request, layer->drawn));
    MARK_PUBLIC(request, request_bytes);
    TD_TRY(b->apply(b, k->keys, weights, &piece, &seeds[1], request, reply, layer->shares[0]));
    MARK_PUBLIC(reply, 8 * td_piece_reply(&piece).words);
    return b->decrypt(b, k->secret, &piece, reply, layer->shares[1]);
}

static td_status run_layer(const test_keys *k, uint32_t ring_bits, td_conv conv, uint32_t fold,
                           uint32_t log_g, uint32_t log_pack) {
    td_backend *b = k->backend;
    td_tiling tiling;
    TD_REQUIRE(td_tiling_make(&(td_he_layer){conv, ring_bits, 19, 1, true}, 1,
                              (td_tiling_choice){k->params->c.set, fold, 1, log_g, log_pack},
                              &tiling),
               TD_EINTERNAL, "no such tiling");
    TD_AUTO(test_layer_clear) test_layer layer = {0};
    TD_TRY(test_layer_init(&layer, &tiling, 0));
    MARK_SECRET(layer.weights, td_conv_fan_in(&conv) * conv.out_channels * sizeof *layer.weights);
    MARK_SECRET(&layer.mask_seed, sizeof layer.mask_seed);
    MARK_SECRET(layer.mask, 8 * layer.in_count);

    TD_AUTO(td_resident_drop) td_he_weights *weights = NULL;
    TD_TRY(b->weights_new(b, &conv, layer.weights, &weights));
    for (uint32_t i = 0; i < tiling.pieces; i++)
        TD_TRY(run_piece(&layer, k, weights, i));
    TD_TRY(require_marked(layer.shares[1].values, layer.out_count, "a decrypted share"));
    TD_TRY(require_marked(layer.shares[0].values, layer.out_count, "the model owner's share"));
    return b->product(b, weights, ring_bits, 0, 1, layer.mask, layer.shares[0].values);
}

static td_status run_layers(td_backend *b, uint32_t set, uint32_t ring_bits) {
    TD_AUTO(test_keys_clear) test_keys k = {.backend = b};
    td_seed seeds[2];
    TD_TRY(td_random_bytes(seeds, sizeof seeds));
    TD_TRY(td_he_params_new(set, &k.params));
    size_t keys_bytes = td_he_keys_bytes(&k.params->c);
    TD_ALLOC(k.keys_wire, keys_bytes / 8);
    TD_TRY(b->secret_new(b, k.params, &seeds[0], &k.secret));
    TD_TRY(b->keys_export(b, k.secret, &seeds[1], &k.uniform, k.keys_wire));
    MARK_PUBLIC(k.keys_wire, keys_bytes);
    TD_TRY(b->keys_import(b, k.params, &k.uniform, k.keys_wire, &k.keys));
    TD_TRY(run_layer(&k, ring_bits, test_conv(5, 4, 7, 3, 2, 1), 1, 2, 2));
    return run_layer(&k, ring_bits, test_conv(9, 4, 1, 1, 1, 0), 2, 3, 0);
}

/* Every count of limbs, and requests and shares of both widths. */
static td_status check_linear(void) {
    TD_AUTO(td_backend_drop) td_backend *backend = NULL;
    TD_TRY(td_backend_cpu_new(1, NULL, &backend));
    TD_TRY(run_layers(backend, 0, 30));
    TD_TRY(run_layers(backend, 1, 45));
    return run_layers(backend, 3, 63);
}

/* ---- Levelled BFV ---- */

typedef struct {
    td_backend *backend;
    td_bfv_params *params;
    td_bfv *engine;
    td_resident *secret, *keys, *memory;
    td_bfv_cts cts;
    uint64_t *wire, *slots;
    td_seed seeds[4];
} levelled;

static void levelled_clear(levelled *l) {
    td_resident_free(l->memory);
    td_resident_free(l->keys);
    td_resident_free(l->secret);
    td_bfv_free(l->engine);
    td_bfv_params_free(l->params);
    td_backend_free(l->backend);
    td_secret_free(l->slots);
    free(l->wire);
}

static td_status levelled_request(levelled *l, const td_bfv_spec *spec) {
    const td_bfv_key_set set = {.relinearise = true, .rotations = 1, .steps = {1}};
    size_t keys_bytes = td_bfv_keys_wire_bytes(spec, &set);
    TD_ALLOC(l->wire, keys_bytes / 8);
    TD_TRY(td_bfv_secret_new(l->engine, &l->seeds[0], &l->secret));
    TD_TRY(td_bfv_keys_export(l->secret, &set, &l->seeds[1], l->wire));
    MARK_PUBLIC(l->wire, keys_bytes);
    TD_TRY(td_bfv_keys_import(l->engine, &set, l->wire, &l->keys));
    TD_TRY(td_bfv_encrypt(l->secret, 0, spec->limbs, 1, (const int64_t *)l->slots, &l->seeds[2],
                          l->wire));
    MARK_PUBLIC(l->wire, td_bfv_seeded_bytes(spec, spec->limbs));
    return td_bfv_load_seeded(td_bfv_slice(l->cts, 0, 1), l->wire);
}

/* The weight's high bits are public zeros, since one that is too large is refused. */
static td_status levelled_evaluate(levelled *l, td_bfv_cts y) {
    const int64_t *secrets = (const int64_t *)l->slots;
    int32_t source = 0, weight = (int32_t)(secrets[0] & 0xffffff);
    td_bfv_layer layer = {.positions = 1,
                          .filters = 1,
                          .terms = 1,
                          .sources = &source,
                          .weights = &weight,
                          .bias = secrets};
    TD_TRY(td_bfv_combine(y, td_bfv_slice(l->cts, 0, 1), &layer));
    TD_TRY(td_bfv_scale(y, y, secrets[1]));
    TD_TRY(td_bfv_multiply_plain(y, 0, secrets));
    TD_TRY(td_bfv_add_plain(y, 0, secrets));
    TD_TRY(td_bfv_multiply(y, y, y, 0, l->keys));
    TD_TRY(td_bfv_rotate(y, y, 1, l->keys));
    return td_bfv_flood(y, l->keys, 0, &l->seeds[3]);
}

/* As a bias becomes a residue, and a result's residues its word. */
static td_status levelled_integers(const levelled *l) {
    uint64_t integer[2];
    int64_t residue;
    td_crt crt;
    td_crt_init(&crt, l->params, TD_COUNT(integer));
    td_residues_of(l->slots, 1, TD_COUNT(integer), l->params, 0, &residue);
    td_crt_join(&crt, (const uint64_t *)&residue, 1, integer);
    return require_marked(&(uint64_t){td_levelled_word(integer, TD_COUNT(integer))}, 1, "a result");
}

static td_status check_levelled(void) {
    const td_bfv_spec spec = {.log_n = 13,
                              .limbs = 4,
                              .special_limbs = 1,
                              .digit_limbs = 2,
                              .plain_bits = 40,
                              .plains = 1};
    TD_AUTO(levelled_clear) levelled l = {0};
    TD_TRY(td_backend_cpu_new(1, NULL, &l.backend));
    TD_TRY(td_bfv_params_new(&spec, &l.params));
    TD_TRY(td_bfv_new(l.backend, l.params, 0, 1, &l.engine));
    TD_TRY(td_bfv_cts_new(l.engine, 2, 2, spec.limbs, &l.memory, &l.cts));
    TD_TRY(td_random_bytes(l.seeds, sizeof l.seeds));
    TD_TRY(draw_secret(&l.slots, l.params->n));
    TD_TRY(levelled_request(&l, &spec));

    td_bfv_cts y = td_bfv_slice(l.cts, 1, 1), reply = td_bfv_slice(l.cts, 0, 1);
    reply.limbs = td_bfv_reply_limbs(&spec);
    TD_TRY(levelled_evaluate(&l, y));
    TD_TRY(td_bfv_drop_limbs(reply, y));
    TD_TRY(td_bfv_store(reply, l.wire));
    size_t reply_bytes = td_bfv_wire_bytes(&spec, 2, reply.limbs);
    TD_TRY(require_marked(l.wire, reply_bytes / 8, "a reply"));
    MARK_PUBLIC(l.wire, reply_bytes);
    TD_TRY(td_bfv_load(reply, l.wire));
    TD_TRY(td_bfv_decrypt(reply, l.secret, 0, l.slots));
    TD_TRY(require_marked(l.slots, l.params->n, "the decrypted slots"));
    return levelled_integers(&l);
}

/* ---- Two-party protocols ---- */

/* Valgrind takes minutes to set the real ones up. These take the same paths, and soon start a new
 * round too. */
const td_lpn_set td_lpn_sets[TD_LPN_SETS] = {{24, 10, 9}, {24, 11, 10}};

enum { RING = 40, SAMPLES = 3, SAMPLE_COUNT = 200, COUNT = SAMPLES * SAMPLE_COUNT };

typedef struct {
    td_channel channel, *inner;
    td_party party;
    td_ot_pair ots[2]; /* the second starts from the first */
    td_plane *material;
    uint64_t *x, *y;
    _Atomic uint64_t digests[SAMPLES];
} side;

static td_status publish(td_channel *channel, const void *out, size_t out_bytes, void *in,
                         size_t in_bytes) {
    MARK_PUBLIC(out, out_bytes);
    return td_channel_exchange(((side *)channel)->inner, out, out_bytes, in, in_bytes);
}

static void side_clear(side *s) {
    td_scratch_clear(&s->party.scratch);
    td_ot_pair_clear(&s->ots[0]);
    td_ot_pair_clear(&s->ots[1]);
    td_secret_free(s->material);
    td_secret_free(s->x);
    td_secret_free(s->y);
}

static td_status prepare(side *s, const td_supply *supplies, size_t count) {
    size_t planes = 0;
    for (size_t i = 0; i < count; i++)
        planes += td_supply_planes(&supplies[i]);
    td_secret_free(TD_TAKE(s->material));
    TD_ALLOC_SECRET(s->material, planes);
    TD_TRY(
        td_material_make(&s->ots[1], &s->channel, &s->party.scratch, supplies, count, s->material));
    return require_marked((uint64_t *)s->material, planes * sizeof(td_plane) / 8, "the material");
}

/* A ReLU with no shift is run as a maximum. */
static td_status run_circuit(side *s, td_truncation spec) {
    td_circuit circuit;
    td_supply supplies[TD_MAX_GATES];
    td_circuit_build(&circuit, &spec);
    td_circuit_supplies(&circuit, COUNT, supplies);
    TD_TRY(prepare(s, supplies, circuit.gate_count));
    if (spec.cleans) {
        TD_TRY(td_clean(&s->party, &circuit, s->material, s->x, s->y, COUNT));
    } else if (spec.shift || spec.step) {
        const td_plane *flags;
        TD_TRY(td_truncate(&s->party, &circuit, s->material, s->x, s->x, COUNT, &flags));
        if (spec.guard_bits)
            TD_TRY(td_guard_absorb(s->digests, flags, spec.guard_bits, 1, 0, COUNT, SAMPLE_COUNT));
    } else {
        TD_TRY(td_maximum(&s->party, &circuit, s->material, s->x, s->y, s->x, COUNT));
    }
    return require_marked(s->x, COUNT, "a circuit's output");
}

static td_status run_circuits(side *s, td_circuit_prices prices) {
    td_truncation spec = {
        RING, 16, 22, .guard_bits = 7, .relu = true, .noisy = true, .prices = prices};
    TD_TRY(run_circuit(s, spec));
    spec.relu = false;
    spec.fast = true;
    TD_TRY(run_circuit(s, spec));
    TD_TRY(run_circuit(s, (td_truncation){RING, 0, 33, .step = true, .prices = prices}));
    return run_circuit(s, (td_truncation){RING, 0, 23, .relu = true, .prices = prices});
}

static td_status run_product(side *s) {
    TD_AUTO(td_secret_drop) td_triples *triples = NULL;
    TD_ALLOC_SECRET(triples, 1);
    TD_TRY(td_triples_make(&s->party, &s->ots[1], RING, triples, 1));
    TD_TRY(require_marked((uint64_t *)triples, sizeof *triples / 8, "the triples"));
    TD_TRY(td_multiply(&s->party, RING, triples, s->x, s->y, s->x, SAMPLE_COUNT));
    return require_marked(s->x, SAMPLE_COUNT, "a product");
}

static td_status run_lookup(side *s) {
    enum { INDEX_BITS = 7 };
    uint32_t entries[1 << INDEX_BITS];
    td_supply supplies[TD_MAX_LOOKUP_GATES];
    for (uint32_t i = 0; i < TD_COUNT(entries); i++)
        entries[i] = i * i % 61;
    TD_AUTO(td_lookup_circuit_clear) td_lookup_circuit circuit = {0};
    TD_TRY(td_lookup_circuit_init(&circuit, INDEX_BITS, entries, RING));
    td_lookup_supplies(&circuit, COUNT, supplies);
    TD_TRY(prepare(s, supplies, circuit.gate_count));
    TD_TRY(td_lookup(&s->party, &circuit, s->material, s->x, s->x, COUNT));
    return require_marked(s->x, COUNT, "an entry");
}

static td_status run_ending(side *s) {
    td_mask mask = {.drawn = s->y, .drawn_bits = RING - 2};
    TD_TRY(td_random_bytes(&mask.seed, sizeof mask.seed));
    TD_TRY(
        td_reshare(&s->party, RING, s->party.role == TD_DATA_OWNER ? &mask : NULL, 3, s->x, COUNT));
    TD_TRY(require_marked(s->x, COUNT, "a new share"));

    bool in_range[SAMPLES];
    td_supply supply = td_guard_supply(SAMPLES);
    TD_TRY(prepare(s, &supply, 1));
    TD_TRY(require_marked((const uint64_t *)s->digests, SAMPLES, "the guard's digests"));
    return td_guard_reveal(&s->party, RING, s->material, SAMPLES, s->digests, SAMPLES, SAMPLE_COUNT,
                           s->x, in_range);
}

static td_status nonlinear_party(td_party *me, void *context) {
    (void)context;
    TD_AUTO(side_clear) side s = {.channel.transfer = publish, .inner = me->channel};
    s.party = (td_party){.role = me->role, .channel = &s.channel};
    TD_TRY(td_ot_pairs_init(s.ots, TD_COUNT(s.ots), &s.channel, 0, NULL));
    TD_TRY(draw_secret(&s.x, COUNT));
    TD_TRY(draw_secret(&s.y, COUNT + 3));
    TD_TRY(run_circuits(&s, (td_circuit_prices){4, 16}));
    TD_TRY(run_circuits(&s, (td_circuit_prices){16, 1 << 20}));
    TD_TRY(run_circuit(&s, (td_truncation){RING, .cleans = true}));
    TD_TRY(run_product(&s));
    TD_TRY(run_lookup(&s));
    return run_ending(&s);
}

static td_status check_nonlinear(void) {
    test_pair_report report;
    test_pair_run(nonlinear_party, NULL, false, &report);
    return test_pair_status(&report);
}

/* ---- Products of matrices, and tokens ---- */

static td_status matrices_party(td_party *me, void *context) {
    test_product *p = context;
    side s = {.channel.transfer = publish, .inner = me->channel};
    td_party marked = {.role = me->role, .channel = &s.channel};
    uint64_t *const *tensors = p->runs[me->role]->tensors;
    TD_TRY(test_product_run(p, &marked, TD_TASK_HE));
    for (uint32_t i = 0; i < 2; i++) {
        TD_TRY(require_marked(test_product_masks(p, me->role, i), p->nodes[i].count, "a mask"));
        TD_TRY(td_random_bytes(tensors[i], p->nodes[i].count * sizeof **tensors));
    }
    TD_TRY(test_product_run(p, &marked, TD_TASK_EVALUATE));
    return require_marked(tensors[TEST_PRODUCT], p->nodes[TEST_PRODUCT].count, "a product");
}

static td_status check_tokens(void) {
    enum { TOKENS = 4, CHOICES = 9 };
    uint64_t ids[TOKENS], rows[TOKENS * CHOICES];
    TD_TRY(td_random_bytes(ids, sizeof ids));
    td_values_place(
        &(td_port){
            .rank = 1, .dims = {TOKENS}, .encoding = TD_ENCODING_ONE_HOT, .choices = CHOICES},
        ids, 1, rows);
    return require_marked(rows, TD_COUNT(rows), "a token's row");
}

static td_status check_recipe(void) {
    td_column_word words[] = {
        {TD_WORD_MISSING, 0, 0}, {TD_WORD_CATEGORY, 0, 3}, {TD_WORD_KEY, 0, 2}};
    td_recipe recipe = {1, TD_COUNT(words), (uint32_t[]){TD_COLUMN_NUMBER}, words, .float64 = true};
    double column, number;
    uint64_t made[TD_COUNT(words)];
    TD_TRY(td_random_bytes(&column, sizeof column));
    TD_TRY(td_recipe_numbers(&recipe, "x", 0, &column, &number));
    for (uint32_t i = 0; i < TD_COUNT(words); i++)
        made[i] = (uint64_t)td_recipe_word(&recipe, i, &column);
    return require_marked(made, TD_COUNT(made), "a column's words");
}

static td_status check_categories(void) {
    TD_AUTO(td_categories_clear) td_categories all = {0};
    TD_TRY(td_categories_add(&all, &(td_category_list){0, 3, .texts = (char *[]){"a", "b", "c"}}));
    TD_TRY(td_categories_add(&all, &(td_category_list){1, 3, .numbers = (double[]){7, 5, 9}}));
    char text[9];
    double number, code;
    TD_TRY(td_random_bytes(text, sizeof text));
    TD_TRY(td_random_bytes(&number, sizeof number));
    uint64_t found[] = {td_category_find(&all.lists[0], text, sizeof text, &code),
                        td_category_find_number(&all.lists[1], number, &code)};
    return require_marked(found, TD_COUNT(found), "whether a category is listed");
}

static td_status check_matrices(void) {
    TD_AUTO(td_devices_clear) td_devices cpu = {0};
    TD_TRY(td_devices_init(&cpu, &(td_device_request){.choice = TD_DEVICE_CPU, .threads = 2}));
    for (int noisy = 0; noisy < 2; noisy++) {
        TD_AUTO(test_product_clear) test_product p = {0};
        test_pair_report report;
        TD_TRY(test_product_init(
            &p, (test_product_case){{2, 4, noisy ? 8 : 1, 3}, 30, 1, .noisy = noisy},
            (td_devices *[]){&cpu, &cpu}));
        test_pair_run(matrices_party, &p, false, &report);
        TD_TRY(test_pair_status(&report));
    }
    TD_TRY(check_recipe());
    TD_TRY(check_categories());
    return check_tokens();
}

/* ---- A decoder's pass ---- */

static td_status run_pass(td_worker *worker, td_run *conversation) {
    uint32_t secrets[2];
    uint8_t counts[8];
    TD_AUTO(sample_run_clear) sample_run pass = {0};
    TD_TRY(td_random_bytes(secrets, sizeof secrets));
    TD_TRY(td_random_bytes(counts, sizeof counts));
    TD_TRY(sample_block(conversation, (td_block_order){0, 2, 1}));
    TD_TRY(td_pass_plan(&(td_segment){conversation, 2, 1}, 1, &pass.plan));
    TD_TRY(td_run_new(conversation->served, pass.plan, NULL, &pass.run));
    for (uint32_t row = 0; row < 2; row++)
        td_pass_set_row(pass.run, row, secrets[0], secrets[1], counts);
    for (uint32_t task = 0; task < pass.plan->task_count[TD_TASK_EVALUATE]; task++) {
        TD_TRY(td_task_run(worker, pass.run, TD_TASK_OT, task));
        TD_TRY(td_task_run(worker, pass.run, TD_TASK_EVALUATE, task));
    }
    td_conversation *c = conversation->own;
    return require_marked(c->caches[worker->party.role == TD_DATA_OWNER].words, 1, "a key");
}

static td_status decoder_party(td_party *me, void *context) {
    TD_AUTO(td_devices_clear) td_devices cpu = {0};
    TD_AUTO(td_served_drop) td_served *served = NULL;
    TD_AUTO(td_budget_clear) td_budget budget = {.limit_bytes = UINT32_MAX};
    TD_AUTO(sample_run_clear) sample_run conversation = {0};
    TD_AUTO(td_ot_source_drop) td_ot_source *ots = NULL;
    side s = {.channel.transfer = publish, .inner = me->channel};
    (void)context;
    TD_TRY(td_devices_init(&cpu, &(td_device_request){.choice = TD_DEVICE_CPU, .threads = 1}));
    TD_TRY(sample_decoder_new(&cpu, &served));
    TD_TRY(sample_conversation(served, &budget, &conversation));
    TD_TRY(td_ot_sources_new(&s.channel, 0, NULL, &ots, 1));
    td_worker worker = {{.role = me->role, .channel = &s.channel}, .devices = &cpu, .ots = ots};
    td_status status = run_pass(&worker, conversation.run);
    td_scratch_clear(&worker.room);
    td_scratch_clear(&worker.party.scratch);
    return status;
}

static td_status check_decoder(void) {
    test_pair_report report;
    test_pair_run(decoder_party, NULL, false, &report);
    return test_pair_status(&report);
}

/* ---- The program ---- */

static const struct {
    const char *name;
    td_status (*run)(void);
} cases[] = {
    {"randomness", check_randomness}, {"linear", check_linear},
    {"levelled", check_levelled},     {"nonlinear", check_nonlinear},
    {"matrices", check_matrices},     {"leak-by-branch", leak_by_branch},
    {"leak-by-index", leak_by_index}, {"decoder", check_decoder},
};

static td_status run(const char *name, const char *isa_name) {
    TD_REQUIRE(RUNNING_ON_VALGRIND, TD_EINVAL, "this needs Valgrind");
    td_isa isa = TD_ISA_PORTABLE;
    while (isa < td_isa_supported() && strcmp(td_isa_name(isa), isa_name) != 0)
        isa++;
    TD_REQUIRE(!strcmp(td_isa_name(isa), isa_name), TD_EINVAL, "no %s here", isa_name);
    td_isa_limit(isa);
    size_t i = 0;
    while (i < TD_COUNT(cases) && strcmp(cases[i].name, name) != 0)
        i++;
    TD_REQUIRE(i < TD_COUNT(cases), TD_EINVAL, "no case %s", name);
    return cases[i].run();
}

int main(int argc, char **argv) {
    if (argc != 3) {
        fputs("usage: valgrind mark_secrets CASE portable|avx2\n", stderr);
        return 2;
    }
    if (!run(argv[1], argv[2]).code)
        return 0;
    fprintf(stderr, "mark_secrets: %s\n", td_error_text());
    return 1;
}
