/* A unit of its own, so that tests/tools/mark_secrets.c can link smaller sets in its place. */
#include "mpc/ot/ferret.h"

const td_lpn_set td_lpn_sets[TD_LPN_SETS] = {{2400, 16, 9}, {2800, 17, 10}};
