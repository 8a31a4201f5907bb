#include "models/description.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "models/foreign.h"
#include "models/hub/paths.h"
#include "models/kind.h"
#include "models/onnx/axes/free_axes.h"

enum { MAX_LABELS_BYTES = 8 << 20 };
#define MAX_NUMBER 1e9

static const char *const interpolations[] = {"bilinear", "bicubic", NULL};
static const char *const roundings[] = {"exact", "fast", NULL};
static const char *const reveals[] = {"scores", "label", "token", NULL};
static const char *const protocols[] = {"cheetah", "he", NULL};
static const char *const feature_types[] = {"native", "float32", NULL};
static const char *const iteration_choices[] = {"all", "best", NULL};
/* The first four are in the order of the TD_FORMAT_KEY bits. */
static const char *const format_keys[] = {
    "ring", "weight_bits", "activation_bits", "rounding", "tensors", "digest", NULL};

/* Symbolic links stay as they are, and the file need not exist. */
static td_status make_absolute(const char *path, char **absolute) {
    TD_AUTO(td_drop) char *folder = path[0] == '/' ? strdup("") : getcwd(NULL, 0);
    TD_REQUIRE(folder, TD_EIO, "cannot find the current folder, which %s is relative to", path);
    char *joined;
    TD_REQUIRE(asprintf(&joined, "%s%s%s", folder, folder[0] ? "/" : "", path) >= 0, TD_ENOMEM,
               "out of memory");
    *absolute = joined;
    return TD_OK;
}

static td_status name_after_file(td_description *description) {
    const char *base = strrchr(description->file, '/') + 1, *dot = strrchr(base, '.');
    if (td_is_folder(description->file))
        TD_TRY(td_hub_name(description->file, &description->name));
    else
        description->name = strndup(base, dot && dot != base ? (size_t)(dot - base) : strlen(base));
    TD_REQUIRE(description->name, TD_ENOMEM, "out of memory");
    TD_TRY_IN(td_model_name_check(description->name), "%s needs a \"name\"", description->file);
    return TD_OK;
}

static const char *skip_byte_order_mark(const char *text) {
    return strncmp(text, "\xef\xbb\xbf", 3) ? text : text + 3;
}

static td_status read_labels(const char *path, td_names *labels) {
    TD_AUTO(td_secret_drop) uint8_t *bytes = NULL;
    size_t len_bytes;
    TD_TRY(td_file_read(path, MAX_LABELS_BYTES, &bytes, &len_bytes));
    TD_REQUIRE(td_utf8_valid((char *)bytes, len_bytes), TD_EINVAL, "%s is not UTF-8 text", path);
    const char *line = skip_byte_order_mark((char *)bytes);
    while (line[strspn(line, "\r\n")]) {
        size_t length = strcspn(line, "\r\n");
        TD_TRY_IN(td_names_append(labels, line, length), "%s, line %u", path, labels->count + 1);
        line += length;
        line += *line == '\r';
        line += *line == '\n';
    }
    TD_REQUIRE(labels->count, TD_EINVAL, "%s holds no labels; it needs one a line", path);
    return TD_OK;
}

static td_status parse_names(td_json list, td_names *names) {
    size_t count = 0;
    TD_TRY(td_json_array(list, &count));
    for (const cJSON *item = count ? list.item->child : NULL; item; item = item->next) {
        TD_REQUIRE(cJSON_IsString(item), TD_EINVAL, "\"%s[%u]\" must be a string", list.path,
                   names->count);
        TD_TRY_IN(td_names_append(names, item->valuestring, strlen(item->valuestring)),
                  "\"%s[%u]\"", list.path, names->count);
    }
    return TD_OK;
}

static td_status parse_labels(td_json labels, const char *source, td_description *description) {
    if (!cJSON_IsString(labels.item))
        return parse_names(labels, &description->labels);
    TD_TRY(td_json_path(labels, source, &description->labels_file));
    TD_TRY_IN(read_labels(description->labels_file, &description->labels), "\"%s\"", labels.path);
    return TD_OK;
}

