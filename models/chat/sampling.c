#include "models/chat/sampling.h"

#include <math.h>
#include <stdlib.h>

#include "models/decoder/decoder.h"

static uint32_t likeliest(const td_candidate *candidates, uint32_t count) {
    uint32_t best = 0;
    for (uint32_t i = 1; i < count; i++)
        best = candidates[i].logprob > candidates[best].logprob ? i : best;
    return best;
}

void td_candidates_fill(const uint64_t *logits, uint32_t count, td_candidate *candidates) {
    for (uint32_t i = 0; i < count; i++)
        candidates[i] = (td_candidate){(double)(int64_t)logits[i] / (1 << TD_LOGIT_BITS), i};
    double largest = candidates[likeliest(candidates, count)].logprob, sum = 0;
    for (uint32_t i = 0; i < count; i++)
        sum += exp(candidates[i].logprob - largest);
    double offset = largest + log(sum);
    for (uint32_t i = 0; i < count; i++)
        candidates[i].logprob -= offset;
}

static bool goes_before(td_candidate a, td_candidate b) {
    return a.logprob != b.logprob ? a.logprob > b.logprob : a.token < b.token;
}

static void sift(td_candidate *heap, uint32_t at, uint32_t count) {
    const td_candidate moved = heap[at];
    for (uint32_t child; (child = 2 * at + 1) < count; at = child) {
        child += child + 1 < count && goes_before(heap[child], heap[child + 1]);
        if (!goes_before(moved, heap[child]))
            break;
        heap[at] = heap[child];
    }
    heap[at] = moved;
}

/* A heapsort, since qsort leaves a copy in memory that is not wiped. */
void td_candidates_sort(td_candidate *candidates, uint32_t count) {
    for (uint32_t at = count / 2; at--;)
        sift(candidates, at, count);
    while (count-- > 1) {
        td_candidate last = *candidates;
        *candidates = candidates[count];
        candidates[count] = last;
        sift(candidates, 0, count);
    }
}

uint32_t td_candidates_draw(const td_candidate *candidates, uint32_t count, double temperature,
                            double top_p, double uniform) {
    const uint32_t best = likeliest(candidates, count);
    if (temperature == 0)
        return best;
    double largest = candidates[best].logprob, all = 0, kept = 0;
    for (uint32_t i = 0; i < count; i++)
        all += exp((candidates[i].logprob - largest) / temperature);
    for (uint32_t i = 0; i < count && kept < top_p * all; i++)
        kept += exp((candidates[i].logprob - largest) / temperature);
    double sum = 0;
    for (uint32_t i = 0; i < count; i++)
        if ((sum += exp((candidates[i].logprob - largest) / temperature)) > uniform * kept)
            return i;
    return best;
}
