#include "models/graph/offer.h"

#include <string.h>

#include "base/json.h"
#include "models/decoder/offer.h"
#include "models/graph/arena.h"
#include "models/graph/lengths.h"
#include "proto/offer.pb-c.h"

/* Enough to unpack the largest offer that keeps to the limits on nodes and names. */
enum { MAX_PARAMETERS = 16, DECODE_BUDGET_BYTES = 192 << 20 };

/* What an offer's moves may take in memory. Tables that are listed in full take no more. */
static size_t most_offset_bytes(size_t offer_bytes) {
    return 8 * offer_bytes;
}

/* Where a node keeps its parameters, in the order of the wire. */
typedef struct {
    uint32_t *words[MAX_PARAMETERS];
    size_t count;
} parameters;

#define AXIS_WORDS(a) &(a).in, &(a).out, &(a).kernel, &(a).stride, &(a).dilation, &(a).pad

static parameters parameters_of(td_node *node) {
    td_conv *conv = &node->conv;
    td_pool *pool = &node->pool;
    td_matmul *m = &node->matmul;
    parameters found = {0};
    switch (node->op) {
    case TD_OP_LINEAR:
        return (parameters){{&conv->in_channels, &conv->out_channels, &conv->groups,
                             AXIS_WORDS(conv->y), AXIS_WORDS(conv->x), &node->norm_bits},
                            16};
    case TD_OP_POOL:
        return (parameters){{&pool->channels, AXIS_WORDS(pool->y), AXIS_WORDS(pool->x)}, 13};
    case TD_OP_MAX: return (parameters){{&node->max.magnitude}, 1};
    case TD_OP_STEP: return (parameters){{&node->step.magnitude}, 1};
    case TD_OP_CONCAT: return (parameters){{&node->concat.outer}, 1};
    case TD_OP_TRUNCATE: return (parameters){{&node->truncate.shift, &node->truncate.magnitude}, 2};
    case TD_OP_MATMUL: return (parameters){{&m->groups, &m->rows, &m->columns, &m->inner}, 4};
    case TD_OP_LOOKUP: return (parameters){{&node->lookup.bits}, 1};
    case TD_OP_MOVE:
        for (; found.count < node->move.rank; found.count++)
            found.words[found.count] = &node->move.dims[found.count];
        break;
    case TD_OP_INPUT:
    case TD_OP_ADD:
    case TD_OP_CONSTANT:
    case TD_OP_MULTIPLY: break;
    }
    return found;
}

/* Where a message keeps the node's table, if it has one. */
typedef struct {
    size_t *count;
    void **array;
} wire_table;

static wire_table table_in(Tandem__Offer__Node *m, td_op op) {
    switch (op) {
    case TD_OP_ADD: return (wire_table){&m->n_factors, (void **)&m->factors};
    case TD_OP_MOVE: return (wire_table){&m->n_offsets, (void **)&m->offsets};
    case TD_OP_LOOKUP:
    case TD_OP_POOL: return (wire_table){&m->n_scale, (void **)&m->scale};
    case TD_OP_MATMUL:
    case TD_OP_INPUT:
    case TD_OP_LINEAR:
    case TD_OP_CONCAT:
    case TD_OP_MAX:
    case TD_OP_TRUNCATE:
    case TD_OP_CONSTANT:
    case TD_OP_STEP:
    case TD_OP_MULTIPLY: break;
    }
    return (wire_table){0};
}

/* ---- Encoding: the messages borrow the offer's arrays ---- */

static ProtobufCBinaryData text_of(char *text) {
    return (ProtobufCBinaryData){strlen(text), (uint8_t *)text};
}

static bool is_even(const int32_t *offsets, uint32_t count) {
    for (uint32_t i = 2; i < count; i++)
        if ((int64_t)offsets[i] - offsets[i - 1] != (int64_t)offsets[1] - offsets[0])
            return false;
    return count > 2;
}

static td_status shorten_offsets(td_arena *arena, const td_move *move, Tandem__Offer__Node *m) {
    const int32_t *table = move->offsets;
    TD_ARENA_ALLOC(arena, m->offsets, m->n_offsets);
    m->n_offsets = 0;
    m->has_even_axes = true;
    for (uint32_t axis = 0; axis < move->rank; table += move->dims[axis++]) {
        bool even = is_even(table, move->dims[axis]);
        size_t kept = even ? 2 : move->dims[axis];
        memcpy(m->offsets + m->n_offsets, table, kept * sizeof *table);
        m->n_offsets += kept;
        m->even_axes |= (uint32_t)even << axis;
    }
    return TD_OK;
}

