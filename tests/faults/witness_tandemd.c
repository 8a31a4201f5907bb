/* tandemd, but it tells where all its randomness comes from and goes: a line for each event, in the
 * file that $TANDEM_LEDGER names. The linker puts these functions in front of the real ones. A line
 * is the event, the thread, up to three numbers, and up to two strings of bytes in hexadecimal.
 * tests/system/test_secrets.py reads them. */
#include <fcntl.h>
#include <inttypes.h>
#include <openssl/bn.h>
#include <openssl/sha.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/random.h>
#include <unistd.h>

#include "engine/generation/protocol.h"
#include "he/bfv/bfv.h"
#include "he/cheetah/cpu.h"
#include "mpc/ot/ferret.h"
#include "mpc/ot/iknp.h"
#include "mpc/reshare.h"

#define WRAP(name) __typeof__(name) __real_##name, __wrap_##name

typedef struct {
    const void *bytes;
    size_t len_bytes;
} span;

#define BYTES_OF(pointer) ((span){pointer, sizeof *(pointer)})

typedef struct {
    uint64_t numbers[3];
    span spans[2];
} facts;

static int ledger;

__attribute__((constructor)) static void open_ledger(void) {
    const char *path = getenv("TANDEM_LEDGER");
    if (!path || (ledger = open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600)) < 0)
        abort();
}

/* In one write, so that threads' lines do not mix. */
static void note(const char *event, facts f) {
    char *line;
    size_t len_bytes;
    FILE *text = open_memstream(&line, &len_bytes);
    if (!text)
        abort();
    fprintf(text, "%s %d %" PRIu64 " %" PRIu64 " %" PRIu64, event, gettid(), f.numbers[0],
            f.numbers[1], f.numbers[2]);
    for (const span *s = f.spans; s < f.spans + TD_COUNT(f.spans); s++) {
        fputc(' ', text);
        for (size_t i = 0; i < s->len_bytes; i++)
            fprintf(text, "%02x", ((const uint8_t *)s->bytes)[i]);
    }
    fputc('\n', text);
    if (fclose(text) || write(ledger, line, len_bytes) != (ssize_t)len_bytes)
        abort();
    free(line);
}

/* ---- Where seeds come from, and what is read of them ---- */

WRAP(getrandom);
ssize_t __wrap_getrandom(void *out, size_t len_bytes, unsigned flags) {
    ssize_t got = __real_getrandom(out, len_bytes, flags);
    note("draw", (facts){.spans = {{out, got > 0 ? (size_t)got : 0}}});
    return got;
}

WRAP(SHA256);
unsigned char *__wrap_SHA256(const unsigned char *in, size_t len_bytes, unsigned char *out) {
    unsigned char *digest = __real_SHA256(in, len_bytes, out);
    note("hash", (facts){.spans = {{digest, SHA256_DIGEST_LENGTH}, {in, len_bytes}}});
    return digest;
}

WRAP(td_seed_derive);
td_seed __wrap_td_seed_derive(const td_seed *seed, uint64_t stream) {
    td_seed derived = __real_td_seed_derive(seed, stream);
    note("derive", (facts){{stream, 0, sizeof derived}, {BYTES_OF(seed), BYTES_OF(&derived)}});
    return derived;
}

WRAP(td_random_stream);
void __wrap_td_random_stream(const td_seed *seed, uint64_t stream, uint64_t offset_bytes, void *out,
                             size_t len_bytes) {
    __real_td_random_stream(seed, stream, offset_bytes, out, len_bytes);
    span seeds = {out, stream == td_stream(TD_STREAM_PUBLIC, 0) ? len_bytes : 0};
    note("read", (facts){{stream, offset_bytes, len_bytes}, {BYTES_OF(seed), seeds}});
}

/* ---- What some of them are for ---- */

WRAP(td_cpu_secret_new);
td_status __wrap_td_cpu_secret_new(td_backend *b, const td_he_params *params, const td_seed *seed,
                                   td_he_secret **secret) {
    note("key", (facts){{params->c.set}, {BYTES_OF(seed)}});
    return __real_td_cpu_secret_new(b, params, seed, secret);
}