/* One number goes to *side, and a pair to *height and *width. */
static td_status parse_size(td_json size, uint32_t *side, uint32_t *height, uint32_t *width) {
    if (!cJSON_IsArray(size.item))
        return td_json_u32(size, 1, TD_MAX_PICTURE_SIDE, side);
    TD_REQUIRE(cJSON_GetArraySize(size.item) == 2, TD_EINVAL,
               "\"%s\" must be one number or [height, width]", size.path);
    TD_TRY(td_json_u32(td_json_element(size, 0), 1, TD_MAX_PICTURE_SIDE, height));
    return td_json_u32(td_json_element(size, 1), 1, TD_MAX_PICTURE_SIDE, width);
}

/* Channels past the end of a list repeat its last number. */
static td_status parse_channels(td_json value, double *numbers, uint32_t *channel_count) {
    bool list = cJSON_IsArray(value.item);
    uint32_t count = list ? (uint32_t)cJSON_GetArraySize(value.item) : 1;
    TD_REQUIRE(count && count <= TD_MAX_PICTURE_CHANNELS, TD_EINVAL,
               "\"%s\" must hold 1 to %u numbers", value.path, TD_MAX_PICTURE_CHANNELS);
    if (count > 1) {
        TD_REQUIRE(!*channel_count || *channel_count == count, TD_EINVAL,
                   "\"%s\" must be as long as \"mean\"", value.path);
        *channel_count = count;
    }
    for (uint32_t c = 0; c < TD_MAX_PICTURE_CHANNELS; c++)
        TD_TRY(td_json_number(list ? td_json_element(value, TD_MIN(c, count - 1)) : value,
                              -MAX_NUMBER, MAX_NUMBER, &numbers[c]));
    return TD_OK;
}

static td_status parse_preprocess(td_json object, td_preprocess *p) {
    if (!object.item)
        return TD_OK;
    TD_TRY(td_json_object(
        object, TD_JSON_NAMES("resize", "crop", "interpolation", "scale", "mean", "std")));
    *p = (td_preprocess){.present = true, .scale = 1.0 / 255, .std = {1, 1, 1, 1}};
    uint32_t crop_side = 0;
    int interpolation = TD_INTERPOLATION_BILINEAR;
    TD_TRY(parse_size(td_json_member(object, "resize"), &p->resize_shorter, &p->resize_height,
                      &p->resize_width));
    TD_TRY(parse_size(td_json_member(object, "crop"), &crop_side, &p->crop_height, &p->crop_width));
    if (crop_side)
        p->crop_height = p->crop_width = crop_side;
    TD_TRY(td_json_choice(td_json_member(object, "interpolation"), interpolations, &interpolation));
    p->interpolation = (td_interpolation)interpolation;
    TD_TRY(td_json_number(td_json_member(object, "scale"), 0, MAX_NUMBER, &p->scale));
    TD_TRY(parse_channels(td_json_member(object, "mean"), p->mean, &p->channel_count));
    TD_TRY(parse_channels(td_json_member(object, "std"), p->std, &p->channel_count));
    TD_TRY_IN(td_preprocess_check(p), "\"%s\"", object.path);
    return TD_OK;
}

static void forget_bits(td_description *description) {
    td_rounding rounding = description->format.rounding;
    description->format = TD_FORMAT_DEFAULT;
    description->format.rounding = rounding;
    description->format_keys &= TD_FORMAT_KEY_ROUNDING;
}

static td_status parse_format(td_json object, td_description *description) {
    td_format *format = &description->format;
    int rounding = TD_ROUNDING_EXACT;
    *format = TD_FORMAT_DEFAULT;
    TD_TRY(td_json_object(object, format_keys));
    TD_TRY(td_json_u32(td_json_member(object, "ring"), 32, 64, &format->ring_bits));
    TD_TRY(td_json_u32(td_json_member(object, "weight_bits"), 1, 64, &format->weight_bits));
    TD_TRY(td_json_u32(td_json_member(object, "activation_bits"), 0, 64, &format->activation_bits));
    TD_TRY(td_json_choice(td_json_member(object, "rounding"), roundings, &rounding));
    format->rounding = (td_rounding)rounding;
    for (unsigned i = 0; 1u << i <= TD_FORMAT_KEY_ROUNDING; i++)
        description->format_keys |= td_json_member(object, format_keys[i]).item ? 1u << i : 0;
    TD_TRY(td_formats_parse(object, &description->fitted));
    if (description->fitted.count) {
        TD_REQUIRE(description->protocol == TD_PROTOCOL_CHEETAH, TD_EINVAL,
                   "\"%s.tensors\" belongs to the protocol \"cheetah\"; remove it", object.path);
        forget_bits(description);
    }
    if (description->protocol == TD_PROTOCOL_CHEETAH) /* "he" has no ring to fit */
        TD_TRY_IN(td_format_check(format), "\"%s\"", object.path);
    return TD_OK;
}

