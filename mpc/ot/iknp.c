#include "mpc/ot/iknp.h"

#include "base/random.h"
#include "mpc/ot/base_ot.h"
#include "mpc/transpose.h"

/* From 128 columns of `words` words to a block for each row. */
static void transpose(const uint64_t *columns, size_t words, td_block *rows) {
    uint64_t square[64];
    for (size_t word = 0; word < words; word++) {
        for (size_t side = 0; side < 2; side++) {
            for (size_t i = 0; i < 64; i++)
                square[i] = columns[(64 * side + i) * words + word];
            for (size_t half = 32; half; half /= 2)
                TD_TRANSPOSE_STEP(square, 64, half)
            for (size_t i = 0; i < 64; i++)
                rows[64 * word + i][side] = square[i];
        }
    }
    td_wipe(square, sizeof square);
}

/* Writes the masked choices for the peer, and spoils `columns`. */
static td_status receive(const td_base_ots *base, size_t words, uint64_t *columns, uint64_t *masked,
                         td_block *received) {
    TD_AUTO(td_secret_drop) uint64_t *choices = NULL;
    TD_ALLOC_SECRET(choices, words);
    TD_TRY(td_random_bytes(choices, 8 * words));
    for (size_t i = 0; i < TD_BASE_OTS; i++) {
        td_random_stream(&base->pairs[i][0], 0, 0, columns + i * words, 8 * words);
        td_random_stream(&base->pairs[i][1], 0, 0, masked + i * words, 8 * words);
        for (size_t w = 0; w < words; w++)
            masked[i * words + w] ^= columns[i * words + w] ^ choices[w];
    }
    for (size_t w = 0; w < words; w++)
        columns[w] = choices[w];
    transpose(columns, words, received);
    return TD_OK;
}

/* Column 0 is dropped: it is zero for the sender, and the choices for the receiver. */
static void send(const td_base_ots *base, td_block delta, size_t words, const uint64_t *masked,
                 uint64_t *columns, td_block *sent) {
    for (size_t w = 0; w < words; w++)
        columns[w] = 0;
    for (size_t i = 1; i < TD_BASE_OTS; i++) {
        uint64_t select = 0 - (delta[i / 64] >> i % 64 & 1);
        td_random_stream(&base->chosen[i], 0, 0, columns + i * words, 8 * words);
        for (size_t w = 0; w < words; w++)
            columns[i * words + w] ^= masked[i * words + w] & select;
    }
    transpose(columns, words, sent);
}

td_status td_iknp_run(td_channel *channel, size_t count, td_block *delta, td_block *sent,
                      td_block *received) {
    size_t words = count / 64, matrix = TD_BASE_OTS * words;
    TD_AUTO(td_secret_drop) td_base_ots *base = NULL;
    TD_AUTO(td_secret_drop) uint64_t *columns = NULL;
    TD_ALLOC_SECRET(base, 1);
    TD_ALLOC_SECRET(columns, 3 * matrix);
    uint64_t *masked = columns + matrix, *peer_masked = masked + matrix;

    TD_TRY(td_random_bytes(delta, sizeof *delta));
    (*delta)[0] |= 1;
    TD_TRY(td_base_ots_run(channel, *delta, base));
    TD_TRY(receive(base, words, columns, masked, received));
    TD_TRY(td_channel_exchange(channel, masked, 8 * matrix, peer_masked, 8 * matrix));
    send(base, *delta, words, peer_masked, columns, sent);
    return TD_OK;
}
