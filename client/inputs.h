/* The INPUT arguments of a command, as one batch that remembers where each sample came from. */
#ifndef TD_CLIENT_INPUTS_H
#define TD_CLIENT_INPUTS_H

#include "client/array.h"
#include "models/metadata.h"

typedef struct {
    const char *path;
    size_t first, samples;
} td_input_file;

typedef struct {
    td_input_file *files;
    size_t file_count, samples;
    td_array batch;
    bool has_pictures;
} td_inputs;

/* Tells .npy, PNG and JPEG apart by content. A .npy holds a batch, or one sample without the batch
 * axis. Errors name the file. The paths must outlive the inputs. */
TD_RESULT td_inputs_read(const char *const *paths, size_t count, const td_dims *sample,
                         const td_preprocess *preprocess, td_inputs *inputs);
void td_inputs_clear(td_inputs *inputs);

/* For a failure of a job that began at sample `first`: if its message says "sample N", names the
 * file and counts the sample within it. Returns `status`. */
TD_RESULT td_inputs_locate_error(const td_inputs *inputs, size_t first, td_status status);

#endif