static td_status parse_choices(td_json entry, td_description *description) {
    int reveal = 0, protocol = 0, features = 0;
    TD_TRY(td_json_choice(td_json_member(entry, "reveal"), reveals, &reveal));
    TD_TRY(td_json_choice(td_json_member(entry, "protocol"), protocols, &protocol));
    TD_TRY(td_json_choice(td_json_member(entry, "features"), feature_types, &features));
    description->reveal = (td_reveal)reveal;
    description->says_reveal = td_json_member(entry, "reveal").item != NULL;
    description->protocol = (td_protocol)protocol;
    description->float32_features = features;
    int iterations = -1;
    TD_TRY(td_json_choice(td_json_member(entry, "iterations"), iteration_choices, &iterations));
    description->iterations = (td_iterations)(TD_ITERATIONS_ALL + iterations);
    TD_TRY(parse_names(td_json_member(entry, "category_columns"), &description->category_columns));
    return td_json_bool(td_json_member(entry, "publish_categories"),
                        &description->publish_categories);
}

static td_status parse_input_range(td_json range, td_description *description) {
    if (!range.item)
        return TD_OK;
    double *ends = description->input_range;
    size_t count = 0;
    TD_REQUIRE(description->protocol == TD_PROTOCOL_HE, TD_EINVAL,
               "\"%s\" belongs to the protocol \"he\"; remove it or set \"protocol\"", range.path);
    TD_TRY(td_json_array(range, &count));
    for (size_t i = 0; count == 2 && i < 2; i++)
        TD_TRY(td_json_number(td_json_element(range, i), -MAX_NUMBER, MAX_NUMBER, &ends[i]));
    TD_REQUIRE(ends[0] < ends[1], TD_EINVAL, "\"%s\" must be [low, high] with low below high",
               range.path);
    description->has_input_range = true;
    return TD_OK;
}

td_status td_description_parse(td_json entry, const char *source, td_description **description) {
    TD_TRY(td_json_object(
        entry, TD_JSON_NAMES("name", "version", "file", "labels", "shape", "preprocess", "columns",
                             "format", "reveal", "protocol", "input_range", "features", "tokenizer",
                             "publish_categories", "category_columns", "iterations")));

    TD_AUTO(td_drop) char *beside = NULL;
    TD_AUTO(td_description_drop) td_description *made = NULL;
    td_json file = td_json_member(entry, "file"), name = td_json_member(entry, "name");
    TD_ALLOC(made, 1);
    TD_TRY(make_absolute(source, &beside));
    TD_TRY(td_json_require(file));
    TD_TRY(td_json_path(file, beside, &made->file));
    TD_TRY(td_json_path(td_json_member(entry, "tokenizer"), beside, &made->tokenizer));
    TD_TRY(name.item ? td_json_string(name, &made->name) : name_after_file(made));
    TD_TRY_IN(td_model_name_check(made->name), "\"%s\"", name.path);
    TD_TRY(td_json_u32(td_json_member(entry, "version"), 1, UINT32_MAX, &made->version));
    TD_TRY(td_free_axes_parse(td_json_member(entry, "shape"), &made->shape));
    TD_TRY(parse_labels(td_json_member(entry, "labels"), beside, made));
    TD_TRY(parse_names(td_json_member(entry, "columns"), &made->columns));
    TD_TRY(parse_preprocess(td_json_member(entry, "preprocess"), &made->preprocess));
    TD_TRY(parse_choices(entry, made));
    TD_TRY(parse_format(td_json_member(entry, "format"), made));
    TD_TRY(parse_input_range(td_json_member(entry, "input_range"), made));
    *description = TD_TAKE(made);
    return TD_OK;
}