WRAP(td_bfv_secret_new);
td_status __wrap_td_bfv_secret_new(td_bfv *e, const td_seed *seed, td_bfv_secret **secret) {
    note("levelled-key", (facts){.spans = {BYTES_OF(seed)}});
    return __real_td_bfv_secret_new(e, seed, secret);
}

WRAP(td_bfv_flood);
td_status __wrap_td_bfv_flood(td_bfv_cts cts, const td_bfv_keys *keys, uint32_t plain,
                              const td_seed *seed) {
    note("levelled-flood", (facts){{plain, cts.limbs}, {BYTES_OF(seed)}});
    return __real_td_bfv_flood(cts, keys, plain, seed);
}

WRAP(td_reshare);
td_status __wrap_td_reshare(td_party *me, uint32_t ring_bits, const td_mask *mask, size_t first,
                            uint64_t *share, size_t count) {
    if (me->role == TD_DATA_OWNER)
        note("mask", (facts){{0, first, count}, {BYTES_OF(&mask->seed)}});
    return __real_td_reshare(me, ring_bits, mask, first, share, count);
}

WRAP(td_mask_expand);
void __wrap_td_mask_expand(const td_mask *mask, size_t first, uint64_t *r, size_t count) {
    note("mask", (facts){{1, first, count}, {BYTES_OF(&mask->seed)}});
    __real_td_mask_expand(mask, first, r, count);
}

/* Preparation reads them too, but only evaluation puts values under them. */
WRAP(td_slot_mask);
void __wrap_td_slot_mask(const td_conversation *c, uint32_t slot, uint32_t product,
                         uint32_t operand, size_t first, size_t count, uint64_t *mask) {
    char thread[16] = "";
    __real_td_slot_mask(c, slot, product, operand, first, count, mask);
    prctl(PR_GET_NAME, thread);
    if (strstr(thread, "evaluate"))
        note("row-mask",
             (facts){{slot}, {BYTES_OF(&c->seeds[slot]), {mask, count * sizeof *mask}}});
}

/* ---- Oblivious transfer ---- */

WRAP(BN_priv_rand_range);
int __wrap_BN_priv_rand_range(BIGNUM *number, const BIGNUM *range) {
    uint8_t scalar[32];
    int drawn = __real_BN_priv_rand_range(number, range) && BN_bn2lebinpad(number, scalar, 32) > 0;
    note("scalar", (facts){.spans = {BYTES_OF(&scalar)}});
    return drawn;
}

WRAP(td_aes_init);
td_status __wrap_td_aes_init(td_aes *aes, td_block key) {
    note("aes-key", (facts){.spans = {BYTES_OF(&key)}});
    return __real_td_aes_init(aes, key);
}

WRAP(td_iknp_run);
td_status __wrap_td_iknp_run(td_channel *channel, size_t count, td_block *delta, td_block *sent,
                             td_block *received) {
    TD_TRY(__real_td_iknp_run(channel, count, delta, sent, received));
    TD_AUTO(td_drop) uint8_t *choices = NULL;
    TD_ALLOC(choices, count / 8);
    for (size_t i = 0; i < count; i++)
        choices[i / 8] |= (uint8_t)((received[i][0] & 1) << i % 8);
    note("extension", (facts){.spans = {BYTES_OF(delta), {choices, count / 8}}});
    return TD_OK;
}

/* The first pads of a run; and then the sender's other ones, or all the receiver's choices. */
WRAP(td_ferret_take);
void __wrap_td_ferret_take(td_ferret *ferret, td_quad **message, uint64_t *first,
                           uint64_t *second) {
    __real_td_ferret_take(ferret, message, first, second);
    uint8_t choices[TD_OT_RUN / 8] = {0};
    uint64_t any = 0;
    for (size_t i = 0; i < TD_OT_RUN; i++) {
        choices[i / 8] |= (uint8_t)((second[i] & 1) << i % 8);
        any |= second[i];
    }
    bool sends = any > 1;
    note(sends ? "send" : "receive",
         (facts){.spans = {{first, sizeof choices},
                           {sends ? (const void *)second : choices, sizeof choices}}});
}
