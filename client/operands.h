/* MODEL and INPUT... in one process, as `run` and `check` hold them. */
#ifndef TD_CLIENT_OPERANDS_H
#define TD_CLIENT_OPERANDS_H

#include "client/formats/inputs.h"
#include "models/fit/search.h"

typedef struct {
    td_description *description;
    td_fit fit; /* its model may be in another format than the description's; see td_fit_init */
    td_inputs inputs;
    td_samples samples; /* the inputs, of which there may be none */
    bool took_range;    /* the description's input_range comes from them */
} td_operands;

/* Reads the command's operands. With `any_format`, a fit may change keys that the description sets.
 * Clear them even after a failure. */
TD_RESULT td_operands_init(td_operands *operands, const td_options *options, bool any_format);
void td_operands_clear(td_operands *operands);

/* Whether it is a model whose "format" can be fitted to its inputs. */
bool td_operands_has_format(const td_operands *operands);

/* Whether it has one that its description leaves open. */
bool td_operands_can_fit(const td_operands *operands);

/* Has fit.model loaded, and with its scores in the open if it is label-only. The label is computed
 * from rounded scores even in floating point, and so would hide their error. */
TD_RESULT td_operands_open_scores(td_operands *operands);
/* Undoes that, and keeps the format that was reached. */
TD_RESULT td_operands_close_scores(td_operands *operands);

/* td_fit_samples, on open scores, with progress on a terminal and errors that name the user's file.
 */
TD_RESULT td_operands_fit(td_operands *operands);

/* Writes the value of the key "format", and returns `text`. */
#define TD_FORMAT_TEXT_BYTES 112
const char *td_format_text(const td_format *format, char text[TD_FORMAT_TEXT_BYTES]);

#endif