static td_status encode_node(td_arena *arena, td_node *node, bool brief,
                             Tandem__Offer__Node **message) {
    Tandem__Offer__Node *m;
    TD_ARENA_ALLOC(arena, m, 1);
    tandem__offer__node__init(m);
    m->op = node->op;
    m->count = node->count;
    m->n_inputs = node->input_count;
    m->inputs = node->inputs;
    parameters own = parameters_of(node);
    TD_ARENA_ALLOC(arena, m->parameters, MAX_PARAMETERS);
    for (size_t i = 0; i < own.count; i++)
        m->parameters[m->n_parameters++] = *own.words[i];
    if (node->op == TD_OP_TRUNCATE) {
        m->relu = node->truncate.relu;
        m->guard = node->truncate.guard;
        m->exact = node->truncate.exact;
    }
    if (node->op == TD_OP_ADD)
        m->constant = node->add.constant;
    m->has_low = m->has_high = node->stated.given;
    m->low = node->stated.low;
    m->high = node->stated.high;
    td_node_table table = td_node_table_of(node);
    wire_table wire = table_in(m, node->op);
    if (table.array && wire.array) {
        *wire.count = table.count;
        *wire.array = *table.array;
    }
    *message = m;
    return brief && node->op == TD_OP_MOVE ? shorten_offsets(arena, &node->move, m) : TD_OK;
}

static td_status encode_names(td_arena *arena, const td_names *names, ProtobufCBinaryData **texts) {
    TD_ARENA_ALLOC(arena, *texts, names->count);
    for (uint32_t i = 0; i < names->count; i++)
        (*texts)[i] = text_of(names->items[i]);
    return TD_OK;
}

static td_status encode_recipe(td_arena *arena, const td_recipe *recipe, Tandem__Offer__Port *m) {
    m->n_column_rules = recipe->column_count;
    m->column_rules = recipe->rules;
    m->has_float64_keys = m->float64_keys = recipe->float64;
    TD_ARENA_ALLOC(arena, m->words, 3 * (size_t)recipe->word_count);
    for (uint32_t i = 0; i < recipe->word_count; i++) {
        m->words[m->n_words++] = recipe->words[i].kind;
        m->words[m->n_words++] = recipe->words[i].column;
        m->words[m->n_words++] = recipe->words[i].code;
    }
    return TD_OK;
}

static td_status encode_ports(td_arena *arena, td_port *ports, size_t count,
                              Tandem__Offer__Port ***messages) {
    TD_ARENA_ALLOC(arena, *messages, count);
    for (size_t i = 0; i < count; i++) {
        Tandem__Offer__Port *m;
        TD_ARENA_ALLOC(arena, m, 1);
        tandem__offer__port__init(m);
        m->name = text_of(ports[i].name);
        m->type = ports[i].type;
        m->n_dims = ports[i].rank;
        m->dims = ports[i].dims;
        m->tensor = ports[i].tensor;
        m->unit = ports[i].unit;
        m->units = ports[i].units;
        m->n_units = m->units ? td_port_count(&ports[i]) : 0;
        m->finish = ports[i].finish;
        m->finish_size = ports[i].finish_size;
        m->finish_inner = ports[i].finish_inner;
        m->encoding = ports[i].encoding;
        m->has_magnitude = true;
        m->magnitude = ports[i].magnitude;
        m->has_floor = m->floor = ports[i].has_floor;
        m->has_choices = (m->choices = ports[i].choices);
        m->has_tokens = (m->tokens = ports[i].tokens);
        TD_TRY(encode_recipe(arena, &ports[i].recipe, m));
        m->n_classes = ports[i].classes.count;
        TD_TRY(encode_names(arena, &ports[i].classes, &m->classes));
        (*messages)[i] = m;
    }
    return TD_OK;
}

