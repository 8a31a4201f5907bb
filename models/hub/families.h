/* The families of transformers: what each calls its settings and its weights, and how it differs.
 */
#ifndef TD_MODELS_HUB_FAMILIES_H
#define TD_MODELS_HUB_FAMILIES_H

#include "models/hub/folder.h"
#include "models/lower/builder.h"

/* The parts of one block. */
typedef enum {
    TD_PART_QUERY,
    TD_PART_KEY,
    TD_PART_VALUE,
    TD_PART_ATTENDED,
    TD_PART_ATTENTION_NORM,
    TD_PART_EXPAND,
    TD_PART_CONTRACT,
    TD_PART_FEED_NORM,
    TD_PARTS
} td_block_part;

/* A smooth activation, or with TD_CURVES a ReLU. */
#define TD_ACTIVATION_RELU TD_CURVES

typedef struct {
    const char *type;   /* "model_type", which may also start every name but the head's */
    const char *prefix; /* of its classes in "architectures" */
    struct {
        const char *width, *layers, *heads, *activation;
    } keys;
    bool takes_pictures;
    bool norms_first;      /* before a block's halves and after the last, and not after each sum */
    bool has_types;        /* of tokens, for the texts of a pair */
    bool pads_last;        /* positions start after the padding's id, and skip the padding */
    const char *last_norm; /* or without `norms_first`, the embeddings' */
    const char *block, *parts[TD_PARTS];
    /* A head for a whole sample: a layer with an activation, unless NULL, and one for the scores.
     */
    const char *pooler, *scorer;
    td_curve pooler_activation;
} td_family;

typedef enum { TD_HEAD_NONE, TD_HEAD_SAMPLE, TD_HEAD_TOKENS } td_head;

/* A folder's config.json, as far as it decides the network. */
typedef struct {
    const td_family *family;
    uint32_t width, layers, heads, pad_id;
    double epsilon;
    td_curve activation;
    td_head head;
} td_architecture;

/* GELU if the name is absent. */
TD_RESULT td_activation_read(td_json name, td_curve *curve);

/* Refuses an unknown family, head or setting by name. */
TD_RESULT td_architecture_read(const td_hub_folder *folder, td_architecture *architecture);

#endif
