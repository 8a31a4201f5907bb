/* Both parties in one process: a thread each, over links in memory. */
#ifndef TD_TESTS_PAIR_H
#define TD_TESTS_PAIR_H

#include <stdbool.h>

#include "mpc/party.h"

typedef td_status test_party_fn(td_party *me, void *context);

/* Indexed by role. */
typedef struct {
    td_error error[2];
    uint64_t sent_bytes[2], flights[2];
    uint8_t *transcript[2]; /* all that a party sent, if asked for; the caller frees it */
} test_pair_report;

/* Either party's return closes the link, so that the other cannot wait for ever. */
void test_pair_run(test_party_fn *party, void *context, bool record, test_pair_report *report);

/* The first party's failure, if there is one. */
TD_RESULT test_pair_status(const test_pair_report *report);

#endif
