/* Saves what `tandem` would send for some INPUT files, so that tests can compare its readers with
 * NumPy's and Pillow's.
 *
 *     read_inputs DESCRIPTION.json SAMPLE.npy OUT.npy TYPE INPUT...
 *
 * The description gives "preprocess", SAMPLE.npy has one sample's shape, and TYPE is such as f8. */
#include <stdio.h>
#include <string.h>

#include "base/file.h"
#include "client/inputs.h"
#include "client/npy.h"
#include "models/description.h"

static td_status convert(const char *const *words, size_t count) {
    TD_REQUIRE(count >= 5 && strlen(words[3]) == 2, TD_EINVAL,
               "usage: read_inputs DESCRIPTION.json SAMPLE.npy OUT.npy TYPE INPUT...");
    td_element element = {words[3][0], (uint32_t)(words[3][1] - '0')};
    TD_REQUIRE(td_element_supported(element), TD_EINVAL, "unknown type %s", words[3]);

    TD_AUTO(td_description_drop) td_description *description = NULL;
    TD_AUTO(td_secret_drop) uint8_t *bytes = NULL;
    TD_AUTO(td_array_clear) td_array sample = {0};
    TD_AUTO(td_inputs_clear) td_inputs inputs = {0};
    size_t len_bytes;
    TD_TRY(td_description_open(words[0], &description));
    TD_TRY(td_file_read(words[1], SIZE_MAX, &bytes, &len_bytes));
    TD_TRY(td_npy_parse(bytes, len_bytes, &sample));
    TD_TRY(td_inputs_read(words + 4, count - 4, &sample.shape, &description->preprocess, &inputs));
    return td_npy_write(words[2], &inputs.batch, element);
}

int main(int argc, char **argv) {
    if (!convert((const char *const *)argv + 1, (size_t)argc - 1).code)
        return 0;
    fprintf(stderr, "%s\n", td_error_text());
    return 1;
}
