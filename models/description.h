/* A model description: one entry of "models" in a configuration, or a .json file of its own. */
#ifndef TD_MODELS_DESCRIPTION_H
#define TD_MODELS_DESCRIPTION_H

#include "base/json.h"
#include "models/formats/formats.h"
#include "models/graph/metadata.h"

/* The keys of "format", as bits. */
enum {
    TD_FORMAT_KEY_RING = 1,
    TD_FORMAT_KEY_WEIGHT_BITS = 2,
    TD_FORMAT_KEY_ACTIVATION_BITS = 4,
    TD_FORMAT_KEY_ROUNDING = 8,
};

typedef enum { TD_REVEAL_SCORES, TD_REVEAL_LABEL, TD_REVEAL_TOKEN } td_reveal;

/* Which of a boosted ensemble's iterations count. The first is all too, but may warn. */
typedef enum { TD_ITERATIONS_UNSAID, TD_ITERATIONS_ALL, TD_ITERATIONS_BEST } td_iterations;

typedef struct {
    char *name;       /* by default the file's name without its extension, or td_hub_name */
    char *file;       /* absolute; it may be a Hugging Face folder */
    char *tokenizer;  /* absolute, or NULL: a tokenizer.json for an ONNX file */
    uint32_t version; /* 0 unless it is set, which stands for 1 */
    td_names labels, columns;
    char *labels_file; /* absolute, where the labels came from a file */
    cJSON *shape;      /* NULL, or sizes for free axes; see models/onnx/axes/free_axes.h */
    td_preprocess preprocess;
    td_format format;     /* TD_FORMAT_DEFAULT where no key says otherwise */
    unsigned format_keys; /* those that were set; only they are written back */
    td_formats fitted;    /* "tensors" and "digest", which then decide in place of the bits */
    td_reveal reveal;
    bool says_reveal; /* else it is the model's default, which for a decoder is the token */
    td_protocol protocol;
    bool has_input_range;  /* only with TD_PROTOCOL_HE, whose loader needs it */
    double input_range[2]; /* low < high */
    bool float32_features; /* "features": "float32", for a tree ensemble that takes float64 */
    bool publish_categories;
    td_names category_columns; /* for LightGBM: whose its lists of categories are */
    td_iterations iterations;
    bool keep_unrounded; /* not a key: asks td_model_load for td_model.unrounded */
    const char *state; /* not a key, and borrowed: NULL, or the folder that keeps fitted formats */
    unsigned threads;  /* not a key: for fitting at load, and 0 for all cores */
    uint32_t tokens;   /* not a key: unless 0, a model of texts is loaded at this length alone */
} td_description;

/* `source` is the file that `entry` stood in, and paths are relative to it. Reads a file of labels,
 * but not the model. */
TD_RESULT td_description_parse(td_json entry, const char *source, td_description **description);

/* For a MODEL argument: a description, a model file or a folder, told apart by content. */
TD_RESULT td_description_open(const char *path, td_description **description);

/* An entry that parses to the same description from any folder. */
TD_RESULT td_description_to_json(const td_description *description, cJSON **entry);

/* Writes a file of its own, which names what lies in its folder or below by a relative path. */
TD_RESULT td_description_write(const td_description *description, const char *path);

static inline __attribute__((unused)) uint32_t
td_description_version(const td_description *description) {
    return description->version ? description->version : 1;
}

/* Whether its "format" gives all of a network's tensors one scale and range. */
bool td_description_is_uniform(const td_description *description);

/* Leaves only the rounding of its "format", and then gives it a copy of `fitted`, unless NULL. */
TD_RESULT td_description_set_formats(td_description *description, const td_formats *fitted);

void td_description_free(td_description *description);
TD_DEFINE_DROP(td_description)

#endif
