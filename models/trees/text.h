/* Reads model files in place. cJSON will not do: XGBoost writes NaN, and a parsed tree of a large
 * model would take gigabytes that nobody wipes. */
#ifndef TD_MODELS_TREES_TEXT_H
#define TD_MODELS_TREES_TEXT_H

#include "base/memory.h"
#include "base/util.h"

/* Part of a buffer that ends in a zero byte. `at` is NULL for something absent. */
typedef struct {
    const char *at, *end;
} td_text;

/* In secret memory. */
typedef struct {
    double *values;
    size_t count;
} td_numbers;

void td_numbers_clear(td_numbers *numbers);

/* For td_text_numbers: the list may have any length, or be absent. */
#define TD_ANY_COUNT SIZE_MAX

bool td_text_is(td_text text, const char *word);

/* Takes what lies before the next separator, or all. Absent once nothing is left. */
td_text td_text_next(td_text *rest, char separator);

/* The length to print of a user's word, with "%.*s". */
int td_text_shown(td_text text);

/* Reads exactly `count` numbers or booleans, between blanks, commas, brackets or quotes, as float32
 * if `single`. Errors cite `key`. */
TD_RESULT td_text_numbers(td_text text, const char *key, size_t count, bool single,
                          td_numbers *numbers);
TD_RESULT td_text_number(td_text text, const char *key, double *number);

/* The inside of a JSON object or list, for td_text_json_next; absent if `value` is neither. */
td_text td_text_json_inside(td_text value);

/* Takes the next key or value. Absent at the end, and where a string or bracket is not closed. */
td_text td_text_json_next(td_text *rest);

/* Finds the values of an object's keys in one pass. Keys are compared as they are written. */
void td_text_json_members(td_text object, const char *const *keys, size_t count, td_text *values);
td_text td_text_json_member(td_text object, const char *key);

/* A string's characters, escapes and all; absent if it is no string. */
td_text td_text_json_string(td_text value);

#endif
