/* Fits a format to each of a network's tensors, from samples. */
#ifndef TD_MODELS_FIT_SEARCH_H
#define TD_MODELS_FIT_SEARCH_H

#include "models/fit/drift.h"

typedef struct {
    td_formats formats; /* with the file's digest */
    td_drift drift; /* in them, on all samples, of the scores even if only a label is revealed */
} td_fit;

/* Ranges get two bits of headroom, and steps are the coarsest that keep the error well below
 * TD_DRIFT_TOLERANCE. An error that no format cures is left in fit->drift. Of the description's own
 * "format" only the rounding counts. Clear the fit even after a failure. */
TD_RESULT td_fit_samples(const td_description *description, const td_samples *samples, td_fit *fit);
void td_fit_clear(td_fit *fit);

#endif