static td_status encode_graph(td_arena *arena, const td_graph *graph, bool brief,
                              Tandem__Offer__Longer *m) {
    tandem__offer__longer__init(m);
    m->n_nodes = graph->node_count;
    m->n_inputs = graph->input_count;
    m->n_outputs = graph->output_count;
    TD_ARENA_ALLOC(arena, m->nodes, m->n_nodes);
    for (size_t i = 0; i < m->n_nodes; i++)
        TD_TRY(encode_node(arena, &graph->nodes[i], brief, &m->nodes[i]));
    TD_TRY(encode_ports(arena, graph->inputs, m->n_inputs, &m->inputs));
    return encode_ports(arena, graph->outputs, m->n_outputs, &m->outputs);
}

static td_status encode_text(td_arena *arena, const td_offer *offer, bool brief,
                             Tandem__Offer__Text **message) {
    Tandem__Offer__Text *m;
    TD_ARENA_ALLOC(arena, m, 1);
    tandem__offer__text__init(m);
    m->has_tokenizer = offer->text.tokenizer != NULL;
    m->tokenizer = (ProtobufCBinaryData){offer->text.tokenizer_bytes, offer->text.tokenizer};
    m->pad_id = offer->text.pad_id;
    m->pads_last = offer->text.pads_last;
    TD_ARENA_ALLOC(arena, m->longer, TD_MAX_LENGTHS);
    for (const td_offer *at = offer->longer; at; at = at->longer) {
        TD_ARENA_ALLOC(arena, m->longer[m->n_longer], 1);
        TD_TRY(encode_graph(arena, at->graph, brief, m->longer[m->n_longer++]));
    }
    *message = m;
    return TD_OK;
}

static td_status encode_categories(td_arena *arena, const td_categories *categories,
                                   Tandem__Offer__Offer *offer) {
    offer->has_categories_required = offer->categories_required = categories->required;
    offer->has_categories_incomplete = offer->categories_incomplete = categories->incomplete;
    offer->n_categories = categories->count;
    TD_ARENA_ALLOC(arena, offer->categories, categories->count);
    for (uint32_t i = 0; i < categories->count; i++) {
        const td_category_list *list = &categories->lists[i];
        Tandem__Offer__Categories *m;
        TD_ARENA_ALLOC(arena, m, 1);
        tandem__offer__categories__init(offer->categories[i] = m);
        m->column = list->column;
        m->n_texts = list->texts ? list->count : 0;
        TD_TRY(encode_names(arena, &(td_names){list->texts, (uint32_t)m->n_texts}, &m->texts));
        m->n_numbers = list->count - m->n_texts;
        m->numbers = list->numbers;
        m->has_unseen = list->unseen.taken;
        m->unseen = list->unseen.code;
        m->has_missing = list->missing.taken;
        m->missing = list->missing.code;
        m->has_uncoded = m->uncoded = list->uncoded;
    }
    return TD_OK;
}

static Tandem__Offer__Preprocess encode_preprocess(td_preprocess *p) {
    Tandem__Offer__Preprocess m = TANDEM__OFFER__PREPROCESS__INIT;
    m.resize_shorter = p->resize_shorter;
    m.resize_height = p->resize_height;
    m.resize_width = p->resize_width;
    m.crop_height = p->crop_height;
    m.crop_width = p->crop_width;
    m.interpolation = p->interpolation;
    m.scale = p->scale;
    m.channel_count = p->channel_count;
    m.n_mean = m.n_std = TD_MAX_PICTURE_CHANNELS;
    m.mean = p->mean;
    m.std = p->std;
    return m;
}

static td_status pack(const td_offer *offer, Tandem__Offer__Offer *m, uint8_t **bytes,
                      size_t *len_bytes) {
    m->name = text_of(offer->name);
    size_t size = tandem__offer__offer__get_packed_size(m);
    TD_REQUIRE(size <= TD_MAX_OFFER_BYTES, TD_ELIMIT,
               "the public part of model '%s' takes %zu bytes; the limit is %u", offer->name, size,
               TD_MAX_OFFER_BYTES);
    TD_ALLOC(*bytes, size);
    *len_bytes = tandem__offer__offer__pack(m, *bytes);
    return TD_OK;
}