static td_status refuse_part(const char *path) {
    TD_AUTO(td_drop) char *folder = NULL;
    TD_TRY(td_path_beside(path, strchr(path, '/') ? "" : ".", &folder));
    return td_fail(TD_EINVAL, "%s is one file of a Hugging Face model; name its folder, %s", path,
                   folder);
}

/* A config.json, or an index of shards. */
static bool is_hub_part(td_json root) {
    return !td_json_member(root, "file").item &&
           (td_json_member(root, "model_type").item || td_json_member(root, "architectures").item ||
            td_json_member(root, "weight_map").item);
}

td_status td_description_open(const char *path, td_description **description) {
    td_kind kind = td_kind_of(path);
    if (kind == TD_KIND_JSON || kind == TD_KIND_HUB)
        TD_TRY(td_foreign_check(path));
    if (kind == TD_KIND_SAFETENSORS)
        return refuse_part(path);
    if (kind == TD_KIND_HUB) {
        TD_AUTO(td_drop) char *folder = NULL;
        TD_TRY(td_hub_resolve(path, &folder));
    }
    if (kind == TD_KIND_JSON || kind == TD_KIND_UNREADABLE) { /* the reader says why */
        TD_AUTO(td_json_drop) cJSON *root = NULL;
        TD_TRY(td_json_read(path, &root));
        if (is_hub_part(td_json_root(root)))
            return refuse_part(path);
        TD_TRY_IN(td_description_parse(td_json_root(root), path, description), "%s", path);
        return TD_OK;
    }
    TD_AUTO(td_description_drop) td_description *made = NULL;
    TD_ALLOC(made, 1);
    made->format = TD_FORMAT_DEFAULT;
    TD_TRY(make_absolute(path, &made->file));
    TD_TRY(name_after_file(made));
    *description = TD_TAKE(made);
    return TD_OK;
}

/* The writers return false when memory runs out. This one takes over `item`. */
static bool put(cJSON *object, const char *key, cJSON *item) {
    if (cJSON_AddItemToObject(object, key, item))
        return true;
    cJSON_Delete(item);
    return false;
}

static bool put_names(cJSON *object, const char *key, const td_names *names) {
    return !names->count ||
           put(object, key,
               cJSON_CreateStringArray((const char *const *)names->items, (int)names->count));
}

static bool put_size(cJSON *object, const char *key, uint32_t height, uint32_t width) {
    return !height || put(object, key, cJSON_CreateIntArray((int[]){(int)height, (int)width}, 2));
}

static bool put_channels(cJSON *object, const char *key, const double *numbers, uint32_t count) {
    return put(object, key,
               count ? cJSON_CreateDoubleArray(numbers, (int)count) : cJSON_CreateNumber(*numbers));
}

static bool put_preprocess(cJSON *entry, const td_preprocess *p) {
    if (!p->present)
        return true;
    cJSON *object = cJSON_AddObjectToObject(entry, "preprocess");
    return object &&
           (!p->resize_shorter || cJSON_AddNumberToObject(object, "resize", p->resize_shorter)) &&
           put_size(object, "resize", p->resize_height, p->resize_width) &&
           put_size(object, "crop", p->crop_height, p->crop_width) &&
           cJSON_AddStringToObject(object, "interpolation", interpolations[p->interpolation]) &&
           cJSON_AddNumberToObject(object, "scale", p->scale) &&
           put_channels(object, "mean", p->mean, p->channel_count) &&
           put_channels(object, "std", p->std, p->channel_count);
}

