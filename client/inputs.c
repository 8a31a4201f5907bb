#include "client/inputs.h"

#include <ctype.h>
#include <string.h>

#include "base/file.h"
#include "client/npy.h"
#include "client/preprocess.h"

#define MAX_FILE_BYTES ((size_t)4 << 30)

typedef struct {
    td_array *items;
    size_t count;
} array_list;

static void array_list_clear(array_list *list) {
    for (size_t i = 0; i < list->count; i++)
        td_array_clear(&list->items[i]);
    free(list->items);
}

static td_status read_npy(const uint8_t *bytes, size_t len_bytes, const td_dims *sample,
                          td_array *batch) {
    TD_TRY(td_npy_parse(bytes, len_bytes, batch));
    if (td_dims_equal(&batch->shape, sample))
        batch->shape = td_dims_batched(sample, 1);
    td_dims wanted = td_dims_batched(sample, batch->shape.dims[0]);
    char got_text[TD_DIMS_TEXT_BYTES], sample_text[TD_DIMS_TEXT_BYTES];
    TD_REQUIRE(td_dims_equal(&batch->shape, &wanted), TD_EINVAL,
               "the array has shape %s, but the model takes samples of shape %s: save one, or "
               "several stacked along a first axis",
               td_dims_text(&batch->shape, got_text), td_dims_text(sample, sample_text));
    TD_REQUIRE(wanted.dims[0], TD_EINVAL, "the array holds no samples");
    return TD_OK;
}

static td_status read_picture(const uint8_t *bytes, size_t len_bytes, const td_dims *sample,
                              const td_preprocess *preprocess, td_array *batch) {
    TD_AUTO(td_picture_clear) td_picture picture = {0};
    td_dims one = td_dims_batched(sample, 1);
    TD_TRY(td_picture_decode(bytes, len_bytes, &picture));
    TD_TRY(td_array_init(batch, &one));
    return td_picture_to_sample(&picture, preprocess, sample, batch->values);
}

static td_status read_file(const char *path, const td_dims *sample, const td_preprocess *preprocess,
                           td_array *batch, bool *has_pictures) {
    TD_AUTO(td_secret_drop) uint8_t *bytes = NULL;
    size_t len_bytes;
    TD_TRY(td_file_read(path, MAX_FILE_BYTES, &bytes, &len_bytes));
    if (td_npy_recognise(bytes, len_bytes)) {
        TD_TRY_IN(read_npy(bytes, len_bytes, sample, batch), "%s", path);
        return TD_OK;
    }
    TD_REQUIRE(td_picture_recognise(bytes, len_bytes), TD_EUNSUPPORTED,
               "%s is %s; an input is a .npy file, a PNG or a JPEG", path,
               len_bytes ? "of an unknown kind" : "empty");
    TD_TRY_IN(read_picture(bytes, len_bytes, sample, preprocess, batch), "%s", path);
    *has_pictures = true;
    return TD_OK;
}

td_status td_inputs_read(const char *const *paths, size_t count, const td_dims *sample,
                         const td_preprocess *preprocess, td_inputs *inputs) {
    TD_AUTO(td_inputs_clear) td_inputs made = {.file_count = count};
    TD_AUTO(array_list_clear) array_list parts = {0};
    TD_ALLOC(made.files, count);
    TD_ALLOC(parts.items, count);
    parts.count = count;
    for (size_t i = 0; i < count; i++) {
        TD_TRY(read_file(paths[i], sample, preprocess, &parts.items[i], &made.has_pictures));
        made.files[i] = (td_input_file){paths[i], made.samples, parts.items[i].shape.dims[0]};
        made.samples += made.files[i].samples;
    }

    td_dims shape = td_dims_batched(sample, made.samples);
    TD_TRY(td_array_init(&made.batch, &shape));
    for (size_t i = 0; i < count; i++)
        memcpy(made.batch.values + made.files[i].first * td_dims_count(sample),
               parts.items[i].values, td_dims_count(&parts.items[i].shape) * sizeof(double));
    *inputs = made;
    made = (td_inputs){0};
    return TD_OK;
}

void td_inputs_clear(td_inputs *inputs) {
    free(inputs->files);
    td_array_clear(&inputs->batch);
    *inputs = (td_inputs){0};
}

td_status td_inputs_locate_error(const td_inputs *inputs, size_t first, td_status status) {
    static const char word[] = "sample ";
    const char *text = td_error_text(), *number = text;
    if (!status.code)
        return status;
    do {
        if (!(number = strstr(number, word)))
            return status;
        number += strlen(word);
    } while (!isdigit((unsigned char)*number));

    char *rest;
    size_t sample = first + strtoull(number, &rest, 10);
    for (size_t i = 0; i < inputs->file_count; i++) {
        const td_input_file *file = &inputs->files[i];
        if (sample >= file->first && sample - file->first < file->samples)
            return td_fail(status.code, "%s: %.*s%zu%s", file->path, (int)(number - text), text,
                           sample - file->first, rest);
    }
    return status;
}