static td_status encode(const td_offer *offer, bool brief, uint8_t **bytes, size_t *len_bytes) {
    TD_AUTO(td_arena_clear) td_arena arena = {.left_bytes = SIZE_MAX};
    const td_graph *graph = offer->graph;
    td_preprocess preprocess = offer->preprocess;
    Tandem__Offer__Preprocess preprocess_message = encode_preprocess(&preprocess);
    Tandem__Offer__Offer m = TANDEM__OFFER__OFFER__INIT;
    if (offer->decoder) {
        TD_TRY(td_decoder_offer_write(&arena, offer, &m.decoder));
        return pack(offer, &m, bytes, len_bytes);
    }
    m.ring_bits = graph->format.ring_bits;
    m.weight_bits = graph->format.weight_bits;
    m.activation_bits = graph->format.activation_bits;
    m.has_least_limit = true;
    m.least_limit = graph->format.least_limit;
    m.rounding = graph->format.rounding;
    m.n_input_range = graph->format.protocol == TD_PROTOCOL_HE ? 2 : 0;
    m.input_range = offer->graph->format.input_range;
    m.has_thin_flood = m.thin_flood = graph->format.thin_flood;
    m.n_labels = offer->labels.count;
    m.n_columns = offer->columns.count;
    m.preprocess = preprocess.present ? &preprocess_message : NULL;
    Tandem__Offer__Longer first;
    TD_TRY(encode_graph(&arena, graph, brief, &first));
    m.n_nodes = first.n_nodes;
    m.nodes = first.nodes;
    m.n_inputs = first.n_inputs;
    m.inputs = first.inputs;
    m.n_outputs = first.n_outputs;
    m.outputs = first.outputs;
    if (td_graph_tokens(graph))
        TD_TRY(encode_text(&arena, offer, brief, &m.text));
    TD_TRY(encode_names(&arena, &offer->labels, &m.labels));
    TD_TRY(encode_names(&arena, &offer->columns, &m.columns));
    TD_TRY(encode_categories(&arena, &offer->categories, &m));
    return pack(offer, &m, bytes, len_bytes);
}

static size_t offset_bytes(const td_offer *offer) {
    size_t count = 0;
    for (; offer; offer = offer->longer)
        for (td_node *node = offer->graph->nodes;
             node < offer->graph->nodes + offer->graph->node_count; node++)
            count += node->op == TD_OP_MOVE ? td_node_table_of(node).count : 0;
    return count * sizeof(int32_t);
}

td_status td_offer_encode(const td_offer *offer, uint8_t **bytes, size_t *len_bytes) {
    TD_TRY(encode(offer, true, bytes, len_bytes));
    if (offset_bytes(offer) <= most_offset_bytes(*len_bytes))
        return TD_OK;
    free(TD_TAKE(*bytes));
    return encode(offer, false, bytes, len_bytes);
}

/* ---- Decoding: only the lengths of arrays are checked here, and td_graph_check does the rest */

#define COPY_ARRAY(to, from, count)                                                                \
    do {                                                                                           \
        TD_ALLOC(to, count);                                                                       \
        if (count)                                                                                 \
            memcpy(to, from, (count) * sizeof *(to));                                              \
    } while (0)

static td_status decode_text(ProtobufCBinaryData text, char **copy) {
    TD_REQUIRE(text.len && td_utf8_valid((const char *)text.data, text.len), TD_EPEER,
               "a name is empty or not UTF-8");
    *copy = strndup((const char *)text.data, text.len);
    TD_REQUIRE(*copy, TD_ENOMEM, "out of memory");
    return TD_OK;
}

static td_status decode_names(const ProtobufCBinaryData *texts, size_t count, td_names *names) {
    for (size_t i = 0; i < count; i++)
        TD_TRY(td_names_append(names, (const char *)texts[i].data, texts[i].len));
    return TD_OK;
}

static td_status decode_offsets(size_t *room_bytes, const Tandem__Offer__Node *m, td_node *node) {
    td_move *move = &node->move;
    uint64_t all = td_node_table_of(node).count;
    TD_REQUIRE(all <= *room_bytes / sizeof *move->offsets, TD_EPEER,
               "it asks for far more memory than its size explains");
    *room_bytes -= all * sizeof *move->offsets;
    TD_ALLOC(move->offsets, all);
    size_t read = 0;
    for (size_t axis = 0, at = 0; axis < move->rank; axis++) {
        size_t listed = m->even_axes >> axis & 1 ? 2 : move->dims[axis];
        TD_REQUIRE(listed <= m->n_offsets - read, TD_EPEER, "a table has the wrong length");
        for (uint32_t i = 0; i < move->dims[axis]; i++) {
            const uint32_t *given = (const uint32_t *)m->offsets + read;
            move->offsets[at++] =
                (int32_t)(i < listed ? given[i] : given[0] + i * (given[1] - given[0]));
        }
        read += listed;
    }
    TD_REQUIRE(read == m->n_offsets && !m->n_scale && !m->n_factors, TD_EPEER,
               "a table has the wrong length");
    return TD_OK;
}

