/* MODEL and INPUT... in one process, as `run`, `init` and `check` hold them. */
#ifndef TD_CLIENT_OPERANDS_H
#define TD_CLIENT_OPERANDS_H

#include "client/formats/inputs.h"
#include "models/fit/search.h"

typedef struct {
    td_description *description;
    td_model *model; /* as a daemon would load it */
    td_inputs inputs;
    td_samples samples;  /* the inputs, of which there may be none */
    td_drift drift;      /* on them, once it is measured or fitted */
    bool took_range;     /* the description's input_range comes from them */
    bool dropped_format; /* the description had one with which the model does not load */
} td_operands;

/* Reads the command's operands. A uniform format that cannot hold the weights is dropped if it
 * leaves the ring open, or with `any_format`. Clear them even after a failure. */
TD_RESULT td_operands_init(td_operands *operands, const td_options *options, bool any_format);
void td_operands_clear(td_operands *operands);

/* Whether it is a model whose "format" can be fitted to its inputs. */
bool td_operands_has_format(const td_operands *operands);

/* Whether its description says which scales to use. */
bool td_operands_states_format(const td_operands *operands);

/* Sets `drift` for the description's format, and gives the model that it is of. */
TD_RESULT td_operands_measure(td_operands *operands, td_model **measured);

/* Gives the description the formats of td_fit_samples, sets `drift`, and loads `model` again. */
TD_RESULT td_operands_fit(td_operands *operands);

/* What `run` and `init` do with inputs: they fit the formats unless the description has some. A
 * uniform one that leaves the ring open stays only if it suits the inputs. Sets *fitted if so. */
TD_RESULT td_operands_choose(td_operands *operands, bool *fitted);

/* Fails if `drift` is too large for a format to be stored. */
TD_RESULT td_operands_check_drift(const td_operands *operands);

#endif
