/* Drafts, their scales, and the ports. */
#include "models/lower/draft.h"

#include <math.h>

#include "models/graph/values.h"

td_status td_builder_new(const td_format *format, td_builder **builder) {
    TD_AUTO(td_builder_drop) td_builder *made = NULL;
    TD_TRY(td_format_check(format));
    TD_ALLOC(made, 1);
    TD_ALLOC(made->drafts, TD_MAX_NODES);
    TD_ALLOC(made->inputs, TD_MAX_PORTS);
    TD_ALLOC(made->outputs, TD_MAX_PORTS);
    made->format = *format;
    made->name = "";
    *builder = TD_TAKE(made);
    return TD_OK;
}

void td_builder_free(td_builder *builder) {
    if (!builder)
        return;
    for (uint32_t i = 0; i < builder->count; i++) {
        td_draft *draft = &builder->drafts[i];
        td_node_clear(&draft->node);
        td_secret_free(draft->layer.gain);
        td_secret_free(draft->layer.bias);
        td_secret_free(draft->raw.weights);
        td_secret_free(draft->raw.bias);
    }
    td_ports_free(builder->inputs, builder->input_count);
    td_ports_free(builder->outputs, builder->output_count);
    free(builder->drafts);
    free(builder);
}

void td_builder_budget(td_builder *builder, size_t *left_bytes) {
    builder->left_bytes = left_bytes;
}

void td_builder_name(td_builder *builder, const char *name) {
    builder->name = name;
}

void td_builder_share(td_builder *builder, td_tensor x) {
    builder->drafts[x].shared = true;
}

bool td_builder_is_product(const td_builder *builder, td_tensor x) {
    return builder->drafts[x].facts.shift > 0;
}

double td_builder_lowest(const td_builder *builder, td_tensor x) {
    return -td_format_limit(&builder->format) * builder->drafts[x].facts.factor;
}

td_status td_draft_add(td_builder *builder, td_op op, double count, const td_tensor *inputs,
                       uint32_t input_count, td_facts facts, td_tensor *y) {
    TD_REQUIRE(builder->count < TD_MAX_NODES, TD_ELIMIT, "the model needs more than %u steps",
               TD_MAX_NODES);
    TD_REQUIRE(count >= 1 && count <= TD_MAX_TENSOR_COUNT, TD_ELIMIT,
               "it makes %.0f values a sample; a tensor holds 1 to %u", count, TD_MAX_TENSOR_COUNT);
    td_draft *draft = &builder->drafts[builder->count];
    draft->facts = facts;
    draft->name = builder->name;
    draft->guarded = draft->rectified = TD_NO_TENSOR;
    draft->node.op = op;
    draft->node.count = (uint32_t)count;
    draft->node.input_count = input_count;
    TD_ALLOC(draft->node.inputs, input_count);
    for (uint32_t i = 0; i < input_count; i++)
        draft->node.inputs[i] = inputs[i];
    *y = builder->count++;
    return TD_OK;
}

td_status td_draft_reserve(td_builder *builder, double bytes) {
    if (!builder->left_bytes)
        return TD_OK;
    TD_REQUIRE(bytes <= (double)*builder->left_bytes, TD_ELIMIT,
               "it asks for far more memory than the file's size explains");
    *builder->left_bytes -= (size_t)bytes;
    return TD_OK;
}

/* The offer holds an entry and its sign in bytes of seven bits. */
td_status td_draft_reserve_table(td_builder *builder, size_t count, uint64_t largest) {
    builder->table_bytes += count * td_ceil_div(td_ceil_log2(largest + 1) + 1, 7);
    TD_REQUIRE(builder->table_bytes <= TD_MAX_OFFER_BYTES, TD_ELIMIT,
               "the model's pools and moves need more than %u bytes of tables", TD_MAX_OFFER_BYTES);
    return td_draft_reserve(builder, (double)count * sizeof(int32_t));
}

td_facts td_draft_whole(const td_builder *builder) {
    return (td_facts){.factor = ldexp(1, (int)builder->format.activation_bits),
                      .terms = TD_TERMS_SAFE};
}

double td_draft_unit(const td_builder *builder, td_tensor x) {
    const td_facts *facts = &builder->drafts[x].facts;
    return ldexp(facts->factor, -(int)builder->format.activation_bits - facts->shift);
}

td_status td_draft_sum(td_builder *builder, const td_term *terms, uint32_t count, int64_t constant,
                       td_facts facts, td_tensor *y) {
    TD_AUTO(td_drop) td_tensor *inputs = NULL;
    TD_ALLOC(inputs, count);
    for (uint32_t i = 0; i < count; i++)
        inputs[i] = terms[i].tensor;
    TD_TRY(td_draft_add(builder, TD_OP_ADD, builder->drafts[inputs[0]].node.count, inputs, count,
                        facts, y));
    td_node *node = &builder->drafts[*y].node;
    node->add.constant = constant;
    TD_ALLOC(node->add.factors, count);
    for (uint32_t i = 0; i < count; i++)
        node->add.factors[i] = terms[i].factor;
    return TD_OK;
}

