/* Durations counted in fixed buckets. A zeroed histogram is empty. */
#ifndef TD_BASE_HISTOGRAM_H
#define TD_BASE_HISTOGRAM_H

#include "base/util.h"

/* Each bucket's upper bound in seconds, inclusive. One more bucket takes the rest. */
static const double td_histogram_bounds[] = {0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25,
                                             0.5,   1,      2.5,   5,    10,    30,   60,  300};

typedef struct {
    uint64_t counts[TD_COUNT(td_histogram_bounds) + 1];
    double sum_seconds;
} td_histogram;

TD_SHARED void td_histogram_add(td_histogram *histogram, double seconds) {
    size_t bucket = 0;
    while (bucket < TD_COUNT(td_histogram_bounds) && seconds > td_histogram_bounds[bucket])
        bucket++;
    histogram->counts[bucket]++;
    histogram->sum_seconds += seconds;
}

#endif
