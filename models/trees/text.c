#include "models/trees/text.h"

#include <string.h>

void td_numbers_clear(td_numbers *numbers) {
    td_secret_free(TD_TAKE(numbers->values));
}

bool td_text_is(td_text text, const char *word) {
    size_t length = strlen(word);
    return text.at && (size_t)(text.end - text.at) == length && !memcmp(text.at, word, length);
}

td_text td_text_next(td_text *rest, char separator) {
    if (rest->at == rest->end)
        return (td_text){0};
    const char *found = memchr(rest->at, separator, (size_t)(rest->end - rest->at));
    td_text taken = {rest->at, found ? found : rest->end};
    rest->at = found ? found + 1 : rest->end;
    return taken;
}

int td_text_shown(td_text text) {
    int length = 0;
    while (length < 40 && length < text.end - text.at && text.at[length] >= ' ' &&
           text.at[length] <= '~')
        length++;
    return length;
}

static bool is_blank(char c) {
    return c == ' ' || c == '\n' || c == '\r' || c == '\t';
}

static bool parts_numbers(char c) {
    return is_blank(c) || c == ',' || c == '[' || c == ']' || c == '"';
}

static td_text next_number(td_text *rest) {
    while (rest->at != rest->end && parts_numbers(*rest->at))
        rest->at++;
    const char *start = rest->at;
    while (rest->at != rest->end && !parts_numbers(*rest->at))
        rest->at++;
    return start == rest->at ? (td_text){0} : (td_text){start, rest->at};
}

td_status td_text_numbers(td_text text, const char *key, size_t count, bool single,
                          td_numbers *numbers) {
    TD_REQUIRE(text.at || !count || count == TD_ANY_COUNT, TD_EINVAL, "\"%s\" is missing", key);
    size_t found = 0;
    for (td_text rest = text; next_number(&rest).at;)
        found++;
    TD_REQUIRE(count == found || count == TD_ANY_COUNT, TD_EINVAL,
               "\"%s\" has %zu numbers, not %zu", key, found, count);
    TD_ALLOC_SECRET(numbers->values, found);
    numbers->count = found;
    for (size_t i = 0; i < found; i++) {
        td_text word = next_number(&text);
        char *end;
        double number = single ? strtof(word.at, &end) : strtod(word.at, &end);
        bool truth = end != word.end && td_text_is(word, "true");
        TD_REQUIRE(end == word.end || truth || td_text_is(word, "false"), TD_EINVAL,
                   "item %zu of \"%s\" is not a number", i, key);
        numbers->values[i] = truth ? 1 : number;
    }
    return TD_OK;
}

td_status td_text_number(td_text text, const char *key, double *number) {
    TD_AUTO(td_numbers_clear) td_numbers one = {0};
    TD_TRY(td_text_numbers(text, key, 1, false, &one));
    *number = one.values[0];
    return TD_OK;
}

static td_text inside(td_text value, char open, char close) {
    bool fits = value.end - value.at >= 2 && value.at[0] == open && value.end[-1] == close;
    return fits ? (td_text){value.at + 1, value.end - 1} : (td_text){0};
}

td_text td_text_json_inside(td_text value) {
    td_text members = inside(value, '{', '}');
    return members.at ? members : inside(value, '[', ']');
}

td_text td_text_json_string(td_text value) {
    return inside(value, '"', '"');
}

static bool parts_values(char c) {
    return is_blank(c) || c == ',' || c == ':';
}

td_text td_text_json_next(td_text *rest) {
    while (rest->at != rest->end && parts_values(*rest->at))
        rest->at++;
    const char *start = rest->at, *at = start;
    ptrdiff_t depth = 0;
    bool quoted = false;
    for (; at != rest->end && (depth || quoted || !parts_values(*at)); at++) {
        if (*at == '"')
            quoted = !quoted;
        else if (quoted)
            at += *at == '\\' && at + 1 != rest->end;
        else
            depth += (*at == '{' || *at == '[') - (*at == '}' || *at == ']');
    }
    rest->at = at;
    return at == start || depth || quoted ? (td_text){0} : (td_text){start, at};
}

void td_text_json_members(td_text object, const char *const *keys, size_t count, td_text *values) {
    memset(values, 0, count * sizeof *values);
    td_text rest = inside(object, '{', '}');
    for (td_text key; (key = td_text_json_next(&rest)).at;) {
        td_text value = td_text_json_next(&rest);
        for (size_t i = 0; i < count; i++)
            if (td_text_is(td_text_json_string(key), keys[i]))
                values[i] = value;
    }
}

td_text td_text_json_member(td_text object, const char *key) {
    td_text value;
    td_text_json_members(object, &key, 1, &value);
    return value;
}
