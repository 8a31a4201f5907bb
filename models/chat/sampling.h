/* Choosing a token from logits that the data owner may see. */
#ifndef TD_MODELS_CHAT_SAMPLING_H
#define TD_MODELS_CHAT_SAMPLING_H

#include <stdint.h>

typedef struct {
    double logprob;
    uint32_t token;
} td_candidate;

/* Fills `candidates` in the order of the tokens, from a decoder's integer logits. */
void td_candidates_fill(const uint64_t *logits, uint32_t count, td_candidate *candidates);

/* The likeliest first, and among equals the lowest token. */
void td_candidates_sort(td_candidate *candidates, uint32_t count);

/* The index of one, for a `uniform` number in [0, 1). A top_p under 1 needs them sorted, and keeps
 * the fewest that have that share of the probability at this temperature. */
uint32_t td_candidates_draw(const td_candidate *candidates, uint32_t count, double temperature,
                            double top_p, double uniform);

#endif
