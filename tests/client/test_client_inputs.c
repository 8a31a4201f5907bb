/* What the tests against NumPy and Pillow cannot reach cheaply: thousands of damaged headers, and
 * the rewriting of a daemon's errors. */
#include "client/formats/inputs.h"
#include "client/formats/npy.h"
#include "tests/support/check.h"
#include "tests/support/seeded.h"

#define HEADER "{'descr': '<i2', 'fortran_order': True, 'shape': (2, 3), }\n"
static const char file[] = "\x93NUMPY\1\0\73\0" HEADER "\1\0\4\0\2\0\5\0\3\0\6\0";
enum { FILE_BYTES = sizeof file - 1 };

/* From an exact copy on the heap, so that AddressSanitizer sees a read past its end. */
static td_status parse(const void *bytes, size_t len_bytes, td_array *array) {
    TD_AUTO(td_drop) uint8_t *copy = NULL;
    TD_ALLOC(copy, len_bytes);
    memcpy(copy, bytes, len_bytes);
    return td_npy_parse(copy, len_bytes, array);
}

TEST(only_the_whole_file_is_read) {
    td_array array = {0};
    for (size_t len_bytes = 0; len_bytes < FILE_BYTES; len_bytes++)
        assert_int_equal(parse(file, len_bytes, &array).code, TD_EINVAL);
    assert_ok(parse(file, FILE_BYTES, &array));
    assert_memory_equal(array.values, ((double[]){1, 2, 3, 4, 5, 6}), 6 * sizeof(double));
    td_array_clear(&array);
}

TEST(a_damaged_header_never_yields_more_values_than_the_file_has) {
    uint64_t seed = 1;
    size_t refused = 0, tries = 20000;
    for (size_t i = 0; i < tries; i++) {
        char damaged[FILE_BYTES];
        memcpy(damaged, file, FILE_BYTES);
        for (size_t k = 0; k <= i % 3; k++)
            damaged[seeded_between(&seed, 6, FILE_BYTES - 1)] =
                file[seeded_between(&seed, 0, FILE_BYTES - 1)];
        td_array array = {0};
        if (parse(damaged, FILE_BYTES, &array).code) {
            assert_null(array.values);
            refused++;
        } else {
            assert_in_range(td_dims_count(&array.shape), 0, FILE_BYTES - sizeof HEADER);
            td_array_clear(&array);
        }
    }
    assert_in_range(refused, tries / 2, tries - 1);
}

TEST(an_error_names_the_users_file_and_sample) {
    td_input_file files[] = {
        {.path = "other-port.npy", .port = 1, .samples = 28},
        {.path = "a.npy", .samples = 5},
        {.path = "b.png", .first = 5, .samples = 1},
        {.path = "c.npy", .first = 6, .samples = 20},
        {.path = "d.csv", .first = 26, .samples = 2, .rows = (size_t[]){2, 4}}};
    td_inputs inputs = {.files = files, .file_count = TD_COUNT(files), .samples = 28};
    static const struct {
        size_t first;
        const char *given, *wanted;
    } cases[] = {
        {0, "sample 4 is large", "a.npy: sample 4 is large"},
        {0, "a sample is large: sample 5", "b.png: a sample is large: sample 0"},
        {8, "model m: sample 11 holds NaN", "c.npy: model m: sample 13 holds NaN"},
        {20, "sample 7 is large", "d.csv: sample 1 (row 4) is large"},
        {8, "sample 20 does not exist", "sample 20 does not exist"},
        {0, "the peer went away", "the peer went away"},
    };
    for (size_t i = 0; i < TD_COUNT(cases); i++) {
        td_status failure = td_fail(TD_ERANGE, "%s", cases[i].given);
        assert_int_equal(td_inputs_locate_error(&inputs, cases[i].first, failure).code, TD_ERANGE);
        assert_string_equal(td_error_text(), cases[i].wanted);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_the_whole_file_is_read),
        cmocka_unit_test(a_damaged_header_never_yields_more_values_than_the_file_has),
        cmocka_unit_test(an_error_names_the_users_file_and_sample),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
