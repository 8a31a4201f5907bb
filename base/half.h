/* IEEE 754 half precision. */
#ifndef TD_BASE_HALF_H
#define TD_BASE_HALF_H

#include <stdint.h>

double td_half_value(uint16_t half);

/* Rounds to nearest, ties to even. */
uint16_t td_half_nearest(double real);

#endif
