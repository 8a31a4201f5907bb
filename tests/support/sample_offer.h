/* A small offer, made by hand, with a node of every kind. */
#ifndef TD_TESTS_SAMPLE_OFFER_H
#define TD_TESTS_SAMPLE_OFFER_H

#include "models/graph/offer.h"

/* The nodes in order. The input is [2][4][4]. */
enum {
    SAMPLE_INPUT,
    SAMPLE_LINEAR,
    SAMPLE_ADD,
    SAMPLE_TRUNCATE,
    SAMPLE_MOVE,
    SAMPLE_MAX,
    SAMPLE_POOL,
    SAMPLE_CONCAT,
    SAMPLE_NODES
};

/* For td_offer_free. Aborts if memory runs out. */
td_offer *sample_offer_new(void);

#endif
