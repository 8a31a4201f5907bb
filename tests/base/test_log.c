/* The log's formats and its limit on floods. */
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/json.h"
#include "base/log.h"
#include "base/memory.h"
#include "tests/support/check.h"

static FILE *file;
static int saved;
static char text[1 << 14];

static void capture(void) {
    file = tmpfile();
    saved = dup(STDERR_FILENO);
    if (!file || saved < 0 || dup2(fileno(file), STDERR_FILENO) < 0)
        stop_test("cannot redirect standard error");
}

static size_t captured(void) {
    dup2(saved, STDERR_FILENO);
    close(saved);
    rewind(file);
    size_t len = fread(text, 1, sizeof text - 1, file);
    text[len] = '\0';
    fclose(file);
    return len;
}

static void check_json(const char *said, const char *start_of_message) {
    capture();
    td_log_set_format(TD_LOG_JSON);
    td_log(TD_LOG_WARNING, "%s", said);
    size_t len = captured();
    assert_ptr_equal(strchr(text, '\n'), text + len - 1);
    TD_AUTO(td_json_drop) cJSON *line = NULL;
    assert_ok(td_json_parse(text, len, &line));
    assert_int_equal(cJSON_GetArraySize(line), 3);
    assert_string_equal(cJSON_GetStringValue(cJSON_GetObjectItem(line, "level")), "warning");
    assert_memory_equal(cJSON_GetStringValue(cJSON_GetObjectItem(line, "message")),
                        start_of_message, strlen(start_of_message));
}

TEST(json_holds_any_text_even_when_it_is_cut) {
    check_json("\",\"level\":\"x\\\n\x7f\xc3\xa9\xff", "\",\"level\":\"x\\\n\x7f\xc3\xa9?");
    check_json("\xc2\x85\xc2", "\xc2\x85?");
    static const char *const fillers[] = {"\"", "\n", "\xc3\xa9", "\\"};
    for (size_t i = 0; i < 2 * TD_COUNT(fillers); i++) {
        char flood[8192] = "x";
        const char *filler = fillers[i / 2];
        for (size_t at = i % 2; at + 2 < sizeof flood; at += strlen(filler))
            memcpy(flood + at, filler, strlen(filler) + 1);
        check_json(flood, i % 2 ? "x" : filler);
    }
}

TEST(the_journal_is_recognised_by_its_stream_and_not_by_the_variable_alone) {
    for (unsigned other = 0; other < 2; other++) {
        capture();
        struct stat info = {0};
        fstat(STDERR_FILENO, &info);
        snprintf(text, sizeof text, "%ju:%ju", (uintmax_t)info.st_dev,
                 (uintmax_t)info.st_ino + other);
        setenv("JOURNAL_STREAM", text, 1);
        td_log_set_format(TD_LOG_AUTO);
        td_log(TD_LOG_ERROR, "a\n<0>b\xc2\x85\xc2\x9b\xc2\xa0");
        td_log(TD_LOG_INFO, "c");
        captured();
        if (other)
            assert_non_null(strstr(text, "Z info: c\n"));
        else
            assert_string_equal(text, "<3>a\\x0a<0>b\\x85\\x9b\xc2\xa0\n<6>c\n");
    }
}

TEST(a_flood_is_cut_short_and_then_counted) {
    td_log_limit limit = {0};
    td_log_set_format(TD_LOG_JOURNAL);
    capture();
    for (int i = 0; i < 1000; i++)
        td_log_limited(&limit, TD_LOG_WARNING, "x");
    size_t len = captured();
    assert_in_range(len, 20 * strlen("<4>x\n"), 1000);

    limit = (td_log_limit){.skipped = 980};
    capture();
    td_log_limited(&limit, TD_LOG_WARNING, "y");
    td_log_limited(&limit, TD_LOG_WARNING, "z");
    captured();
    assert_string_equal(text, "<4>y (980 more such events were not logged)\n<4>z\n");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(json_holds_any_text_even_when_it_is_cut),
        cmocka_unit_test(the_journal_is_recognised_by_its_stream_and_not_by_the_variable_alone),
        cmocka_unit_test(a_flood_is_cut_short_and_then_counted),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
