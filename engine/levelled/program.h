/* How a network (models/levelled/network.h) runs under BFV: the parameters, and the operations that
 * every value goes through. Both parties derive it from the graph alone. Each value of a tensor is
 * one ciphertext with a sample in each slot, and the whole program runs once for each plaintext
 * modulus. The moduli's product is over four times the output's bound. */
#ifndef TD_ENGINE_LEVELLED_PROGRAM_H
#define TD_ENGINE_LEVELLED_PROGRAM_H

#include "he/bfv/params.h"
#include "models/levelled/network.h"

#define TD_MAX_STAGES (3 * TD_LEVELLED_MAX_NODES)

typedef enum {
    TD_STAGE_LOAD,
    TD_STAGE_SUM,
    TD_STAGE_SQUARE,
    TD_STAGE_RELINEARISE,
    TD_STAGE_DROP,
    TD_STAGE_REPLY, /* masks the unused slots, floods, and drops */
} td_stage_kind;

/* It reads the stage before it, and leaves the tensor `node` in this form. */
typedef struct {
    td_stage_kind kind;
    uint32_t node, parts, limbs;
} td_stage;

typedef struct {
    const td_graph *graph;
    td_bfv_spec spec;
    uint32_t stage_count;
    td_stage stages[TD_MAX_STAGES];
    double noise;    /* before the flood, as he/bfv/noise.h has it */
    double distance; /* log2 of the statistical distance that the flood leaves in one run */
    double work;     /* the model owner's multiply-adds for one plaintext modulus */
} td_program;

/* The distances of runs add up, so a run aims far below the promise: at 2^-this, a million runs
 * stay within it. */
#define TD_RUN_DISTANCE_BITS 60

/* The cheapest that is secure, cannot wrap and hides the weights; else TD_EUNSUPPORTED. Its flood
 * is thin if the format asks for that, or if no parameters hold the usual one. */
TD_RESULT td_program_choose(const td_graph *graph, td_program *program);

/* A thin flood promises only 2^-TD_STATISTICAL_BITS for each run. */
TD_SHARED bool td_program_floods_thinly(const td_program *program) {
    return program->distance > -TD_RUN_DISTANCE_BITS;
}

TD_SHARED uint32_t td_program_slots(const td_program *program) {
    return 1u << program->spec.log_n;
}

/* A td_device's unit of work is about this many multiply-adds. */
#define TD_MULTIPLY_ADDS_A_UNIT 15000.0

/* Multiply-adds for one ciphertext of a square or a relinearisation. */
double td_program_product_work(const td_program *program, const td_stage *stage);

/* One ciphertext of the reply. */
size_t td_program_result_bytes(const td_program *program);

/* A run's payload, whatever its batch. The request is that of one plaintext modulus. */
uint64_t td_program_request_bytes(const td_program *program);
uint64_t td_program_reply_bytes(const td_program *program);

/* A tensor is streamed position by position, with this many channels at each. */
uint32_t td_program_channels(const td_graph *graph, uint32_t tensor);

/* The first node after `tensor` that is no square, or NULL. */
const td_node *td_program_reader(const td_graph *graph, uint32_t tensor);

#endif
