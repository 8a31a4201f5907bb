#include "mpc/guard.h"

#include <openssl/sha.h>
#include <string.h>

#include "base/bits.h"
#include "base/random.h"

enum { LANES = TD_BLOCK_VALUES / 64, TAG_WORDS = 2, KEY_WORDS = 4 };

static void digest_drop(EVP_MD_CTX **context) {
    EVP_MD_CTX_free(*context);
}

/* Hashes the flags of values [begin, end) of one block. */
static bool absorb_part(EVP_MD_CTX *context, const td_plane *flags, size_t planes, size_t begin,
                        size_t end) {
    td_plane mask, kept[64];
    for (size_t lane = 0; lane < LANES; lane++)
        mask[lane] = td_low_mask((unsigned)((end + LANES - 1 - lane) / LANES)) &
                     ~td_low_mask((unsigned)((begin + LANES - 1 - lane) / LANES));
    for (size_t i = 0; i < planes; i++)
        kept[i] = flags[i] & mask;
    bool hashed = EVP_DigestUpdate(context, kept, planes * sizeof *kept);
    td_wipe(kept, planes * sizeof *kept);
    return hashed;
}

static bool absorb_range(EVP_MD_CTX *context, const td_plane *flags, size_t planes, size_t begin,
                         size_t end) {
    size_t first = begin / TD_BLOCK_VALUES, last = (end - 1) / TD_BLOCK_VALUES;
    size_t skipped = begin - first * TD_BLOCK_VALUES, tail = end - last * TD_BLOCK_VALUES;
    if (first == last)
        return absorb_part(context, flags + first * planes, planes, skipped, tail);
    return absorb_part(context, flags + first * planes, planes, skipped, TD_BLOCK_VALUES) &&
           EVP_DigestUpdate(context, flags + (first + 1) * planes,
                            (last - first - 1) * planes * sizeof *flags) &&
           absorb_part(context, flags + last * planes, planes, 0, tail);
}

static bool absorb(EVP_MD_CTX *context, _Atomic uint64_t *digest, const td_plane *flags,
                   uint32_t guard_bits, const uint64_t name[2], size_t begin, size_t end) {
    uint64_t hash[SHA256_DIGEST_LENGTH / 8] = {0};
    bool hashed = EVP_DigestInit_ex(context, NULL, NULL) &&
                  EVP_DigestUpdate(context, name, 2 * sizeof *name) &&
                  absorb_range(context, flags, guard_bits, begin, end) &&
                  EVP_DigestFinal_ex(context, (uint8_t *)hash, NULL);
    *digest ^= hash[0];
    return hashed;
}

td_status td_guard_absorb(_Atomic uint64_t *digests, const td_plane *flags, uint32_t guard_bits,
                          uint32_t node, size_t first, size_t count, size_t sample_count) {
    TD_AUTO(digest_drop) EVP_MD_CTX *context = EVP_MD_CTX_new();
    bool hashed = context && EVP_DigestInit_ex(context, EVP_sha256(), NULL);
    for (size_t at = first, end; hashed && at < first + count; at = end) {
        size_t sample = at / sample_count;
        end = TD_MIN((sample + 1) * sample_count, first + count);
        hashed = absorb(context, &digests[sample], flags, guard_bits, (uint64_t[]){node, at},
                        at - first, end - first);
    }
    TD_REQUIRE(hashed, TD_EINTERNAL, "OpenSSL cannot hash");
    return TD_OK;
}

td_status td_guard_absorb_named(_Atomic uint64_t *digest, const td_plane *flags,
                                uint32_t guard_bits, const uint64_t name[2], size_t begin,
                                size_t end) {
    TD_AUTO(digest_drop) EVP_MD_CTX *context = EVP_MD_CTX_new();
    TD_REQUIRE(context && EVP_DigestInit_ex(context, EVP_sha256(), NULL) &&
                   absorb(context, digest, flags, guard_bits, name, begin, end),
               TD_EINTERNAL, "OpenSSL cannot hash");
    return TD_OK;
}

/* A sample's 64 OTs for one word of its key are one lane of a block. */
static const td_plane *block_of(const td_plane *planes, size_t pitch, size_t sample, size_t word) {
    return planes + (sample / LANES * 2 + word) * pitch;
}

/* The XOR of the 64 pads: the second of a pair where `sides` has its bit set. */
static uint64_t key_word(const td_plane *pads, size_t lane, bool pairs, uint64_t sides) {
    uint64_t word = 0;
    for (size_t bit = 0; bit < 64; bit++) {
        uint64_t picked = pads[bit][lane];
        if (pairs)
            picked ^= (picked ^ pads[64 + bit][lane]) & sides;
        word |= (uint64_t)__builtin_parityll(picked) << bit;
    }
    return word;
}

