#include "models/hub/decoders.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

#include "base/cpu.h"
#include "models/decoder/lower.h"
#include "models/decoder/offer.h"
#include "models/graph/lengths.h"
#include "models/hub/families.h"
#include "models/hub/settings.h"
#include "models/lower/functions/splines.h"

enum { MOST_SIZE = 1 << 24, NAME_BYTES = 160 };

/* GPT-2's matrices are transposed, and its queries, keys and values are one layer. */
typedef struct {
    const char *type, *head, *prefix;
    bool as_gpt2;
} decoder_family;

static const decoder_family families[] = {{"gpt2", "GPT2LMHeadModel", "transformer", true},
                                          {"llama", "LlamaForCausalLM", "model", false},
                                          {"mistral", "MistralForCausalLM", "model", false},
                                          {"qwen2", "Qwen2ForCausalLM", "model", false}};

typedef struct {
    const td_hub_folder *folder;
    const decoder_family *family;
    td_json config;
    td_decoder_source source;
    td_stored_block *blocks;
    double *frequencies;
} importing;

static void importing_clear(importing *in) {
    free(in->blocks);
    free(in->frequencies);
}

static const decoder_family *family_of(const td_hub_folder *folder) {
    for (size_t i = 0; i < TD_COUNT(families); i++)
        if (td_hub_is(td_hub_setting(td_json_root(folder->config), "model_type"), families[i].type))
            return &families[i];
    return NULL;
}

bool td_hub_is_decoder(const td_hub_folder *folder) {
    return folder->path && family_of(folder);
}

/* ---- Settings ---- */

/* A size that is 0 beforehand must be there. */
static td_status read_size(const importing *in, const char *key, uint32_t *size) {
    if (!*size)
        TD_TRY(td_json_require(td_hub_setting(in->config, key)));
    return td_json_u32(td_hub_setting(in->config, key), 1, MOST_SIZE, size);
}

static td_status read_gpt2(importing *in) {
    td_decoder_sizes *is = &in->source.is;
    bool scales = true;
    TD_TRY(td_hub_refuse(in->config, TD_JSON_NAMES("scale_attn_by_inverse_layer_idx",
                                                   "add_cross_attention", "pruned_heads")));
    TD_TRY(td_hub_flag(td_hub_setting(in->config, "scale_attn_weights"), &scales));
    TD_REQUIRE(scales, TD_EUNSUPPORTED, "\"scale_attn_weights\" must be true");
    TD_TRY(read_size(in, "n_layer", &is->blocks));
    TD_TRY(read_size(in, "n_embd", &is->width));
    TD_TRY(read_size(in, "n_head", &is->heads));
    TD_TRY(read_size(in, "n_positions", &is->context));
    TD_REQUIRE(is->width % is->heads == 0, TD_EINVAL, "\"n_head\" does not divide \"n_embd\"");
    is->key_heads = is->heads;
    is->head_size = is->width / is->heads;
    is->inner = 4 * is->width;
    in->source.centres = true;
    in->source.epsilon = 1e-5;
    TD_TRY(td_json_number(td_hub_setting(in->config, "layer_norm_epsilon"), 0, 1,
                          &in->source.epsilon));
    return read_size(in, "n_inner", &is->inner);
}

/* A sliding window changes nothing while the context is no longer. */
static td_status read_llama(importing *in) {
    td_decoder_sizes *is = &in->source.is;
    TD_TRY(td_hub_refuse(in->config, TD_JSON_NAMES("rope_interleaved")));
    TD_TRY(read_size(in, "num_hidden_layers", &is->blocks));
    TD_TRY(read_size(in, "hidden_size", &is->width));
    TD_TRY(read_size(in, "num_attention_heads", &is->heads));
    TD_TRY(read_size(in, "intermediate_size", &is->inner));
    is->key_heads = is->heads;
    is->head_size = is->width / is->heads;
    is->context = 2048;
    TD_TRY(read_size(in, "num_key_value_heads", &is->key_heads));
    TD_TRY(read_size(in, "head_dim", &is->head_size));
    TD_TRY(read_size(in, "max_position_embeddings", &is->context));
    bool slides = !strcmp(in->family->type, "mistral");
    uint32_t window = is->context;
    TD_TRY(td_hub_flag(td_hub_setting(in->config, "use_sliding_window"), &slides));
    TD_TRY(slides ? read_size(in, "sliding_window", &window) : TD_OK);
    is->context = TD_MIN(is->context, window);
    is->rotates = is->gates = true;
    in->source.epsilon = 1e-6;
    TD_TRY(td_json_number(td_hub_setting(in->config, "rms_norm_eps"), 0, 1, &in->source.epsilon));
    TD_ALLOC(in->frequencies, is->head_size);
    in->source.frequencies = in->frequencies;
    return td_hub_frequencies_read(in->config, is->head_size, in->frequencies);
}