static td_status decode_node(size_t *room_bytes, Tandem__Offer__Node *m, td_node *node) {
    TD_REQUIRE(td_op_describe((td_op)m->op).name, TD_EPEER, "unknown operator");
    node->op = (td_op)m->op;
    node->count = m->count;
    node->input_count = (uint32_t)m->n_inputs;
    COPY_ARRAY(node->inputs, m->inputs, m->n_inputs);
    if (node->op == TD_OP_MOVE)
        node->move.rank = (uint32_t)TD_MIN(m->n_parameters, TD_MAX_RANK);
    parameters own = parameters_of(node);
    TD_REQUIRE(m->n_parameters == own.count, TD_EPEER, "wrong number of parameters");
    for (size_t i = 0; i < own.count; i++)
        *own.words[i] = m->parameters[i];
    if (node->op == TD_OP_TRUNCATE) {
        node->truncate.relu = m->relu;
        node->truncate.guard = m->guard;
        node->truncate.exact = m->exact;
    }
    if (node->op == TD_OP_ADD)
        node->add.constant = m->constant;
    node->stated.given = m->has_low && m->has_high;
    node->stated.low = m->low;
    node->stated.high = m->high;
    if (node->op == TD_OP_MOVE)
        return decode_offsets(room_bytes, m, node);

    td_node_table table = td_node_table_of(node);
    wire_table wire = table_in(m, node->op);
    TD_REQUIRE(m->n_offsets + m->n_scale + m->n_factors == table.count &&
                   (!wire.count || *wire.count == table.count),
               TD_EPEER, "a table has the wrong length");
    if (!table.array || !wire.array)
        return TD_OK;
    TD_REQUIRE((*table.array = td_calloc(table.count, table.each_bytes)), TD_ENOMEM,
               "out of memory");
    if (table.count)
        memcpy(*table.array, *wire.array, table.count * table.each_bytes);
    return TD_OK;
}

static td_status decode_recipe(const Tandem__Offer__Port *m, td_recipe *recipe) {
    TD_REQUIRE(m->n_words % 3 == 0, TD_EPEER, "a recipe ends within a word");
    td_recipe rules = {(uint32_t)m->n_column_rules, .rules = m->column_rules,
                       .float64 = m->float64_keys};
    TD_TRY(td_recipe_copy(&rules, recipe));
    TD_ALLOC(recipe->words, m->n_words / 3);
    for (size_t i = 0; i < m->n_words; i += 3)
        recipe->words[recipe->word_count++] =
            (td_column_word){m->words[i], m->words[i + 1], m->words[i + 2]};
    return TD_OK;
}

static td_status decode_ports(Tandem__Offer__Port *const *messages, size_t count, td_port **ports,
                              uint32_t *port_count) {
    TD_ALLOC(*ports, count);
    *port_count = (uint32_t)count;
    for (size_t i = 0; i < count; i++) {
        const Tandem__Offer__Port *m = messages[i];
        td_port *port = &(*ports)[i];
        TD_REQUIRE(m->n_dims <= TD_MAX_RANK, TD_EPEER, "a port has too many axes");
        *port = (td_port){.type = (td_type)m->type,
                          .rank = (uint32_t)m->n_dims,
                          .tensor = m->tensor,
                          .unit = m->unit,
                          .encoding = (td_encoding)m->encoding,
                          .magnitude = m->magnitude,
                          .has_floor = m->floor,
                          .choices = m->choices,
                          .tokens = (td_token_role)m->tokens,
                          .finish = (td_finish)m->finish,
                          .finish_size = m->finish_size,
                          .finish_inner = m->finish_inner};
        for (size_t axis = 0; axis < m->n_dims; axis++)
            port->dims[axis] = m->dims[axis];
        TD_REQUIRE(!m->n_units || m->n_units == td_port_count(port), TD_EPEER,
                   "a port has the wrong number of units");
        if (m->n_units)
            COPY_ARRAY(port->units, m->units, m->n_units);
        TD_TRY(decode_text(m->name, &port->name));
        TD_TRY(decode_recipe(m, &port->recipe));
        TD_TRY(decode_names(m->classes, m->n_classes, &port->classes));
    }
    return TD_OK;
}

