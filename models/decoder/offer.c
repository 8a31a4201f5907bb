#include "models/decoder/offer.h"

#include <math.h>
#include <string.h>

#include "base/utf8.h"
#include "models/graph/lengths.h"

/* ---- Ports ---- */

static td_status make_graph(const td_decoder *d, uint32_t tokens, td_graph *graph) {
    const bool scores = d->is.reveals_scores;
    const int64_t most = INT64_C(1) << d->stages[d->is.blocks].project.cut.magnitude;
    const td_port ids = {"input_ids",
                         TD_TYPE_INT64,
                         1,
                         {tokens},
                         .unit = 1,
                         .encoding = TD_ENCODING_INDEX,
                         .choices = d->is.vocabulary,
                         .tokens = TD_TOKENS_IDS};
    td_port mask = ids, token = {"token", TD_TYPE_INT64, .tensor = 2, .unit = 1};
    mask.name = "attention_mask", mask.tensor = 1, mask.choices = 2, mask.tokens = TD_TOKENS_MASK;
    const td_port logits = {"logits",           TD_TYPE_FP32, 1,
                            {d->is.vocabulary}, .tensor = 2,  .unit = ldexp(1, -TD_LOGIT_BITS)};
    graph->format = (td_format){.ring_bits = 64,
                                .weight_bits = TD_WEIGHT_NORM_BITS,
                                .activation_bits = TD_NORMED_BITS,
                                .least_limit = 1};
    TD_ALLOC(graph->nodes, 3);
    TD_ALLOC(graph->inputs, 2);
    TD_ALLOC(graph->outputs, 1);
    graph->node_count = 3, graph->input_count = 2, graph->output_count = 1;
    graph->nodes[0] = graph->nodes[1] = (td_node){TD_OP_INPUT, .count = tokens};
    graph->nodes[2] = (td_node){TD_OP_CONSTANT, scores ? d->is.vocabulary : 1,
                                .stated = {true, -most, TD_MAX(most, d->is.vocabulary)}};
    TD_TRY(td_port_copy(&ids, &graph->inputs[0]));
    TD_TRY(td_port_copy(&mask, &graph->inputs[1]));
    TD_TRY(td_port_copy(scores ? &logits : &token, graph->outputs));
    return td_graph_check(graph);
}

td_status td_decoder_offer_add_ports(td_offer *offer) {
    const uint32_t most = TD_MIN(offer->decoder->is.context, (uint32_t)TD_MAX_TOKENS);
    for (uint32_t tokens = 0;; offer = offer->longer) {
        tokens = td_length_for(tokens + 1, most);
        TD_ALLOC(offer->graph, 1);
        TD_TRY(make_graph(offer->decoder, tokens, offer->graph));
        if (tokens == most)
            return TD_OK;
        TD_TRY(td_offer_lengthen(offer));
    }
}

/* ---- The wire ---- */

#define WORDS(bytes) ((bytes) / sizeof(uint32_t))

/* The counts of a message's arrays. */
static Tandem__Offer__Decoder counts_of(const td_decoder *d, td_chat_kind kind) {
    Tandem__Offer__Decoder m = TANDEM__OFFER__DECODER__INIT;
    m.n_sizes = WORDS(sizeof d->is);
    m.n_stages = (d->is.blocks + 1) * WORDS(sizeof *d->stages);
    m.n_curve = (size_t)1 << d->is.curve_bits;
    m.n_powers = (size_t)1 << TD_POWER_INDEX_BITS;
    m.n_turns = d->is.head_size;
    m.n_chat_texts = kind ? TD_CHAT_TEXTS : 0;
    return m;
}

td_status td_decoder_offer_write(td_arena *arena, const td_offer *offer,
                                 Tandem__Offer__Decoder **message) {
    td_decoder *d = offer->decoder;
    const td_text_rules *text = &offer->text;
    Tandem__Offer__Decoder *m;
    TD_ARENA_ALLOC(arena, m, 1);
    *m = counts_of(d, text->chat.kind);
    m->sizes = (uint32_t *)&d->is;
    m->stages = (uint32_t *)d->stages;
    m->curve = d->curve;
    m->powers = d->powers;
    m->turns = d->turns;
    m->has_tokenizer = text->tokenizer != NULL;
    m->tokenizer = (ProtobufCBinaryData){text->tokenizer_bytes, text->tokenizer};
    m->n_end_ids = text->end_id_count;
    m->end_ids = (uint32_t *)text->end_ids;
    m->chat_kind = text->chat.kind;
    m->chat_trimmed = text->chat.trimmed;
    TD_ARENA_ALLOC(arena, m->chat_texts, TD_CHAT_TEXTS);
    for (size_t i = 0; i < m->n_chat_texts; i++)
        m->chat_texts[i] =
            (ProtobufCBinaryData){strlen(text->chat.texts[i]), (uint8_t *)text->chat.texts[i]};
    *message = m;
    return TD_OK;
}

static td_status read_text_rules(const Tandem__Offer__Decoder *m, td_text_rules *text) {
    TD_REQUIRE(m->n_end_ids <= TD_MAX_END_IDS && m->chat_kind < TD_CHAT_KINDS, TD_EPEER,
               "bad rules for texts");
    for (; text->end_id_count < m->n_end_ids; text->end_id_count++)
        text->end_ids[text->end_id_count] = m->end_ids[text->end_id_count];
    text->chat = (td_chat_form){(td_chat_kind)m->chat_kind, m->chat_trimmed, {0}};
    for (size_t i = 0; i < m->n_chat_texts; i++) {
        const char *bytes = m->chat_texts[i].len ? (const char *)m->chat_texts[i].data : "";
        size_t len_bytes = m->chat_texts[i].len;
        TD_REQUIRE(len_bytes <= TD_MAX_CHAT_TEXT_BYTES && td_utf8_valid(bytes, len_bytes), TD_EPEER,
                   "a text of its chats is too long or not UTF-8");
        TD_REQUIRE((text->chat.texts[i] = strndup(bytes, len_bytes)), TD_ENOMEM, "out of memory");
    }
    if (!(text->tokenizer_bytes = m->tokenizer.len))
        return TD_OK;
    TD_ALLOC(text->tokenizer, m->tokenizer.len);
    memcpy(text->tokenizer, m->tokenizer.data, m->tokenizer.len);
    return TD_OK;
}

td_status td_decoder_offer_read(const Tandem__Offer__Decoder *m, td_offer *offer) {
    td_decoder_sizes is;
    TD_REQUIRE(m->n_sizes == WORDS(sizeof is), TD_EPEER, "a decoder has the wrong number of sizes");
    memcpy(&is, m->sizes, sizeof is);
    TD_TRY(td_decoder_new(&is, &offer->decoder));
    td_decoder *d = offer->decoder;
    Tandem__Offer__Decoder due = counts_of(d, (td_chat_kind)m->chat_kind);
    TD_REQUIRE(m->n_stages == due.n_stages && m->n_curve == due.n_curve &&
                   m->n_powers == due.n_powers && m->n_turns == due.n_turns &&
                   m->n_chat_texts == due.n_chat_texts,
               TD_EPEER, "a table has the wrong length");
    memcpy(d->stages, m->stages, m->n_stages * sizeof *m->stages);
    memcpy(d->curve, m->curve, m->n_curve * sizeof *m->curve);
    memcpy(d->powers, m->powers, m->n_powers * sizeof *m->powers);
    memcpy(d->turns, m->turns, m->n_turns * sizeof *m->turns);
    TD_TRY(td_decoder_check(d));
    TD_TRY(read_text_rules(m, &offer->text));
    return td_decoder_offer_add_ports(offer);
}
