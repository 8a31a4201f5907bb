/* Finds a number format for a network. It leaves alone the keys that the description sets. */
#ifndef TD_MODELS_FIT_SEARCH_H
#define TD_MODELS_FIT_SEARCH_H

#include "models/fit/drift.h"

typedef struct {
    td_model *model; /* its graph has the format */
    td_drift drift;  /* of that model, after td_fit_samples */
} td_fit;

/* Loads the model in the description's format or, if a weight or constant does not fit that, in the
 * nearest that holds them. Clear the fit even after a failure. */
TD_RESULT td_fit_init(td_fit *fit, const td_description *description);
void td_fit_clear(td_fit *fit);

/* For a description with keep_unrounded and no ring of its own. Keeps the format if the drift is
 * slight. Else it adds what bits are lacking, taking them from where they matter least once the
 * ring has 64. If that is not enough for the range, the failure is TD_ERANGE; an error that remains
 * is in fit->drift. */
TD_RESULT td_fit_samples(td_fit *fit, const td_description *description, const td_samples *samples);

/* Ignores the rounding. */
bool td_format_same_bits(const td_format *a, const td_format *b);

#endif