/* The graph has its format. */
static td_status decode_graph(size_t *room_bytes, const Tandem__Offer__Longer *m,
                              const td_graph *shorter, td_graph *graph) {
    TD_ALLOC(graph->nodes, m->n_nodes);
    graph->node_count = (uint32_t)m->n_nodes;
    for (size_t i = 0; i < m->n_nodes; i++)
        TD_TRY_IN(decode_node(room_bytes, m->nodes[i], &graph->nodes[i]), "node %zu", i);
    TD_TRY(decode_ports(m->inputs, m->n_inputs, &graph->inputs, &graph->input_count));
    TD_TRY(decode_ports(m->outputs, m->n_outputs, &graph->outputs, &graph->output_count));
    TD_TRY(td_graph_check(graph));
    return td_lengths_check(graph, shorter);
}

static td_status decode_text_rules(size_t *room_bytes, const Tandem__Offer__Text *m,
                                   td_offer *offer) {
    const td_port *ids = td_graph_token_port(offer->graph, TD_TOKENS_IDS);
    TD_REQUIRE(!m == !ids, TD_EPEER, "it takes texts and has no rules for them, or the reverse");
    if (!m || !ids)
        return TD_OK;
    TD_REQUIRE(m->pad_id < ids->choices && m->n_longer < TD_MAX_LENGTHS &&
                   offer->graph->format.protocol == TD_PROTOCOL_CHEETAH,
               TD_EPEER, "bad rules for texts");
    offer->text = (td_text_rules){NULL, m->tokenizer.len, m->pad_id, .pads_last = m->pads_last};
    if (m->tokenizer.len)
        COPY_ARRAY(offer->text.tokenizer, m->tokenizer.data, m->tokenizer.len);
    for (size_t i = 0; i < m->n_longer; i++, offer = offer->longer) {
        TD_TRY(td_offer_lengthen(offer));
        TD_ALLOC(offer->longer->graph, 1);
        offer->longer->graph->format = offer->graph->format;
        TD_TRY(decode_graph(room_bytes, m->longer[i], offer->graph, offer->longer->graph));
    }
    return TD_OK;
}

static td_status decode_first_graph(size_t *room_bytes, const Tandem__Offer__Offer *m,
                                    td_graph *graph) {
    graph->format = (td_format){.ring_bits = m->ring_bits,
                                .weight_bits = m->weight_bits,
                                .activation_bits = m->activation_bits,
                                .least_limit = m->least_limit,
                                .rounding = (td_rounding)m->rounding};
    if (m->n_input_range) {
        TD_REQUIRE(m->n_input_range == 2, TD_EPEER, "the input range has the wrong length");
        graph->format.protocol = TD_PROTOCOL_HE;
        graph->format.thin_flood = m->thin_flood;
        memcpy(graph->format.input_range, m->input_range, sizeof graph->format.input_range);
    }
    Tandem__Offer__Longer first = {.n_nodes = m->n_nodes,
                                   .nodes = m->nodes,
                                   .n_inputs = m->n_inputs,
                                   .inputs = m->inputs,
                                   .n_outputs = m->n_outputs,
                                   .outputs = m->outputs};
    return decode_graph(room_bytes, &first, NULL, graph);
}

static td_status decode_preprocess(const Tandem__Offer__Preprocess *m, td_preprocess *p) {
    TD_REQUIRE(m->n_mean == TD_COUNT(p->mean) && m->n_std == TD_COUNT(p->std), TD_EPEER,
               "\"mean\" or \"std\" has the wrong length");
    *p = (td_preprocess){.present = true,
                         .resize_shorter = m->resize_shorter,
                         .resize_height = m->resize_height,
                         .resize_width = m->resize_width,
                         .crop_height = m->crop_height,
                         .crop_width = m->crop_width,
                         .interpolation = (td_interpolation)m->interpolation,
                         .scale = m->scale,
                         .channel_count = m->channel_count};
    memcpy(p->mean, m->mean, sizeof p->mean);
    memcpy(p->std, m->std, sizeof p->std);
    return td_preprocess_check(p);
}

