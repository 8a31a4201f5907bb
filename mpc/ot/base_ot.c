#include "mpc/ot/base_ot.h"

#include <openssl/ec.h>
#include <openssl/obj_mac.h>
#include <openssl/sha.h>
#include <string.h>

#include "base/memory.h"

enum { POINT_BYTES = 65 };

typedef struct {
    uint8_t bytes[POINT_BYTES];
} encoded;

typedef struct {
    EC_GROUP *group;
    BN_CTX *numbers;
    BIGNUM *own_scalar, *scalar;
    EC_POINT *peer, *minus_square, *point; /* minus_square: -own_scalar^2 G */
} curve;

#define CURVE_TRY(call) TD_REQUIRE(call, TD_EINTERNAL, "elliptic-curve arithmetic failed")

static void curve_clear(curve *c) {
    EC_POINT_clear_free(c->peer);
    EC_POINT_clear_free(c->minus_square);
    EC_POINT_clear_free(c->point);
    BN_clear_free(c->own_scalar);
    BN_clear_free(c->scalar);
    BN_CTX_free(c->numbers);
    EC_GROUP_free(c->group);
}

static td_status curve_init(curve *c) {
    CURVE_TRY(c->group = EC_GROUP_new_by_curve_name(NID_X9_62_prime256v1));
    c->numbers = BN_CTX_secure_new();
    c->own_scalar = BN_secure_new();
    c->scalar = BN_secure_new();
    c->peer = EC_POINT_new(c->group);
    c->minus_square = EC_POINT_new(c->group);
    c->point = EC_POINT_new(c->group);
    CURVE_TRY(c->numbers && c->own_scalar && c->scalar && c->peer && c->minus_square && c->point);
    return TD_OK;
}

/* Fails for the point at infinity, which only a peer that breaks the protocol can bring about. */
static td_status encode(curve *c, encoded *out) {
    TD_REQUIRE(EC_POINT_point2oct(c->group, c->point, POINT_CONVERSION_UNCOMPRESSED, out->bytes,
                                  POINT_BYTES, c->numbers) == POINT_BYTES,
               TD_EPEER, "the peer sent a degenerate point");
    return TD_OK;
}

static td_status decode(curve *c, const encoded *in) {
    TD_REQUIRE(EC_POINT_oct2point(c->group, c->peer, in->bytes, POINT_BYTES, c->numbers), TD_EPEER,
               "the peer sent a point that is not on the curve");
    return TD_OK;
}

/* point = scalar * G, for a fresh scalar. */
static td_status draw(curve *c, BIGNUM *scalar, encoded *out) {
    BN_set_flags(scalar, BN_FLG_CONSTTIME);
    CURVE_TRY(BN_priv_rand_range(scalar, EC_GROUP_get0_order(c->group)));
    CURVE_TRY(EC_POINT_mul(c->group, c->point, scalar, NULL, NULL, c->numbers));
    return encode(c, out);
}

/* The key is a hash of the transcript and the shared point. */
static td_status derive(curve *c, size_t index, const encoded *offer, const encoded *answer,
                        td_seed *key) {
    encoded transcript[4] = {{{(uint8_t)index}}, *offer, *answer};
    TD_TRY(encode(c, &transcript[3]));
    bool hashed = SHA256((const uint8_t *)transcript, sizeof transcript, (uint8_t *)key);
    td_wipe(transcript, sizeof transcript);
    CURVE_TRY(hashed);
    return TD_OK;
}

/* Answers the offer A with bG or bG + A; the key comes from bA. */
static td_status choose(curve *c, size_t index, uint64_t choice, const encoded *offer,
                        encoded *answer, td_seed *key) {
    encoded options[2];
    TD_TRY(draw(c, c->scalar, &options[0]));
    CURVE_TRY(EC_POINT_add(c->group, c->point, c->point, c->peer, c->numbers));
    TD_TRY(encode(c, &options[1]));
    for (size_t i = 0; i < POINT_BYTES; i++)
        answer->bytes[i] = options[0].bytes[i] ^
                           ((options[0].bytes[i] ^ options[1].bytes[i]) & (uint8_t)(0 - choice));
    td_wipe(options, sizeof options);
    CURVE_TRY(EC_POINT_mul(c->group, c->point, NULL, c->peer, c->scalar, c->numbers));
    return derive(c, index, offer, answer, key);
}

/* For the answer B the keys come from aB and a(B - A). */
static td_status open_pair(curve *c, size_t index, const encoded *offer, const encoded *answer,
                           td_seed pair[2]) {
    TD_TRY(decode(c, answer));
    CURVE_TRY(EC_POINT_mul(c->group, c->point, NULL, c->peer, c->own_scalar, c->numbers));
    TD_TRY(derive(c, index, offer, answer, &pair[0]));
    CURVE_TRY(EC_POINT_add(c->group, c->point, c->point, c->minus_square, c->numbers));
    return derive(c, index, offer, answer, &pair[1]);
}

td_status td_base_ots_run(td_channel *channel, td_block choices, td_base_ots *ots) {
    TD_AUTO(curve_clear) curve c = {0};
    TD_TRY(curve_init(&c));
    encoded offer, peer_offer, answers[TD_BASE_OTS], peer_answers[TD_BASE_OTS];
    TD_TRY(draw(&c, c.own_scalar, &offer));
    CURVE_TRY(EC_POINT_mul(c.group, c.minus_square, NULL, c.point, c.own_scalar, c.numbers));
    CURVE_TRY(EC_POINT_invert(c.group, c.minus_square, c.numbers));

    TD_TRY(td_channel_exchange(channel, &offer, sizeof offer, &peer_offer, sizeof peer_offer));
    TD_TRY(decode(&c, &peer_offer));
    for (size_t i = 0; i < TD_BASE_OTS; i++)
        TD_TRY(choose(&c, i, choices[i / 64] >> i % 64 & 1, &peer_offer, &answers[i],
                      &ots->chosen[i]));

    TD_TRY(
        td_channel_exchange(channel, answers, sizeof answers, peer_answers, sizeof peer_answers));
    for (size_t i = 0; i < TD_BASE_OTS; i++)
        TD_TRY(open_pair(&c, i, &offer, &peer_answers[i], ots->pairs[i]));
    return TD_OK;
}
