/* Model descriptions, and the strict JSON reading under them. */
#include "tests/support/check.h"

#include <stdio.h>
#include <unistd.h>

#include "base/file.h"
#include "models/description.h"

/* The tests run in a folder of their own, and write only these files. */
static char folder[] = "/tmp/tandem-description-XXXXXX";
static const char *const files[] = {"labels.txt", "net.v2.json", "described.onnx"};

static int enter_folder(__attribute__((unused)) void **state) {
    return mkdtemp(folder) ? chdir(folder) : -1;
}

static int remove_folder(__attribute__((unused)) void **state) {
    for (size_t i = 0; i < TD_COUNT(files); i++)
        unlink(files[i]);
    return rmdir(folder);
}

static void write_text(const char *path, const char *text) {
    assert_ok(td_file_write(path, text, strlen(text), 0600));
}

/* Takes ' for ", to keep the cases readable. */
static td_status parse(const char *text, td_description **description) {
    char json[1024];
    snprintf(json, sizeof json, "%s", text);
    for (char *quote = json; (quote = strchr(quote, '\''));)
        *quote = '"';
    TD_AUTO(td_json_drop) cJSON *root = NULL;
    TD_TRY(td_json_parse(json, strlen(json), &root));
    return td_description_parse(td_json_root(root), "config.json", description);
}

static void assert_in_folder(const char *path, const char *name) {
    TD_AUTO(td_drop) char *here = getcwd(NULL, 0);
    char expected[1024];
    snprintf(expected, sizeof expected, "%s/%s", here, name);
    assert_string_equal(path, expected);
}

TEST(defaults) {
    TD_AUTO(td_description_drop) td_description *d = NULL;
    assert_ok(parse("{'file': 'sub/net.v2.onnx'}", &d));
    assert_string_equal(d->name, "net.v2");
    assert_in_folder(d->file, "sub/net.v2.onnx");
    assert_memory_equal(&d->format, &TD_FORMAT_DEFAULT, offsetof(td_format, protocol));
    assert_int_equal(d->format.protocol, TD_PROTOCOL_CHEETAH);
    assert_false(d->format_keys || d->preprocess.present || d->labels.count || d->columns.count);
}

static void assert_full(const td_description *d) {
    const td_preprocess *p = &d->preprocess;
    assert_string_equal(d->name, "pets");
    assert_string_equal(d->file, "/models/a.onnx");
    assert_int_equal(d->labels.count, 3);
    assert_string_equal(d->labels.items[0], "cat");
    assert_string_equal(d->labels.items[2], "guinea pig");
    assert_string_equal(d->columns.items[1], "b");
    assert_true(p->resize_shorter == 256 && !p->resize_height);
    assert_true(p->crop_height == 224 && p->crop_width == 200);
    assert_true(p->interpolation == TD_INTERPOLATION_BICUBIC && p->scale == 1.0 / 255);
    assert_true(p->channel_count == 3 && p->mean[2] == 0.3 && p->std[0] == 2 && p->std[2] == 2);
    assert_true(d->format.ring_bits == 48 && d->format.rounding == TD_ROUNDING_FAST);
    assert_int_equal(d->format_keys, TD_FORMAT_KEY_RING | TD_FORMAT_KEY_ROUNDING);
    assert_true(d->reveal == TD_REVEAL_LABEL && d->protocol == TD_PROTOCOL_HE);
    assert_true(d->has_input_range && d->input_range[0] == -0.5 && d->input_range[1] == 3);
    assert_true(d->float32_features);
}

TEST(every_key_survives_writing_back) {
    TD_AUTO(td_description_drop) td_description *d = NULL, *again = NULL;
    TD_AUTO(td_json_drop) cJSON *entry = NULL, *reread = NULL;
    write_text("labels.txt", "\xef\xbb\xbf"
                             "cat\r\ndog\nguinea pig\n\n");
    assert_ok(parse("{'name': 'pets', 'file': '/models/a.onnx', 'labels': 'labels.txt',"
                    " 'columns': ['a', 'b'], 'reveal': 'label', 'protocol': 'he',"
                    " 'input_range': [-0.5, 3], 'features': 'float32',"
                    " 'format': {'ring': 48, 'rounding': 'fast'},"
                    " 'preprocess': {'resize': 256, 'crop': [224, 200], 'interpolation': 'bicubic',"
                    "                'mean': [0.1, 0.2, 0.3], 'std': 2}}",
                    &d));
    assert_full(d);
    assert_ok(td_description_to_json(d, &entry));
    assert_ok(td_json_write("net.v2.json", entry));
    assert_ok(td_json_read("net.v2.json", &reread));
    assert_ok(td_description_parse(td_json_root(reread), "/elsewhere/config.json", &again));
    assert_full(again);
}