static td_status decode_list(const Tandem__Offer__Categories *m, td_categories *categories) {
    TD_AUTO(td_names_clear) td_names texts = {0};
    for (size_t i = 0; i < m->n_texts; i++)
        TD_TRY(td_names_append_any(&texts, (const char *)m->texts[i].data, m->texts[i].len));
    return td_categories_add(categories, &(td_category_list){
                                             .column = m->column,
                                             .count = (uint32_t)(m->n_texts + m->n_numbers),
                                             .texts = texts.items,
                                             .numbers = m->n_numbers ? m->numbers : NULL,
                                             .unseen = {m->has_unseen, m->unseen},
                                             .missing = {m->has_missing, m->missing},
                                             .uncoded = m->uncoded,
                                         });
}

static td_status decode_categories(const Tandem__Offer__Offer *m, td_offer *offer) {
    offer->categories.required = m->categories_required;
    offer->categories.incomplete = m->categories_incomplete;
    for (size_t i = 0, total = 0; i < m->n_categories; i++) {
        total += m->categories[i]->n_texts + m->categories[i]->n_numbers;
        TD_REQUIRE(total <= TD_MAX_CATEGORIES, TD_EPEER, "too many categories");
        TD_REQUIRE(!i || m->categories[i]->column > m->categories[i - 1]->column, TD_EPEER,
                   "its lists of categories are out of order");
        TD_TRY(decode_list(m->categories[i], &offer->categories));
    }
    return td_categories_check(&offer->categories, offer->graph);
}

static td_status decode_offer(const uint8_t *bytes, size_t len_bytes, td_offer *offer) {
    TD_AUTO(td_arena_clear) td_arena arena = {.left_bytes = DECODE_BUDGET_BYTES};
    TD_REQUIRE(len_bytes <= TD_MAX_OFFER_BYTES, TD_EPEER, "too large");
    const Tandem__Offer__Offer *m =
        td_arena_unpack(&arena, &tandem__offer__offer__descriptor, bytes, len_bytes);
    TD_REQUIRE(m, TD_EPEER, "%s", arena.exhausted ? "too large" : "malformed");
    TD_TRY(decode_text(m->name, &offer->name));
    TD_TRY(td_model_name_check(offer->name));
    if (m->decoder)
        return td_decoder_offer_read(m->decoder, offer);
    TD_TRY(decode_names(m->labels, m->n_labels, &offer->labels));
    TD_TRY(decode_names(m->columns, m->n_columns, &offer->columns));
    if (m->preprocess)
        TD_TRY(decode_preprocess(m->preprocess, &offer->preprocess));
    TD_ALLOC(offer->graph, 1);
    size_t room_bytes = most_offset_bytes(len_bytes);
    TD_TRY(decode_first_graph(&room_bytes, m, offer->graph));
    TD_TRY(decode_categories(m, offer));
    return decode_text_rules(&room_bytes, m->text, offer);
}

td_status td_offer_decode(const uint8_t *bytes, size_t len_bytes, td_offer **offer) {
    TD_AUTO(td_offer_drop) td_offer *made = NULL;
    TD_ALLOC(made, 1);
    enum td_code code = decode_offer(bytes, len_bytes, made).code;
    TD_REQUIRE(!code, code == TD_ENOMEM ? code : TD_EPEER, "bad offer of a model: %s",
               td_error_text());
    *offer = TD_TAKE(made);
    return TD_OK;
}

td_status td_offer_lengthen(td_offer *offer) {
    td_offer *longer;
    TD_ALLOC(longer, 1);
    *longer = *offer;
    longer->graph = NULL;
    longer->borrows = true;
    offer->longer = longer;
    return TD_OK;
}

void td_offer_stamp(td_offer *offer, uint32_t version, const char revision[33]) {
    for (; offer; offer = offer->longer) {
        offer->version = version;
        memcpy(offer->revision, revision, sizeof offer->revision);
    }
}

void td_offer_free(td_offer *offer) {
    while (offer) {
        td_offer *longer = offer->longer;
        td_graph_free(offer->graph);
        if (!offer->borrows) {
            free(offer->name);
            td_names_clear(&offer->labels);
            td_names_clear(&offer->columns);
            td_categories_clear(&offer->categories);
            free(offer->text.tokenizer);
            td_chat_form_clear(&offer->text.chat);
            td_decoder_free(offer->decoder);
        }
        free(offer);
        offer = longer;
    }
}
