/* Scales, and the operations that have no weights and no windows. */
#include "models/lower/draft.h"

#include <math.h>
#include <string.h>

#include "models/values.h"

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
        td_node_clear(&builder->drafts[i].node);
        td_secret_free(builder->drafts[i].layer.gain);
        td_secret_free(builder->drafts[i].layer.bias);
    }
    td_ports_free(builder->inputs, builder->input_count);
    td_ports_free(builder->outputs, builder->output_count);
    free(builder->drafts);
    free(builder);
}

void td_builder_name(td_builder *builder, const char *name) {
    builder->name = name;
}

void td_builder_share(td_builder *builder, td_tensor x) {
    builder->drafts[x].shared = true;
}

bool td_builder_is_product(const td_builder *builder, td_tensor x) {
    return builder->drafts[x].facts.product;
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

td_status td_draft_move(td_builder *builder, td_tensor x, uint32_t rank, const size_t *dims,
                        td_tensor *y) {
    double count = 1;
    size_t offset_count = 0;
    for (uint32_t axis = 0; axis < rank; axis++) {
        count *= (double)dims[axis];
        offset_count += dims[axis];
    }
    TD_TRY(td_draft_add(builder, TD_OP_MOVE, count, &x, 1, builder->drafts[x].facts, y));
    td_move *move = &builder->drafts[*y].node.move;
    move->rank = rank;
    for (uint32_t axis = 0; axis < rank; axis++)
        move->dims[axis] = (uint32_t)dims[axis];
    TD_TRY(td_draft_reserve_table(builder, offset_count));
    TD_ALLOC(move->offsets, offset_count);
    return TD_OK;
}

/* An entry takes at least a byte of the offer. */
td_status td_draft_reserve_table(td_builder *builder, size_t count) {
    builder->table_entries += count;
    TD_REQUIRE(builder->table_entries <= TD_MAX_OFFER_BYTES, TD_ELIMIT,
               "the model's pools and moves need more than %u table entries", TD_MAX_OFFER_BYTES);
    return TD_OK;
}

static td_status truncate_once(td_builder *builder, td_tensor x, bool relu, td_tensor *y) {
    td_draft *from = &builder->drafts[x];
    td_tensor *made = relu ? &from->rectified : &from->guarded;
    if (*made == TD_NO_TENSOR) {
        td_facts facts = {.non_negative = relu || from->facts.non_negative,
                          .factor = from->facts.factor,
                          .terms = TD_TERMS_SAFE};
        TD_TRY(td_draft_add(builder, TD_OP_TRUNCATE, from->node.count, &x, 1, facts, made));
        td_draft *draft = &builder->drafts[*made];
        draft->node.truncate.shift = from->facts.product ? builder->format.weight_bits : 0;
        draft->node.truncate.magnitude = td_format_magnitude_bits(&builder->format);
        draft->node.truncate.relu = relu;
        draft->node.truncate.guard = true;
        draft->name = relu ? draft->name : from->name;
    }
    *y = *made;
    return TD_OK;
}

td_status td_draft_settle(td_builder *builder, td_tensor x, uint32_t max_terms, td_tensor *y) {
    const td_draft *from = &builder->drafts[x];
    if (from->facts.product || from->facts.terms > max_terms || from->guarded != TD_NO_TENSOR)
        return truncate_once(builder, x, false, y);
    *y = x;
    return TD_OK;
}

static td_status add_port(const td_builder *builder, const td_port *port, td_tensor x,
                          td_port *ports, uint32_t *count) {
    TD_REQUIRE(*count < TD_MAX_PORTS, TD_ELIMIT, "more than %u inputs or outputs", TD_MAX_PORTS);
    td_port *copy = &ports[(*count)++];
    TD_TRY(td_port_copy(port, copy));
    copy->tensor = x;
    copy->unit = ldexp(builder->drafts[x].facts.factor, -(int)builder->format.activation_bits);

    return TD_OK;
}

td_status td_builder_input(td_builder *builder, const td_port *port, td_tensor *y) {
    td_facts facts = {.factor = 1, .terms = TD_TERMS_SAFE};
    TD_TRY(td_draft_add(builder, TD_OP_INPUT, (double)td_port_count(port), NULL, 0, facts, y));
    return add_port(builder, port, *y, builder->inputs, &builder->input_count);
}

td_status td_builder_output(td_builder *builder, const td_port *port, td_tensor x) {
    TD_TRY(td_draft_settle(builder, x, TD_TERMS_SAFE, &x));
    return add_port(builder, port, x, builder->outputs, &builder->output_count);
}

td_status td_builder_relu(td_builder *builder, td_tensor x, td_tensor *y) {
    const td_draft *from = &builder->drafts[x];
    if (from->facts.non_negative) {
        *y = x;
        return TD_OK;
    }
    /* A truncation that exists anyway leaves fewer bits to compare. */
    bool narrower = from->guarded != TD_NO_TENSOR && from->rectified == TD_NO_TENSOR;
    return truncate_once(builder, narrower ? from->guarded : x, true, y);
}

/* Multiplies the integers by the tensor's factor, which leaves a factor of one. */
static td_status apply_factor(td_builder *builder, td_tensor x, td_tensor *y) {
    TD_TRY(td_draft_settle(builder, x, TD_TERMS_SCALABLE, &x));
    const td_draft *from = &builder->drafts[x];
    double scale = rint(ldexp(from->facts.factor, (int)builder->format.weight_bits));
    TD_REQUIRE(scale >= 1 && scale <= UINT32_MAX, TD_ERANGE,
               "\"weight_bits\" does not suit the average before it; change that in \"format\"");
    td_facts facts = {.product = true, .non_negative = from->facts.non_negative, .factor = 1};
    TD_TRY(td_draft_add(builder, TD_OP_POOL, from->node.count, &x, 1, facts, y));
    td_pool *pool = &builder->drafts[*y].node.pool;
    pool->channels = from->node.count;
    pool->y = pool->x = td_axis_pointwise(1);
    TD_ALLOC(pool->scale, 1);
    pool->scale[0] = (uint32_t)scale;
    return TD_OK;
}

/* Finds one factor for tensors that are about to be added or joined. Where theirs differ it is one:
 * a factor within 2^-11 of that is dropped, and any other is applied. */
static td_status agree_on_factor(td_builder *builder, td_tensor *parts, uint32_t count,
                                 double *factor) {
    bool same = true;
    *factor = builder->drafts[parts[0]].facts.factor;
    for (uint32_t i = 1; i < count; i++)
        same = same && builder->drafts[parts[i]].facts.factor == *factor;
    if (same)
        return TD_OK;
    *factor = 1;
    for (uint32_t i = 0; i < count; i++)
        if (fabs(builder->drafts[parts[i]].facts.factor - 1) > 0x1p-11)
            TD_TRY(apply_factor(builder, parts[i], &parts[i]));
    return TD_OK;
}

td_status td_builder_add(td_builder *builder, td_tensor a, td_tensor b, td_tensor *y) {
    td_tensor parts[2] = {a, b};
    td_facts facts = {.non_negative = true};
    TD_TRY(agree_on_factor(builder, parts, 2, &facts.factor));
    facts.product =
        builder->drafts[parts[0]].facts.product || builder->drafts[parts[1]].facts.product;

    uint32_t shift[2] = {0, 0};
    for (int i = 0; i < 2; i++) {
        if (!builder->drafts[parts[i]].facts.product) {
            uint32_t room = TD_MIN(TD_TERMS_SCALABLE, TD_TERMS_GUARDABLE - facts.terms);
            TD_TRY(td_draft_settle(builder, parts[i], room, &parts[i]));
            facts.terms += builder->drafts[parts[i]].facts.terms;
            shift[i] = facts.product ? builder->format.weight_bits : 0;
        }
        facts.non_negative &= builder->drafts[parts[i]].facts.non_negative;
    }
    TD_TRY(td_draft_add(builder, TD_OP_ADD, builder->drafts[a].node.count, parts, 2, facts, y));
    TD_ALLOC(builder->drafts[*y].node.add.factors, 2);
    for (int i = 0; i < 2; i++)
        builder->drafts[*y].node.add.factors[i] = INT64_C(1) << shift[i];
    return TD_OK;
}

td_status td_builder_concat(td_builder *builder, const td_tensor *parts, uint32_t count,
                            uint32_t outer, td_tensor *y) {
    if (count == 1) {
        *y = parts[0];
        return TD_OK;
    }
    TD_AUTO(td_drop) td_tensor *inputs = NULL;
    TD_ALLOC(inputs, count);
    memcpy(inputs, parts, count * sizeof *inputs);
    td_facts facts = {.product = true, .non_negative = true};
    TD_TRY(agree_on_factor(builder, inputs, count, &facts.factor));

    /* A product that others read too would be truncated again in each tensor that it joins. */
    for (uint32_t i = 0; i < count; i++)
        facts.product &=
            builder->drafts[inputs[i]].facts.product && !builder->drafts[inputs[i]].shared;
    double total = 0;
    for (uint32_t i = 0; i < count; i++) {
        if (!facts.product)
            TD_TRY(td_draft_settle(builder, inputs[i], TD_TERMS_GUARDABLE, &inputs[i]));
        const td_draft *part = &builder->drafts[inputs[i]];
        facts.non_negative &= part->facts.non_negative;
        facts.terms = TD_MAX(facts.terms, part->facts.terms);
        total += part->node.count;
    }
    TD_TRY(td_draft_add(builder, TD_OP_CONCAT, total, inputs, count, facts, y));
    builder->drafts[*y].node.concat.outer = outer;
    return TD_OK;
}

td_status td_builder_strided(td_builder *builder, td_tensor x, uint32_t rank, const size_t *dims,
                             const ptrdiff_t *steps, td_tensor *y) {
    TD_TRY(td_draft_move(builder, x, rank, dims, y));
    int32_t *offset = builder->drafts[*y].node.move.offsets;
    for (uint32_t axis = 0; axis < rank; axis++)
        for (size_t i = 0; i < dims[axis]; i++)
            *offset++ = (int32_t)((ptrdiff_t)i * steps[axis]);
    return TD_OK;
}