static td_status read_settings(importing *in) {
    bool as_gpt2 = in->family->as_gpt2;
    td_json head = td_json_element(td_hub_setting(in->config, "architectures"), 0);
    TD_REQUIRE(!head.item || td_hub_is(head, in->family->head), TD_EUNSUPPORTED,
               "its head, %.64s, is unknown. The known one is %s",
               cJSON_IsString(head.item) ? head.item->valuestring : "?", in->family->head);
    TD_TRY(read_size(in, "vocab_size", &in->source.is.vocabulary));
    TD_TRY(as_gpt2 ? read_gpt2(in) : read_llama(in));
    in->source.is.context = TD_MIN(in->source.is.context, (uint32_t)TD_MAX_CONTEXT);
    td_json name = td_hub_setting(in->config, as_gpt2 ? "activation_function" : "hidden_act");
    td_curve curve = as_gpt2 ? TD_CURVE_GELU_TANH : TD_CURVE_SILU;
    TD_TRY(name.item ? td_activation_read(name, &curve) : TD_OK);
    TD_REQUIRE(curve != TD_ACTIVATION_RELU, TD_EUNSUPPORTED,
               "its activation is ReLU, and a decoder's must be GELU or SiLU");
    in->source.activation = td_spline_of(curve, false).function;
    return TD_OK;
}

/* ---- Weights ---- */

/* With or without the family's prefix. A vector has no columns, and one that is `optional` may
 * leave *matrix empty. */
static td_status find(const importing *in, const char *name, const char *suffix, size_t rows,
                      size_t columns, bool optional, td_stored_matrix *matrix) {
    char whole[2 * NAME_BYTES];
    snprintf(whole, sizeof whole, "%s.%s.%s", in->family->prefix, name, suffix);
    const char *bare = whole + strlen(in->family->prefix) + 1;
    const td_stored_tensor *t = td_safetensors_find(in->folder->weights, whole);
    t = t ? t : td_safetensors_find(in->folder->weights, bare);
    if (!t && optional)
        return TD_OK;
    TD_REQUIRE(t, TD_EINVAL, "the weights lack '%s'", bare);
    TD_REQUIRE(t->element.bytes && (t->element.kind == 'f' || t->element.kind == 'B'),
               TD_EUNSUPPORTED, "'%s' is not in float32, float16 or bfloat16", bare);
    TD_REQUIRE(t->rank == 1u + (columns > 0) && t->dims[0] == rows &&
                   (!columns || t->dims[1] == columns),
               TD_EINVAL, "'%s' does not have the shape that config.json gives it", bare);
    columns = TD_MAX(columns, (size_t)1);
    *matrix =
        (td_stored_matrix){t->bytes, t->element, columns, 1, (uint32_t)rows, (uint32_t)columns};
    return TD_OK;
}

static td_stored_matrix transposed(td_stored_matrix m) {
    return (td_stored_matrix){m.bytes, m.element, m.input_step, m.output_step, m.inputs, m.outputs};
}

/* A norm has no inputs. */
static td_status find_layer(const importing *in, const char *block, const char *part, size_t inputs,
                            size_t outputs, td_stored_layer *layer) {
    char name[NAME_BYTES];
    bool as_gpt2 = in->family->as_gpt2, turned = as_gpt2 && inputs;
    snprintf(name, sizeof name, "%s%s", block, part);
    TD_TRY(find(in, name, "weight", turned ? inputs : outputs, turned ? outputs : inputs, false,
                &layer->times));
    layer->times = turned ? transposed(layer->times) : layer->times;
    return as_gpt2 || inputs ? find(in, name, "bias", outputs, 0, !as_gpt2, &layer->plus) : TD_OK;
}

static td_stored_layer third_of(td_stored_layer layer, size_t which) {
    layer.times.outputs /= 3;
    layer.times.bytes += which * layer.times.outputs * layer.times.element.bytes;
    layer.plus.bytes += which * layer.times.outputs * layer.plus.element.bytes;
    return layer;
}

static td_status find_gpt2_block(const importing *in, const char *at, td_stored_block *b) {
    size_t width = in->source.is.width, inner = in->source.is.inner;
    td_stored_layer all;
    TD_TRY(find_layer(in, at, "ln_1", 0, width, &b->attention_norm));
    TD_TRY(find_layer(in, at, "attn.c_attn", width, 3 * width, &all));
    b->query = third_of(all, 0), b->key = third_of(all, 1), b->value = third_of(all, 2);
    TD_TRY(find_layer(in, at, "attn.c_proj", width, width, &b->attended));
    TD_TRY(find_layer(in, at, "ln_2", 0, width, &b->feed_norm));
    TD_TRY(find_layer(in, at, "mlp.c_fc", width, inner, &b->gate));
    return find_layer(in, at, "mlp.c_proj", inner, width, &b->contract);
}