/* XORs the key's stream onto a sample's message. `stream` is scratch of the same size. The key is
 * two secret words and the sample's two offsets: without that salt, one guess would be tested
 * against all outputs that were ever withheld. */
static td_status cipher(uint64_t key[KEY_WORDS], const uint64_t *offsets, uint64_t *message,
                        uint64_t *stream, size_t words) {
    TD_AUTO(td_seed_wipe) td_seed seed = {{0}};
    memcpy(key + 2, offsets, 2 * sizeof *key);
    TD_REQUIRE(SHA256((const uint8_t *)key, KEY_WORDS * sizeof *key, (uint8_t *)&seed),
               TD_EINTERNAL, "OpenSSL cannot hash");
    td_wipe(key, KEY_WORDS * sizeof *key);
    td_random_stream(&seed, 0, 0, stream, 8 * words);
    for (size_t i = 0; i < words; i++)
        message[i] ^= stream[i];
    return TD_OK;
}

typedef struct {
    uint32_t ring_bits;
    td_supply supply;
    const td_plane *material;
    const _Atomic uint64_t *digests;
    size_t samples, count, words; /* words: of one sample's message */
    uint64_t *offsets, *messages, *stream;
} opening;

static td_status seal(td_channel *channel, const opening *o, const uint64_t *values) {
    TD_TRY(td_channel_receive(channel, o->offsets, 16 * o->samples));
    for (size_t s = 0; s < o->samples; s++) {
        uint64_t key[KEY_WORDS], *message = o->messages + s * o->words;
        for (size_t w = 0; w < 2; w++)
            key[w] = key_word(block_of(o->material, td_sender_planes(&o->supply), s, w), s % LANES,
                              true, o->digests[s] ^ o->offsets[2 * s + w]);
        memset(message, 0, TAG_WORDS * sizeof *message);
        td_pack64(message + TAG_WORDS, values + s * o->count, o->count, o->ring_bits);
        TD_TRY(cipher(key, o->offsets + 2 * s, message, o->stream, o->words));
    }
    return td_channel_send(channel, o->messages, 8 * o->samples * o->words);
}

static td_status unseal(td_channel *channel, const opening *o, uint64_t *values, bool *in_range) {
    const td_plane *received = o->material + o->supply.blocks * td_sender_planes(&o->supply);
    size_t pitch = td_receiver_planes(&o->supply);
    for (size_t i = 0; i < 2 * o->samples; i++)
        o->offsets[i] =
            o->digests[i / 2] ^ block_of(received, pitch, i / 2, i % 2)[64][i / 2 % LANES];
    TD_TRY(td_channel_send(channel, o->offsets, 16 * o->samples));
    TD_TRY(td_channel_receive(channel, o->messages, 8 * o->samples * o->words));
    for (size_t s = 0; s < o->samples; s++, values += o->count) {
        uint64_t key[KEY_WORDS], *message = o->messages + s * o->words;
        for (size_t w = 0; w < 2; w++)
            key[w] = key_word(block_of(received, pitch, s, w), s % LANES, false, 0);
        TD_TRY(cipher(key, o->offsets + 2 * s, message, o->stream, o->words));
        in_range[s] = !(message[0] | message[1]);
        uint64_t keep = 0 - (uint64_t)in_range[s];
        for (size_t i = 0; i < o->count; i++) {
            uint64_t sum = values[i] + td_packed_get(message + TAG_WORDS, i, o->ring_bits);
            values[i] = (uint64_t)td_signed(sum, o->ring_bits) & keep;
        }
    }
    return TD_OK;
}

td_status td_guard_reveal(td_party *me, uint32_t ring_bits, td_plane *material, size_t batch,
                          const _Atomic uint64_t *digests, size_t samples, size_t count,
                          uint64_t *values, bool *in_range) {
    opening o = {.ring_bits = ring_bits,
                 .supply = td_guard_supply(batch),
                 .material = material,
                 .digests = digests,
                 .samples = samples,
                 .count = count,
                 .words = TAG_WORDS + td_packed_bytes(count, ring_bits) / 8};
    size_t len_bytes = 8 * (2 * samples + (samples + 1) * o.words);
    TD_TRY(td_scratch_reserve(&me->scratch, len_bytes));
    o.offsets = (uint64_t *)me->scratch.bytes;
    o.stream = o.offsets + 2 * samples;
    o.messages = o.stream + o.words;
    td_status status = me->role == TD_MODEL_OWNER ? seal(me->channel, &o, values)
                                                  : unseal(me->channel, &o, values, in_range);
    td_wipe(me->scratch.bytes, len_bytes);
    td_wipe(material, td_supply_planes(&o.supply) * sizeof *material);
    return status;
}
