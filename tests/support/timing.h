/* For benchmarks. */
#ifndef TD_TESTS_TIMING_H
#define TD_TESTS_TIMING_H

/* For qsort, on doubles or on rows that start with one. */
static inline __attribute__((unused)) int compare_doubles(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

#endif
