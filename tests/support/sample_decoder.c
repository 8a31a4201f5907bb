#include "tests/support/sample_decoder.h"

#include <math.h>
#include <string.h>

#include "models/decoder/lower.h"
#include "models/decoder/offer.h"
#include "tests/support/seeded.h"

enum { WIDTH = 8, HEAD = 4 };

static double silu(double x) {
    return x / (1 + exp(-x));
}

static td_stored_layer layer_of(const float *values, uint32_t outputs, uint32_t inputs) {
    return (td_stored_layer){
        .times = {(const uint8_t *)values, {'f', sizeof *values}, inputs, 1, outputs, inputs}};
}

static td_status lower(td_model *model) {
    float values[256], gains[WIDTH];
    uint64_t seed = 1;
    for (size_t i = 0; i < TD_COUNT(values); i++)
        values[i] = (float)seeded_between(&seed, -100, 100) / 128, gains[i % WIDTH] = 1;
    const td_stored_layer norm = layer_of(gains, WIDTH, 1);
    const td_stored_block block = {norm,
                                   layer_of(values + 1, WIDTH, WIDTH),
                                   layer_of(values + 20, HEAD, WIDTH),
                                   layer_of(values + 40, HEAD, WIDTH),
                                   layer_of(values + 60, WIDTH, WIDTH),
                                   norm,
                                   layer_of(values + 80, WIDTH, WIDTH),
                                   layer_of(values + 100, WIDTH, WIDTH),
                                   layer_of(values + 120, WIDTH, WIDTH)};
    const td_decoder_source source = {{1, WIDTH, 2, 1, HEAD, WIDTH, SAMPLE_DECODER_TOKENS,
                                       SAMPLE_DECODER_CONTEXT, true, .gates = true},
                                      .epsilon = 1e-5,
                                      .activation = silu,
                                      .frequencies = (double[]){1, 0.1},
                                      .tokens = layer_of(values, WIDTH, SAMPLE_DECODER_TOKENS),
                                      .last_norm = norm,
                                      .logits =
                                          layer_of(values + 140, SAMPLE_DECODER_TOKENS, WIDTH),
                                      .blocks = &block};
    return td_decoder_lower(&source, 1, &model->offer->decoder, &model->stages);
}

td_status sample_decoder_new(td_devices *devices, td_served **made) {
    TD_ALLOC(*made, 1);
    td_served *served = (*made)->shortest = *made;
    TD_ALLOC(served->model, 1);
    TD_ALLOC(served->model->offer, 1);
    served->offer = served->model->offer;
    served->offer->name = strdup("talker");
    served->protocol = &td_generation_ops;
    TD_TRY(lower(served->model));
    TD_TRY(td_decoder_offer_add_ports(served->offer));
    return td_generation_ops.load(served, devices, UINT64_MAX);
}

void sample_run_clear(sample_run *run) {
    td_run_free(TD_TAKE(run->run));
    td_plan_free(TD_TAKE(run->plan));
}

td_status sample_conversation(const td_served *served, td_budget *budget, sample_run *made) {
    TD_TRY(td_conversation_plan(served, (td_plan_key){1, 1, td_tuning_of_cpus(TD_LINK_LAN, 1)},
                                (td_conversation_sizes){32, 8, 16 << 20}, &made->plan));
    return td_run_new(served, made->plan, budget, &made->run);
}

td_status sample_block(td_run *conversation, td_block_order order) {
    td_conversation *c = conversation->own;
    TD_AUTO(sample_run_clear) sample_run block = {0};
    TD_TRY(td_block_plan(conversation, order, &block.plan));
    TD_TRY(td_run_new(conversation->served, block.plan, NULL, &block.run));
    td_conversation_block *made = &c->blocks[c->blocks[0].state != TD_BLOCK_PREPARING];
    sample_run_clear(&block);
    made->state = TD_BLOCK_READY;
    c->planned = order.first + order.rows;
    return TD_OK;
}
