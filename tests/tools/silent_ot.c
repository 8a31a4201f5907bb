/* silent_ot SET ISA RUNS STRIDE: runs silent OT from the model owner to the data owner, on a pair
 * and two that are forked from it, and writes all that tests/mpc/test_ot_known_answers.py needs to
 * repeat it into the current folder: delta, sent, received   what IKNP gave the sender and the
 * receiver flight-N                what the sender wrote in each flight of setting up messages-P
 * what it wrote for RUNS runs of pair P sender-P, receiver-P    each side's two arrays for every
 * STRIDE-th of those runs */
#include <stdio.h>
#include <string.h>

#include "base/file.h"
#include "mpc/ot/ferret.h"
#include "mpc/ot/iknp.h"
#include "tests/support/pair.h"

enum { PAIRS = 3 };

static unsigned long set, runs, stride;

typedef struct {
    td_channel channel, *inner;
    bool sends;
} recorder;

static td_status save(const char *stem, uint64_t number, const void *bytes, size_t len_bytes) {
    char name[64];
    snprintf(name, sizeof name, "%s-%u", stem, (unsigned)number);
    return td_file_write(name, bytes, len_bytes, 0600);
}

static td_status record(td_channel *channel, const void *out, size_t out_bytes, void *in,
                        size_t in_bytes) {
    recorder *r = (recorder *)channel;
    if (r->sends)
        TD_TRY(save("flight", channel->flights - 1, out, out_bytes));
    return td_channel_exchange(r->inner, out, out_bytes, in, in_bytes);
}

__typeof__(td_iknp_run) __real_td_iknp_run, __wrap_td_iknp_run;

td_status __wrap_td_iknp_run(td_channel *channel, size_t count, td_block *delta, td_block *sent,
                             td_block *received) {
    TD_TRY(__real_td_iknp_run(channel, count, delta, sent, received));
    if (!((recorder *)channel)->sends)
        return td_file_write("received", received, count * sizeof *received, 0600);
    TD_TRY(td_file_write("delta", delta, sizeof *delta, 0600));
    return td_file_write("sent", sent, count * sizeof *sent, 0600);
}

static td_status take_runs(td_party *me, const td_ot_pair *pair, unsigned number) {
    bool sends = me->role == TD_MODEL_OWNER;
    td_ferret *ferret = sends ? pair->sender : pair->receiver;
    size_t quads = td_ferret_message_quads(ferret, runs), kept = td_ceil_div(runs, stride);
    TD_AUTO(td_secret_drop) td_quad *messages = NULL;
    TD_AUTO(td_drop) uint64_t(*pads)[2][TD_OT_RUN] = NULL;
    TD_ALLOC_SECRET(messages, quads);
    TD_ALLOC(pads, kept + 1);
    if (!sends)
        TD_TRY(td_channel_receive(me->channel, messages, quads * sizeof *messages));
    td_quad *next = messages;
    for (size_t run = 0; run < runs; run++) {
        size_t to = run % stride ? kept : run / stride;
        td_ferret_take(ferret, &next, pads[to][0], pads[to][1]);
    }
    if (sends) {
        TD_TRY(td_channel_send(me->channel, messages, quads * sizeof *messages));
        TD_TRY(save("messages", number, messages, quads * sizeof *messages));
    }
    return save(sends ? "sender" : "receiver", number, pads, kept * sizeof *pads);
}

static td_status party(td_party *me, void *context) {
    (void)context;
    recorder r = {{.transfer = record}, me->channel, me->role == TD_MODEL_OWNER};
    td_ot_pair pairs[PAIRS] = {0};
    td_status status = td_ot_pair_init(pairs, &r.channel, (unsigned)set);
    if (!status.code)
        status = td_ot_pair_fork(pairs, &r.channel, pairs + 1, PAIRS - 1);
    for (unsigned i = 0; i < PAIRS; i++) {
        if (!status.code)
            status = take_runs(me, &pairs[i], i);
        td_ot_pair_clear(&pairs[i]);
    }
    return status;
}

int main(int argc, char **argv) {
    if (argc != 5 || (set = strtoul(argv[1], NULL, 10)) >= TD_LPN_SETS ||
        !(runs = strtoul(argv[3], NULL, 10)) || !(stride = strtoul(argv[4], NULL, 10))) {
        fputs("usage: silent_ot SET ISA RUNS STRIDE\n", stderr);
        return 2;
    }
    td_isa isa = TD_ISA_PORTABLE;
    while (isa < td_isa_supported() && strcmp(argv[2], td_isa_name(isa)) != 0)
        isa++;
    td_isa_limit(isa); /* the best there is, unless another is named */
    test_pair_report report;
    test_pair_run(party, NULL, false, &report);
    if (!test_pair_status(&report).code)
        return 0;
    fprintf(stderr, "%s\n", td_error_text());
    return 1;
}