static bool put_format(cJSON *entry, const td_description *description) {
    const td_format *format = &description->format;
    unsigned keys = description->format_keys;
    if (!keys && !description->fitted.count)
        return true;
    const uint32_t bits[] = {format->ring_bits, format->weight_bits, format->activation_bits};
    cJSON *object = cJSON_AddObjectToObject(entry, "format");
    td_json_builder tensors = {0};
    if (description->fitted.count)
        td_formats_put(&tensors, object, &description->fitted);
    bool ok = object && !tensors.failed;
    for (unsigned i = 0; i < TD_COUNT(bits); i++)
        ok = ok && (!(keys >> i & 1) || cJSON_AddNumberToObject(object, format_keys[i], bits[i]));
    return ok && (!(keys & TD_FORMAT_KEY_ROUNDING) ||
                  cJSON_AddStringToObject(object, "rounding", roundings[format->rounding]));
}

/* The first choice is the default, and is left out. */
static bool put_choice(cJSON *entry, const char *key, const char *const *choices, unsigned index) {
    return !index || cJSON_AddStringToObject(entry, key, choices[index]);
}

td_status td_description_to_json(const td_description *d, cJSON **entry) {
    TD_AUTO(td_json_drop) cJSON *made = cJSON_CreateObject();
    TD_REQUIRE(made && cJSON_AddStringToObject(made, "name", d->name) &&
                   cJSON_AddStringToObject(made, "file", d->file) &&
                   (!d->tokenizer || cJSON_AddStringToObject(made, "tokenizer", d->tokenizer)) &&
                   (d->labels_file ? put(made, "labels", cJSON_CreateString(d->labels_file))
                                   : put_names(made, "labels", &d->labels)) &&
                   put_names(made, "columns", &d->columns) &&
                   put_preprocess(made, &d->preprocess) && put_format(made, d) &&
                   ((!d->says_reveal && !d->reveal) ||
                    cJSON_AddStringToObject(made, "reveal", reveals[d->reveal])) &&
                   put_choice(made, "protocol", protocols, d->protocol) &&
                   put_choice(made, "features", feature_types, d->float32_features) &&
                   (!d->version || cJSON_AddNumberToObject(made, "version", d->version)) &&
                   (!d->shape || put(made, "shape", cJSON_Duplicate(d->shape, true))) &&
                   (!d->publish_categories || cJSON_AddTrueToObject(made, "publish_categories")) &&
                   put_names(made, "category_columns", &d->category_columns) &&
                   (!d->iterations || cJSON_AddStringToObject(
                                          made, "iterations",
                                          iteration_choices[d->iterations - TD_ITERATIONS_ALL])) &&
                   (!d->has_input_range ||
                    put(made, "input_range", cJSON_CreateDoubleArray(d->input_range, 2))),
               TD_ENOMEM, "out of memory");
    *entry = TD_TAKE(made);
    return TD_OK;
}

/* `beside` is absolute. */
static char *relative_to(char *path, const char *beside) {
    size_t length = (size_t)(strrchr(beside, '/') + 1 - beside);
    bool below = path && !strncmp(path, beside, length) && path[length] && path[length] != '/';
    return below ? path + length : path;
}

td_status td_description_write(const td_description *description, const char *path) {
    TD_AUTO(td_drop) char *beside = NULL;
    TD_AUTO(td_json_drop) cJSON *entry = NULL;
    TD_TRY(make_absolute(path, &beside));
    td_description movable = *description;
    movable.file = relative_to(movable.file, beside);
    movable.tokenizer = relative_to(movable.tokenizer, beside);
    movable.labels_file = relative_to(movable.labels_file, beside);
    TD_TRY(td_description_to_json(&movable, &entry));
    return td_json_write(path, entry);
}

bool td_description_is_uniform(const td_description *description) {
    return description->format_keys & ~(unsigned)TD_FORMAT_KEY_ROUNDING;
}

td_status td_description_set_formats(td_description *description, const td_formats *fitted) {
    forget_bits(description);
    td_formats_clear(&description->fitted);
    return fitted ? td_formats_copy(fitted, &description->fitted) : TD_OK;
}

void td_description_free(td_description *description) {
    if (!description)
        return;
    free(description->name);
    free(description->file);
    free(description->tokenizer);
    free(description->labels_file);
    cJSON_Delete(description->shape);
    td_formats_clear(&description->fitted);
    td_names_clear(&description->labels);
    td_names_clear(&description->columns);
    td_names_clear(&description->category_columns);
    free(description);
}
