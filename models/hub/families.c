#include "models/hub/families.h"

#include <string.h>

#include "models/hub/settings.h"

#define USUAL_KEYS                                                                                 \
    { "hidden_size", "num_hidden_layers", "num_attention_heads", "hidden_act" }
#define BERT_PARTS                                                                                 \
    {                                                                                              \
        "attention.self.query", "attention.self.key", "attention.self.value",                      \
            "attention.output.dense", "attention.output.LayerNorm", "intermediate.dense",          \
            "output.dense", "output.LayerNorm"                                                     \
    }

static const td_family families[] = {
    {"bert", "Bert", USUAL_KEYS, .has_types = true, .last_norm = "embeddings.LayerNorm",
     "encoder.layer", BERT_PARTS, "pooler.dense", "classifier", TD_CURVE_TANH},
    {"roberta", "Roberta", USUAL_KEYS, .has_types = true, .pads_last = true, "embeddings.LayerNorm",
     "encoder.layer", BERT_PARTS, "classifier.dense", "classifier.out_proj", TD_CURVE_TANH},
    {"distilbert",
     "DistilBert",
     {"dim", "n_layers", "n_heads", "activation"},
     .last_norm = "embeddings.LayerNorm",
     "transformer.layer",
     {"attention.q_lin", "attention.k_lin", "attention.v_lin", "attention.out_lin", "sa_layer_norm",
      "ffn.lin1", "ffn.lin2", "output_layer_norm"},
     "pre_classifier",
     "classifier",
     TD_ACTIVATION_RELU},
    {"vit",
     "ViT",
     USUAL_KEYS,
     .takes_pictures = true,
     .norms_first = true,
     .last_norm = "layernorm",
     "encoder.layer",
     {"attention.attention.query", "attention.attention.key", "attention.attention.value",
      "attention.output.dense", "layernorm_before", "intermediate.dense", "output.dense",
      "layernorm_after"},
     .scorer = "classifier"},
};

static const struct {
    const char *name;
    td_curve curve;
} activations[] = {{"gelu", TD_CURVE_GELU},
                   {"gelu_python", TD_CURVE_GELU},
                   {"gelu_new", TD_CURVE_GELU_TANH},
                   {"gelu_fast", TD_CURVE_GELU_TANH},
                   {"gelu_pytorch_tanh", TD_CURVE_GELU_TANH},
                   {"silu", TD_CURVE_SILU},
                   {"swish", TD_CURVE_SILU},
                   {"relu", TD_ACTIVATION_RELU}};

/* The heads for training alone are left out. */
static const struct {
    const char *name;
    td_head head;
} heads[] = {{"Model", TD_HEAD_NONE},
             {"ForMaskedLM", TD_HEAD_NONE},
             {"ForPreTraining", TD_HEAD_NONE},
             {"ForMaskedImageModeling", TD_HEAD_NONE},
             {"ForSequenceClassification", TD_HEAD_SAMPLE},
             {"ForImageClassification", TD_HEAD_SAMPLE},
             {"ForTokenClassification", TD_HEAD_TOKENS}};

static const char *text_of(td_json value) {
    return cJSON_IsString(value.item) ? value.item->valuestring : "";
}

static td_status find_family(td_json config, const td_family **family) {
    td_json type = td_hub_setting(config, "model_type");
    TD_TRY(td_json_require(type));
    for (*family = families; *family < families + TD_COUNT(families); ++*family)
        if (td_hub_is(type, (*family)->type))
            return TD_OK;
    return td_fail(
        TD_EUNSUPPORTED,
        "its family, \"%.64s\", is unknown. The known ones are bert, distilbert, roberta, "
        "vit, gpt2, llama, mistral and qwen2; an encoder of another may run once it is exported to "
        "ONNX",
        text_of(type));
}

td_status td_activation_read(td_json name, td_curve *curve) {
    for (size_t i = 0; i < TD_COUNT(activations); i++) {
        *curve = activations[i].curve;
        if (!name.item || td_hub_is(name, activations[i].name))
            return TD_OK;
    }
    return td_fail(TD_EUNSUPPORTED, "its activation, \"%.64s\", is unknown", text_of(name));
}

static td_status find_head(const td_hub_folder *folder, td_architecture *a) {
    td_json list = td_hub_setting(td_json_root(folder->config), "architectures");
    size_t count = 0, skipped = strlen(a->family->prefix);
    TD_TRY(td_json_array(list, &count));
    if (folder->pooling)
        return TD_OK;
    if (!count) {
        TD_REQUIRE(!td_safetensors_find(folder->weights, "classifier.weight") &&
                       !td_safetensors_find(folder->weights, "classifier.out_proj.weight"),
                   TD_EINVAL, "it has a classifier, and no \"architectures\" to say of what kind");
        return TD_OK;
    }
    const char *name = text_of(td_json_element(list, 0));
    for (size_t i = 0; i < TD_COUNT(heads) && !strncmp(name, a->family->prefix, skipped); i++) {
        a->head = heads[i].head;
        if (!strcmp(name + skipped, heads[i].name))
            return TD_OK;
    }
    return td_fail(TD_EUNSUPPORTED,
                   "its head, %.64s, is unknown. The known ones classify sequences, tokens and "
                   "pictures",
                   name);
}

static td_status read_size(td_json config, const char *key, uint32_t most, uint32_t *size) {
    TD_TRY(td_json_require(td_hub_setting(config, key)));
    return td_json_u32(td_hub_setting(config, key), 1, most, size);
}

td_status td_architecture_read(const td_hub_folder *folder, td_architecture *a) {
    enum { MOST_WIDTH = 1 << 16, MOST_LAYERS = 256 };
    td_json config = td_json_root(folder->config);
    *a = (td_architecture){.epsilon = 1e-12};
    TD_TRY(find_family(config, &a->family));
    const td_family *family = a->family;
    TD_TRY(
        td_hub_refuse(config, TD_JSON_NAMES("is_decoder", "add_cross_attention", "pruned_heads")));
    TD_TRY(td_hub_expect(config, "position_embedding_type", "absolute"));
    TD_TRY(read_size(config, family->keys.width, MOST_WIDTH, &a->width));
    TD_TRY(read_size(config, family->keys.layers, MOST_LAYERS, &a->layers));
    TD_TRY(read_size(config, family->keys.heads, a->width, &a->heads));
    TD_REQUIRE(a->width % a->heads == 0, TD_EINVAL, "\"%s\" does not divide \"%s\"",
               family->keys.heads, family->keys.width);
    a->pad_id = family->pads_last;
    TD_TRY(td_json_u32(td_hub_setting(config, "pad_token_id"), 0, INT32_MAX, &a->pad_id));
    if (strcmp(family->type, "distilbert") != 0) /* whose code ignores the key */
        TD_TRY(td_json_number(td_hub_setting(config, "layer_norm_eps"), 0, 1, &a->epsilon));
    TD_TRY(td_activation_read(td_hub_setting(config, family->keys.activation), &a->activation));
    TD_REQUIRE(!folder->pooling || !family->takes_pictures, TD_EUNSUPPORTED,
               "sentence-transformers' pooling is for texts");
    return find_head(folder, a);
}
