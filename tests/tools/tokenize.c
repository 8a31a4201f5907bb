/* Encodes texts as a data owner would: with a tokeniser parsed from the public form.
 *
 *     tokenize TOKENIZER MOST TEXTS [SAVED.form]
 *
 * TOKENIZER is a tokenizer.json, a folder, or a public form whose name ends in .form. A file
 * whose name ends in .spelling is read as a decoder's tokenizer.json. A line of the file TEXTS is a
 * text in hexadecimal, or a pair with a space between. Prints the kind and the counts of ids and
 * types, and then for each line "IDS; TYPES", or "! CODE: MESSAGE". */
#include <stdio.h>
#include <string.h>

#include "base/file.h"
#include "base/util.h"
#include "models/text/tokenizer.h"

static td_status load(const char *path, td_tokenizer **tokenizer) {
    const char *ending = strrchr(path, '.');
    size_t len_bytes;
    if (ending && !strcmp(ending, ".form")) {
        TD_AUTO(td_secret_drop) uint8_t *form = NULL;
        TD_TRY(td_file_read(path, SIZE_MAX, &form, &len_bytes));
        return td_tokenizer_parse(form, len_bytes, tokenizer);
    }
    TD_AUTO(td_tokenizer_drop) td_tokenizer *owners = NULL;
    bool spells = ending && !strcmp(ending, ".spelling");
    TD_TRY((spells ? td_tokenizer_read_spelling : td_tokenizer_read)(path, &owners));
    const uint8_t *form = td_tokenizer_bytes(owners, &len_bytes);
    return td_tokenizer_parse(form, len_bytes, tokenizer);
}

static int digit(char c) {
    return c <= '9' ? c - '0' : c - 'a' + 10;
}

/* Decodes in place, and moves *at to the first character that is no digit. */
static td_string take_text(char **at) {
    char *text = *at;
    size_t len_bytes = strspn(text, "0123456789abcdef") / 2;
    for (size_t i = 0; i < len_bytes; i++)
        text[i] = (char)(16 * digit(text[2 * i]) + digit(text[2 * i + 1]));
    *at += 2 * len_bytes;
    return (td_string){text, len_bytes};
}

static void print_numbers(const uint32_t *numbers, uint32_t count, char end) {
    for (uint32_t i = 0; i < count; i++)
        printf(" %u", numbers[i]);
    putchar(end);
}

static td_status run(const char *path, uint32_t most, const char *texts, const char *saved) {
    TD_AUTO(td_tokenizer_drop) td_tokenizer *t = NULL;
    TD_AUTO(td_secret_drop) uint8_t *lines = NULL;
    TD_AUTO(td_drop) uint32_t *ids = NULL, *types = NULL;
    size_t len_bytes;
    TD_TRY(load(path, &t));
    const uint8_t *form = td_tokenizer_bytes(t, &len_bytes);
    if (saved)
        TD_TRY(td_file_write(saved, form, len_bytes, 0644));
    TD_TRY(td_file_read(texts, SIZE_MAX, &lines, &len_bytes));
    TD_ALLOC(ids, most);
    TD_ALLOC(types, most);
    printf("%s;%u;%u\n", td_tokenizer_kind(t), td_tokenizer_id_count(t),
           td_tokenizer_type_count(t));
    for (char *at = (char *)lines; *at; at++) {
        td_string first = take_text(&at);
        bool pair = *at == ' ';
        at += pair;
        td_string second = take_text(&at);
        TD_REQUIRE(*at == '\n', TD_EINVAL, "%s has a malformed line", texts);
        uint32_t count;
        td_status status =
            td_tokenizer_encode(t, first, pair ? &second : NULL, most, ids, types, &count);
        if (status.code) {
            printf("! %s: %s\n", td_code_name(status.code), td_error_text());
            continue;
        }
        print_numbers(ids, count, ';');
        print_numbers(types, count, '\n');
    }
    return TD_OK;
}

int main(int argc, char **argv) {
    if (argc != 4 && argc != 5) {
        fprintf(stderr, "usage: tokenize TOKENIZER MOST TEXTS [SAVED.form]\n");
        return 2;
    }
    td_status status = run(argv[1], (uint32_t)strtoul(argv[2], NULL, 10), argv[3], argv[4]);
    if (status.code)
        fprintf(stderr, "%s: %s\n", td_code_name(status.code), td_error_text());
    return status.code != 0;
}
