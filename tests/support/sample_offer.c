#include "tests/support/sample_offer.h"

#include <string.h>

static void *copy_of(const void *bytes, size_t len_bytes) {
    void *copy = malloc(len_bytes);
    if (!copy)
        abort();
    return memcpy(copy, bytes, len_bytes);
}

#define ARRAY(type, ...) copy_of((type[]){__VA_ARGS__}, sizeof((type[]){__VA_ARGS__}))
#define TEXT(literal) copy_of(literal, sizeof(literal))

td_offer *sample_offer_new(void) {
    const td_axis same = {4, 4, 3, 1, 1, 1}, halved = {4, 2, 3, 2, 1, 1},
                  dilated = {4, 3, 2, 1, 2, 1};
    const td_node nodes[SAMPLE_NODES] = {
        {.op = TD_OP_INPUT, .count = 32},
        {TD_OP_LINEAR, 32, 1, ARRAY(uint32_t, SAMPLE_INPUT), .conv = {2, 2, 2, same, same},
         .stated = {true, -(INT64_C(1) << 50), INT64_C(1) << 50}},
        {TD_OP_ADD, 32, 2, ARRAY(uint32_t, SAMPLE_LINEAR, SAMPLE_INPUT),
         .add = {ARRAY(int64_t, 1, -65536), 7}},
        {TD_OP_TRUNCATE, 32, 1, ARRAY(uint32_t, SAMPLE_ADD),
         .truncate = {16, 26, true, true, false}},
        {TD_OP_MOVE, 32, 1, ARRAY(uint32_t, SAMPLE_TRUNCATE),
         .move = {3, {2, 4, 4}, ARRAY(int32_t, 16, 0, 3, -1, 1, 0, 0, 4, -1, 12)}},
        {TD_OP_MAX, 32, 2, ARRAY(uint32_t, SAMPLE_MOVE, SAMPLE_TRUNCATE), .max = {26}},
        {TD_OP_POOL, 12, 1, ARRAY(uint32_t, SAMPLE_MAX),
         .pool = {2, halved, dilated, ARRAY(uint32_t, 1, 2, 3, 4, 5, 6)}},
        {TD_OP_CONCAT, 56, 3, ARRAY(uint32_t, SAMPLE_POOL, SAMPLE_MAX, SAMPLE_POOL), .concat = {4}},
    };
    const td_port input = {TEXT("x"),       TD_TYPE_FP16,   3, {2, 4, 4}, SAMPLE_INPUT,
                           .unit = 0x1p-12, .magnitude = 26};
    const td_port output = {.name = TEXT("y"),
                            .type = TD_TYPE_FP64,
                            .rank = 2,
                            .dims = {4, 14},
                            .tensor = SAMPLE_CONCAT,
                            .unit = 0.001,
                            .finish = TD_FINISH_SOFTMAX,
                            .finish_size = 4,
                            .finish_inner = 14};
    const td_graph graph = {.format = {44, 16, 12, .rounding = TD_ROUNDING_FAST},
                            .node_count = SAMPLE_NODES,
                            .input_count = 1,
                            .output_count = 1,
                            .nodes = copy_of(nodes, sizeof nodes),
                            .inputs = copy_of(&input, sizeof input),
                            .outputs = copy_of(&output, sizeof output)};
    const td_offer offer = {.name = TEXT("sample"),
                            .graph = copy_of(&graph, sizeof graph),
                            .labels = {ARRAY(char *, TEXT("tea"), TEXT("caf\xc3\xa9")), 2},
                            .columns = {ARRAY(char *, TEXT("age")), 1},
                            .preprocess = {.present = true,
                                           .resize_shorter = 6,
                                           .crop_height = 4,
                                           .crop_width = 5,
                                           .interpolation = TD_INTERPOLATION_BICUBIC,
                                           .scale = 0.5,
                                           .channel_count = 2,
                                           .mean = {1, 2, 2, 2},
                                           .std = {3, 4, 4, 4}}};
    return copy_of(&offer, sizeof offer);
}

td_graph *sample_text_graph_new(uint32_t tokens) {
    const td_axis one = td_axis_pointwise(1);
    int32_t offsets[64 + 2] = {0};
    for (uint32_t i = 0; i < tokens; i++)
        offsets[i] = (int32_t)(tokens - 1 - i);
    const td_node nodes[TEXT_NODES] = {
        {.op = TD_OP_INPUT, .count = 5 * tokens},
        {.op = TD_OP_INPUT, .count = tokens},
        {TD_OP_LINEAR, 2 * tokens, 1, ARRAY(uint32_t, TEXT_IDS), .conv = {5, 2, 1, one, one},
         .stated = {true, -4096, 4095}},
        {TD_OP_MOVE, 2 * tokens, 1, ARRAY(uint32_t, TEXT_MASK),
         .move = {2, {tokens, 2}, copy_of(offsets, sizeof offsets)}},
        {TD_OP_MATMUL, tokens, 2, ARRAY(uint32_t, TEXT_LINEAR, TEXT_MOVE),
         .matmul = {tokens, 1, 1, 2}},
        {TD_OP_TRUNCATE, tokens, 1, ARRAY(uint32_t, TEXT_MATMUL),
         .truncate = {4, 2, true, true, false}},
        {TD_OP_LOOKUP, tokens, 1, ARRAY(uint32_t, TEXT_INDEX),
         .lookup = {2, ARRAY(uint32_t, 3, 1, 4, 15)}},
    };
    const td_port inputs[] = {{TEXT("ids"),
                               TD_TYPE_INT64,
                               1,
                               {tokens},
                               TEXT_IDS,
                               1,
                               TD_ENCODING_ONE_HOT,
                               .choices = 5,
                               TD_TOKENS_IDS},
                              {TEXT("mask"),
                               TD_TYPE_INT64,
                               1,
                               {tokens},
                               TEXT_MASK,
                               1,
                               TD_ENCODING_INDEX,
                               .choices = 2,
                               TD_TOKENS_MASK}};
    const td_port output = {
        TEXT("y"), TD_TYPE_FP32, 1, {tokens}, TEXT_LOOKUP, 1, .tokens = TD_TOKENS_RESULTS};
    const td_graph graph = {TD_FORMAT_DEFAULT,
                            TEXT_NODES,
                            2,
                            1,
                            copy_of(nodes, sizeof nodes),
                            copy_of(inputs, sizeof inputs),
                            .outputs = copy_of(&output, sizeof output)};
    return copy_of(&graph, sizeof graph);
}

td_offer *sample_text_offer_new(void) {
    const td_offer first = {TEXT("texts"), sample_text_graph_new(16),
                            .text = {TEXT("words"), 5, 1, true, .end_ids = {0}}};
    td_offer *offer = copy_of(&first, sizeof first);
    if (td_offer_lengthen(offer).code)
        abort();
    offer->longer->graph = sample_text_graph_new(20);
    return offer;
}