TEST(content_tells_a_description_from_a_model) {
    TD_AUTO(td_description_drop) td_description *described = NULL, *bare = NULL, *none = NULL;
    write_text("described.onnx", "\xef\xbb\xbf\n {\"file\": \"inner.onnx\", \"labels\": [\"a\"]}");
    write_text("net.v2.json", "\x08\x07");
    assert_ok(td_description_open("described.onnx", &described));
    assert_in_folder(described->file, "inner.onnx");
    assert_ok(td_description_open("net.v2.json", &bare));
    assert_in_folder(bare->file, "net.v2.json");
    assert_string_equal(bare->name, "net.v2");
    assert_refused(td_description_open("absent.onnx", &none), TD_ENOTFOUND, "absent.onnx");
    assert_refused(td_description_open(".", &none), TD_EINVAL, "not a regular file");
    write_text("described.onnx", "{\n  \"file\": \"a\",\n  oops\n}");
    assert_refused(td_description_open("described.onnx", &none), TD_EINVAL,
                   "described.onnx: line 3, column ");
}

TEST(errors_name_the_key) {
    static const struct {
        const char *members, *words;
    } cases[] = {
        {"'lables': []", "unknown key \"lables\""},
        {"'file': 'b'", "duplicate key \"file\""},
        {"'name': ''", "\"name\" must be a string"},
        {"'name': 'a/b'", "slash"},
        {"'name': 'a\\u0000b'", "zero byte"},
        {"'name': '\xc0\xaf'", "not UTF-8"},
        {"'labels': 3", "\"labels\" must be a list"},
        {"'labels': ['a', 1]", "\"labels[1]\" must be a string"},
        {"'labels': 'labels.txt'", "labels.txt, line 2"},
        {"'format': null", "\"format\" must be an object"},
        {"'format': {'Ring': 40}", "unknown key \"format.Ring\""},
        {"'format': {'ring': '40'}", "\"format.ring\" must be a whole number from 32 to 64"},
        {"'format': {'ring': 40.5}", "\"format.ring\""},
        {"'format': {'ring': 1e999}", "\"format.ring\""},
        {"'format': {'weight_bits': 30}", "need a ring of 45"},
        {"'format': {'rounding': 'up'}", "\"format.rounding\" must be \"exact\" or \"fast\""},
        {"'preprocess': {'resize': [1, 2, 3]}", "[height, width]"},
        {"'preprocess': {'resize': [8, 0]}", "\"preprocess.resize[1]\""},
        {"'preprocess': {'resize': 8, 'crop': 9}", "larger than \"resize\""},
        {"'preprocess': {'mean': [1, 2, 3], 'std': [1, 2]}", "as long as \"mean\""},
        {"'preprocess': {'mean': [1, 2, 3, 4, 5]}", "1 to 4 numbers"},
        {"'preprocess': {'std': 0}", "above zero"},
        {"'reveal': 'all'", "\"reveal\" must be"},
        {"'input_range': [0, 1]", "belongs to the protocol \"he\""},
        {"'protocol': 'he', 'input_range': [1, 1]", "low below high"},
        {"'protocol': 'he', 'input_range': [0, 1, 2]", "[low, high]"},
        {"'name': 'a'} {", "not valid JSON"},
    };
    td_description *d = NULL;
    write_text("labels.txt", "a\n\nb\n");
    for (size_t i = 0; i < TD_COUNT(cases); i++) {
        char text[256];
        snprintf(text, sizeof text, "{'file': 'a', %s}", cases[i].members);
        enum td_code code = parse(text, &d).code;
        if (code != TD_EINVAL || !strstr(td_error_text(), cases[i].words))
            stop_test("%s gave '%s': %s", text, td_code_name(code), td_error_text());
    }
    assert_refused(parse("{}", &d), TD_EINVAL, "\"file\" is missing");
    assert_refused(parse("[]", &d), TD_EINVAL, "top level must be an object");

    assert_null(d);
}

TEST(utf8) {
    static const char *const bad[] = {"\x80",         "\xc3",         "\xc3(",           "\xc1\xbf",
                                      "\xe0\x9f\xbf", "\xed\xa0\x80", "\xf4\x90\x80\x80"};
    static const char good[] = "a\xc2\x80\xe2\x82\xac\xf4\x8f\xbf\xbf";
    assert_true(td_utf8_valid(good, sizeof good - 1));
    assert_false(td_utf8_valid(good, sizeof good));
    for (size_t i = 0; i < TD_COUNT(bad); i++)
        assert_false(td_utf8_valid(bad[i], strlen(bad[i])));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(defaults),
        cmocka_unit_test(every_key_survives_writing_back),
        cmocka_unit_test(content_tells_a_description_from_a_model),
        cmocka_unit_test(errors_name_the_key),
        cmocka_unit_test(utf8),
    };
    return cmocka_run_group_tests(tests, enter_folder, remove_folder);
}
