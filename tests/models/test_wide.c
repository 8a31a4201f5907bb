/* Wide integers and their residues, against OpenSSL's. */
#include <math.h>
#include <openssl/bn.h>

#include "engine/levelled/residues.h"
#include "models/levelled/network.h"
#include "tests/support/check.h"
#include "tests/support/seeded.h"

static BIGNUM *big(const uint64_t *x, uint32_t words) {
    BIGNUM *value = BN_lebin2bn((const uint8_t *)x, 8 * (int)words, NULL), *wrap = BN_new();
    assert_true(BN_set_word(wrap, x[words - 1] >> 63) && BN_lshift(wrap, wrap, 64 * (int)words) &&
                BN_sub(value, value, wrap));
    BN_free(wrap);
    return value;
}

static void random_wide(uint64_t *seed, uint32_t bits, uint32_t words, uint64_t *x) {
    seeded_fill(seed, x, 8 * (size_t)words);
    x[bits / 64] = (uint64_t)td_signed(x[bits / 64], bits % 64 + 1);
    td_wide_extend(x, td_wide_words(bits), words);
}

TEST(wide_arithmetic_is_exact) {
    enum { WORDS = 5 };
    BN_CTX *context = BN_CTX_new();
    for (uint64_t seed = 1, i = 0; i < 150; i++) {
        uint64_t x[WORDS], y[WORDS], back[WORDS];
        int64_t factor = seeded_between(&seed, -(INT64_C(1) << 61), INT64_C(1) << 61);
        random_wide(&seed, (uint32_t)i, WORDS, x);
        td_wide_square(y, x, WORDS);
        td_wide_add_product(y, x, factor, WORDS);
        BIGNUM *a = big(x, WORDS), *got = big(y, WORDS), *expected = big((uint64_t *)&factor, 1);
        assert_true(BN_add(expected, expected, a) && BN_mul(expected, expected, a, context));
        assert_int_equal(BN_cmp(got, expected), 0);

        char *decimal = BN_bn2dec(a);
        double real = strtod(decimal, NULL);
        assert_true(fabs(td_wide_real(x, WORDS) - real) <= fabs(real) * 0x1p-51);
        td_wide_from_real(back, real, WORDS);
        assert_true(td_wide_real(back, WORDS) == real);
        assert_true(td_levelled_word_value(td_levelled_word(back, WORDS)) == real);
        assert_int_equal((int64_t)td_levelled_word(x, WORDS) < (int64_t)td_levelled_word(y, WORDS),
                         BN_cmp(a, got) < 0);
        OPENSSL_free(decimal);
        BN_free(a);
        BN_free(got);
        BN_free(expected);
    }
    BN_CTX_free(context);
}

TEST(residues_join_to_the_integer) {
    for (uint32_t plain_bits = 21; plain_bits <= 60; plain_bits += 13) {
        td_bfv_spec spec = {12, 3, 0, 1, plain_bits, 4};
        TD_AUTO(td_bfv_params_drop) td_bfv_params *params = NULL;
        assert_ok(td_bfv_params_new(&spec, &params));
        uint32_t most = spec.plains * (plain_bits - 1) - 2, words = td_wide_words(most);
        td_crt crt;
        td_crt_init(&crt, params, words);
        for (uint64_t seed = 2, bits = 0; bits <= most; bits++) {
            uint64_t x[TD_WIDE_WORDS], joined[TD_WIDE_WORDS], residues[4];
            random_wide(&seed, (uint32_t)bits, words, x);
            BIGNUM *value = big(x, words);
            for (uint32_t k = 0; k < spec.plains; k++) {
                int64_t residue, t = (int64_t)params->t[k];
                td_residues_of(x, 1, words, params, k, &residue);
                residues[k] = (uint64_t)((residue % t + t) % t);
                uint64_t magnitude = BN_mod_word(value, params->t[k]);
                assert_int_equal(residues[k], BN_is_negative(value) && magnitude
                                                  ? params->t[k] - magnitude
                                                  : magnitude);
            }
            BN_free(value);
            td_crt_join(&crt, residues, 1, joined);
            assert_memory_equal(joined, x, 8 * (size_t)words);
        }
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(wide_arithmetic_is_exact),
        cmocka_unit_test(residues_join_to_the_integer),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
