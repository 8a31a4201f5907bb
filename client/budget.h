/* The memory_mb that a transformer needs, which the default may not give. */
#ifndef TD_CLIENT_BUDGET_H
#define TD_CLIENT_BUDGET_H

#include "client/options.h"
#include "models/model.h"

/* Gives --memory-mb if there is one. Else it gives enough for a run of this many samples at the
 * model's first length, on any link and device, or 0 if the default will do. */
TD_RESULT td_budget_for(const td_model *model, uint32_t batch, const td_options *options,
                        uint32_t *memory_mb);

/* For daemons that last one command, without loading the model. It takes only what it needs. */
uint32_t td_budget_for_decoder(const td_options *options);

#endif