td_status td_draft_truncate(td_builder *builder, td_tensor x, uint32_t shift, uint32_t magnitude,
                            bool relu, td_tensor *y) {
    const td_draft *from = &builder->drafts[x];
    td_facts facts = {.shift = from->facts.shift - (int)shift,
                      .non_negative = relu || from->facts.non_negative,
                      .factor = from->facts.factor,
                      .terms = TD_TERMS_SAFE};
    TD_TRY(td_draft_add(builder, TD_OP_TRUNCATE, from->node.count, &x, 1, facts, y));
    td_node *node = &builder->drafts[*y].node;
    node->truncate.shift = shift;
    node->truncate.magnitude = magnitude;
    node->truncate.relu = relu;
    return TD_OK;
}

td_status td_draft_guard(td_builder *builder, td_tensor x, bool relu, td_tensor *y) {
    td_draft *from = &builder->drafts[x];
    td_tensor *made = relu ? &from->rectified : &from->guarded;
    if (*made == TD_NO_TENSOR) {
        TD_TRY(td_draft_truncate(builder, x, (uint32_t)from->facts.shift,
                                 td_format_magnitude_bits(&builder->format), relu, made));
        td_draft *draft = &builder->drafts[*made];
        draft->node.truncate.guard = true;
        draft->name = relu ? draft->name : from->name;
    }
    *y = *made;
    return TD_OK;
}

td_status td_draft_settle(td_builder *builder, td_tensor x, uint32_t max_terms, td_tensor *y) {
    const td_draft *from = &builder->drafts[x];
    if (from->facts.shift || from->facts.terms > max_terms || from->guarded != TD_NO_TENSOR)
        return td_draft_guard(builder, x, false, y);
    *y = x;
    return TD_OK;
}

/* A factor within 2^-11 of one is ignored; the integers are multiplied by any other. */
td_status td_draft_drop_factor(td_builder *builder, td_tensor x, td_tensor *y) {
    *y = x;
    if (fabs(builder->drafts[x].facts.factor - 1) <= 0x1p-11)
        return TD_OK;
    TD_TRY(td_draft_settle(builder, x, TD_TERMS_SCALABLE, &x));
    td_facts facts = builder->drafts[x].facts;
    facts.shift = (int)builder->format.weight_bits;
    double scale = rint(ldexp(facts.factor, facts.shift));
    TD_REQUIRE(scale >= 1 && scale < 0x1p63, TD_ERANGE,
               "\"weight_bits\" does not suit the average before it; change that in \"format\"");
    facts.factor = 1;
    return td_draft_sum(builder, TD_TERMS({x, (int64_t)scale}), 0, facts, y);
}

td_status td_draft_agree(td_builder *builder, td_tensor *parts, uint32_t count, double *factor) {
    bool same = true;
    *factor = builder->drafts[parts[0]].facts.factor;
    for (uint32_t i = 1; i < count; i++)
        same = same && builder->drafts[parts[i]].facts.factor == *factor;
    if (same)
        return TD_OK;
    *factor = 1;
    for (uint32_t i = 0; i < count; i++)
        TD_TRY(td_draft_drop_factor(builder, parts[i], &parts[i]));
    return TD_OK;
}

td_status td_draft_port(td_builder *builder, const td_port *port, bool input, td_tensor x) {
    uint32_t *count = input ? &builder->input_count : &builder->output_count;
    TD_REQUIRE(*count < TD_MAX_PORTS, TD_ELIMIT, "more than %u inputs or outputs", TD_MAX_PORTS);
    td_port *copy = &(input ? builder->inputs : builder->outputs)[(*count)++];
    TD_TRY(td_port_copy(port, copy));
    copy->tensor = x;
    return TD_OK;
}

static td_status add_real_port(td_builder *builder, td_port port, bool input, td_tensor x) {
    port.unit = td_draft_unit(builder, x);
    return td_draft_port(builder, &port, input, x);
}

td_status td_builder_input(td_builder *builder, const td_port *port, td_tensor *y) {
    td_facts facts = {.factor = 1, .terms = TD_TERMS_SAFE};
    TD_TRY(td_draft_add(builder, TD_OP_INPUT, (double)td_port_count(port), NULL, 0, facts, y));
    return add_real_port(builder, *port, true, *y);
}

td_status td_builder_output(td_builder *builder, const td_port *port, td_tensor x) {
    TD_TRY(td_draft_settle(builder, x, TD_TERMS_SAFE, &x));
    return add_real_port(builder, *port, false, x);
}