static td_status find_llama_block(const importing *in, const char *at, td_stored_block *b) {
    const td_decoder_sizes *is = &in->source.is;
    size_t width = is->width, inner = is->inner;
    size_t queries = (size_t)is->heads * is->head_size,
           keys = (size_t)is->key_heads * is->head_size;
    TD_TRY(find_layer(in, at, "input_layernorm", 0, width, &b->attention_norm));
    TD_TRY(find_layer(in, at, "self_attn.q_proj", width, queries, &b->query));
    TD_TRY(find_layer(in, at, "self_attn.k_proj", width, keys, &b->key));
    TD_TRY(find_layer(in, at, "self_attn.v_proj", width, keys, &b->value));
    TD_TRY(find_layer(in, at, "self_attn.o_proj", queries, width, &b->attended));
    TD_TRY(find_layer(in, at, "post_attention_layernorm", 0, width, &b->feed_norm));
    TD_TRY(find_layer(in, at, "mlp.gate_proj", width, inner, &b->gate));
    TD_TRY(find_layer(in, at, "mlp.up_proj", width, inner, &b->other_half));
    return find_layer(in, at, "mlp.down_proj", inner, width, &b->contract);
}

static td_status find_weights(importing *in) {
    td_decoder_source *s = &in->source;
    bool as_gpt2 = in->family->as_gpt2, tied = as_gpt2;
    TD_TRY(td_hub_flag(td_hub_setting(in->config, "tie_word_embeddings"), &tied));
    TD_TRY(find(in, as_gpt2 ? "wte" : "embed_tokens", "weight", s->is.vocabulary, s->is.width,
                false, &s->logits.times));
    s->tokens.times = transposed(s->logits.times);
    TD_TRY(find(in, "lm_head", "weight", s->is.vocabulary, s->is.width, tied, &s->logits.times));
    if (as_gpt2) {
        uint32_t positions = 0;
        TD_TRY(read_size(in, "n_positions", &positions));
        TD_TRY(find(in, "wpe", "weight", positions, s->is.width, false, &s->positions.times));
        s->positions.times = transposed(s->positions.times);
        s->positions.times.inputs = s->is.context;
    }
    TD_TRY(find_layer(in, "", as_gpt2 ? "ln_f" : "norm", 0, s->is.width, &s->last_norm));
    TD_REQUIRE(s->is.blocks <= TD_MAX_DECODER_BLOCKS, TD_ELIMIT, "it has more than %d blocks",
               TD_MAX_DECODER_BLOCKS);
    TD_ALLOC(in->blocks, s->is.blocks);
    s->blocks = in->blocks;
    for (uint32_t i = 0; i < s->is.blocks; i++) {
        char at[32];
        snprintf(at, sizeof at, "%s.%u.", as_gpt2 ? "h" : "layers", i);
        TD_TRY((as_gpt2 ? find_gpt2_block : find_llama_block)(in, at, &in->blocks[i]));
    }
    return TD_OK;
}

/* ---- The whole ---- */

static td_status check_description(const td_description *d) {
    const char *key = d->reveal == TD_REVEAL_LABEL         ? "reveal\": \"label"
                      : d->protocol != TD_PROTOCOL_CHEETAH ? "protocol"
                      : d->format_keys || d->fitted.count  ? "format"
                      : d->labels.count                    ? "labels"
                      : d->columns.count                   ? "columns"
                      : d->preprocess.present              ? "preprocess"
                      : d->shape                           ? "shape"
                                                           : NULL;
    TD_REQUIRE(!key, TD_EINVAL, "a model that generates has no use for \"%s\"; remove it", key);
    return TD_OK;
}

static td_status import(importing *in, const td_description *description, td_model *model) {
    TD_TRY(check_description(description));
    TD_TRY_IN(read_settings(in), "config.json");
    TD_TRY(find_weights(in));
    in->source.is.reveals_scores =
        description->says_reveal && description->reveal == TD_REVEAL_SCORES;
    TD_TRY(td_decoder_lower(&in->source,
                            description->threads ? description->threads : td_usable_cpus(),
                            &model->offer->decoder, &model->stages));
    TD_TRY(td_hub_speech_read(in->folder, description->tokenizer, model));
    model->most_tokens = TD_MIN(in->source.is.context, (uint32_t)TD_MAX_TOKENS);
    return td_decoder_offer_add_ports(model->offer);
}

td_status td_decoder_import(const td_hub_folder *folder, const td_description *description,
                            td_model *model) {
    TD_AUTO(importing_clear)
    importing in = {folder, family_of(folder), .config = td_json_root(folder->config)};
    TD_TRY_IN(import(&in, description, model), "%s", folder->path);
    return TD_OK;
}
