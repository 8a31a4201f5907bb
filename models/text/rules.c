/* The public form: a version, then the fields of td_token_rules in order. Numbers are LEB128, and
 * strings and lists follow their length. */
#include "models/text/rules.h"

#include <stdio.h>

#include "models/text/normalize.h"
#include "models/text/unicode.h"

enum { FOR_READING = 1, FOR_GENERATING = 2 }; /* versions */

static void write_number(FILE *out, size_t number) {
    for (; number >= 0x80; number >>= 7)
        fputc((int)(number & 0x7f) | 0x80, out);
    fputc((int)number, out);
}

static td_status read_number(td_string *in, const char *what, uint32_t most, uint32_t *number) {
    uint64_t value = 0;
    for (unsigned i = 0, more = 1; more; i++) {
        TD_REQUIRE(in->len_bytes, TD_EINVAL, "it ends early");
        uint8_t byte = (uint8_t)*in->bytes;
        *in = td_string_part(*in, 1, in->len_bytes);
        TD_REQUIRE(i < 5 && (byte || !i), TD_EINVAL, "%s is malformed", what);
        value |= (uint64_t)(byte & 0x7f) << 7 * i;
        more = byte & 0x80;
    }
    TD_REQUIRE(value <= most, TD_ELIMIT, "%s is above %u", what, most);
    *number = (uint32_t)value;
    return TD_OK;
}

/* For a list whose entries take four bytes or more, so that memory follows the form's size. */
static td_status read_count(td_string *in, const char *what, uint32_t most, uint32_t *count) {
    TD_TRY(read_number(in, what, most, count));
    TD_REQUIRE(*count <= in->len_bytes / 4, TD_EINVAL, "it ends early");
    return TD_OK;
}

static td_status read_id(td_string *in, const td_token_rules *r, uint32_t *id) {
    return read_number(in, "an id", r->id_count - 1, id);
}

static void write_string(FILE *out, td_string text) {
    write_number(out, text.len_bytes);
    if (text.len_bytes)
        fwrite(text.bytes, 1, text.len_bytes, out);
}

static td_status read_string(td_string *in, const char *what, uint32_t most, td_string *text) {
    uint32_t len_bytes;
    TD_TRY(read_number(in, what, most, &len_bytes));
    TD_REQUIRE(len_bytes <= in->len_bytes, TD_EINVAL, "it ends early");
    *text = td_string_part(*in, 0, len_bytes);
    *in = td_string_part(*in, len_bytes, in->len_bytes);
    return TD_OK;
}

static void write_lexicon(FILE *out, const td_lexicon *lexicon) {
    write_number(out, lexicon->count);
    for (uint32_t i = 0; i < lexicon->count; i++) {
        write_string(out, lexicon->tokens[i].text);
        write_number(out, lexicon->tokens[i].id);
        write_number(out, lexicon->tokens[i].flags);
    }
}

static td_status read_lexicon(td_string *in, const td_token_rules *r, bool added,
                              td_lexicon *lexicon) {
    TD_TRY(read_count(in, "the number of tokens", added ? TD_MAX_ADDED_TOKENS : TD_MAX_VOCABULARY,
                      &lexicon->count));
    TD_ALLOC(lexicon->tokens, lexicon->count);
    td_string before = {"", 0};
    for (uint32_t i = 0; i < lexicon->count; before = lexicon->tokens[i++].text) {
        td_token *token = &lexicon->tokens[i];
        TD_TRY(read_string(in, "a token's length", TD_MAX_TOKEN_BYTES, &token->text));
        TD_TRY(read_id(in, r, &token->id));
        TD_TRY(read_number(in, "a token's flags", added ? TD_TOKEN_FLAGS : 0, &token->flags));
        TD_REQUIRE(td_string_compare(before, token->text) < 0, TD_EINVAL,
                   "a token is empty or out of order");
        /* Text is cut where an added token ends, which must be between characters. */
        TD_REQUIRE(!added || td_unicode_valid_bytes(token->text) == token->text.len_bytes,
                   TD_EINVAL, "an added token is not UTF-8");
    }
    return TD_OK;
}

static void write_splits(FILE *out, const td_token_rules *r) {
    write_number(out, r->split_count);
    for (uint32_t i = 0; i < r->split_count; i++) {
        write_number(out, r->splits[i].kind);
        if (r->splits[i].kind >= TD_SPLIT_ISOLATE_MATCHES)
            write_string(out, r->splits[i].pattern);
    }
}

static td_status read_splits(td_string *in, td_token_rules *r) {
    TD_TRY(read_number(in, "the number of pre-tokenisers", TD_MAX_SPLITS, &r->split_count));
    for (uint32_t i = 0, kind; i < r->split_count; i++) {
        TD_TRY(read_number(in, "a pre-tokeniser's kind", TD_SPLIT_KINDS - 1, &kind));
        r->splits[i].kind = kind;
        if (kind >= TD_SPLIT_ISOLATE_MATCHES)
            TD_TRY(
                read_string(in, "a pattern's length", TD_MAX_PATTERN_BYTES, &r->splits[i].pattern));
    }
    return TD_OK;
}

static void write_wordpiece(FILE *out, const td_token_rules *r) {
    write_string(out, r->continuing_prefix);
    write_number(out, r->most_word_characters);
}

static td_status read_wordpiece(td_string *in, td_token_rules *r) {
    TD_TRY(read_string(in, "the prefix's length", TD_MAX_TOKEN_BYTES, &r->continuing_prefix));
    return read_number(in, "the length of a word", UINT32_MAX, &r->most_word_characters);
}

static void write_bpe(FILE *out, const td_token_rules *r) {
    write_number(out, r->unknown);
    write_number(out, r->longest_token_bytes);
    write_number(out, r->merge_count);
    for (uint32_t i = 0; i < r->merge_count; i++) {
        write_number(out, r->merges[i].left);
        write_number(out, r->merges[i].right);
        write_number(out, r->merges[i].result);
        write_number(out, r->merges[i].rank);
    }
}

static td_status read_bpe(td_string *in, td_token_rules *r) {
    uint32_t unknown;
    TD_TRY(read_number(in, "the rule for unknown bytes", TD_UNKNOWN_FUSED, &unknown));
    r->unknown = unknown;
    TD_TRY(read_number(in, "a token's length", TD_MAX_TOKEN_BYTES, &r->longest_token_bytes));
    TD_TRY(read_count(in, "the number of merges", TD_MAX_MERGES, &r->merge_count));
    TD_ALLOC(r->merges, r->merge_count);
    for (uint32_t i = 0; i < r->merge_count; i++) {
        td_merge *merge = &r->merges[i];
        TD_TRY(read_id(in, r, &merge->left));
        TD_TRY(read_id(in, r, &merge->right));
        TD_TRY(read_id(in, r, &merge->result));
        TD_TRY(read_number(in, "a merge's rank", TD_MAX_MERGES - 1, &merge->rank));
        TD_REQUIRE(!i || td_merge_key(merge - 1) < td_merge_key(merge), TD_EINVAL,
                   "a merge is out of order");
    }
    return TD_OK;
}

static void write_template(FILE *out, const td_template *t) {
    write_number(out, t->count);
    for (uint32_t i = 0; i < t->count; i++) {
        write_number(out, t->pieces[i].kind);
        write_number(out, t->pieces[i].type);
        if (t->pieces[i].kind == TD_TEMPLATE_TOKEN)
            write_number(out, t->pieces[i].id);
    }
}

static td_status read_template(td_string *in, const td_token_rules *r, bool pair, td_template *t) {
    uint32_t uses[TD_TEMPLATE_SECOND + 1] = {0};
    TD_TRY(read_number(in, "a template's length", TD_MAX_TEMPLATE_PIECES, &t->count));
    for (uint32_t i = 0, kind; i < t->count; i++) {
        TD_TRY(read_number(in, "the kind of a template's piece", TD_TEMPLATE_SECOND, &kind));
        t->pieces[i].kind = kind;
        uses[kind]++;
        TD_TRY(read_number(in, "a type id", TD_MAX_TOKEN_TYPES - 1, &t->pieces[i].type));
        if (kind == TD_TEMPLATE_TOKEN)
            TD_TRY(read_id(in, r, &t->pieces[i].id));
    }
    TD_REQUIRE(uses[TD_TEMPLATE_FIRST] == 1 && uses[TD_TEMPLATE_SECOND] == pair, TD_EUNSUPPORTED,
               "a template must hold each of its texts once");
    return TD_OK;
}

static void write_spellings(FILE *out, const td_token_rules *r) {
    write_number(out, r->start);
    for (size_t byte = 0; r->start && byte < TD_COUNT(r->byte_ids); byte++)
        write_number(out, r->byte_ids[byte]);
    for (uint32_t id = 0; id < r->id_count; id++)
        write_string(out, r->spellings[id]);
}

static td_status read_spellings(td_string *in, td_token_rules *r) {
    uint32_t start;
    TD_TRY(read_number(in, "what BPE starts from", TD_SPACE_ALWAYS, &start));
    r->start = start;
    for (size_t byte = 0; r->start && byte < TD_COUNT(r->byte_ids); byte++)
        TD_TRY(read_id(in, r, &r->byte_ids[byte]));
    TD_REQUIRE(r->bpe && r->id_count <= TD_MIN(in->len_bytes, (size_t)TD_MAX_VOCABULARY), TD_EINVAL,
               "its spellings are too many, or not of BPE");
    TD_ALLOC(r->spellings, r->id_count);
    for (uint32_t id = 0; id < r->id_count; id++)
        TD_TRY(read_string(in, "a token's length", TD_MAX_TOKEN_BYTES, &r->spellings[id]));
    return TD_OK;
}

td_status td_token_rules_write(const td_token_rules *r, char **form, size_t *len_bytes) {
    TD_AUTO(td_drop) char *bytes = NULL;
    FILE *out = open_memstream(&bytes, len_bytes);
    TD_REQUIRE(out, TD_ENOMEM, "out of memory");
    write_number(out, r->spellings ? FOR_GENERATING : FOR_READING);
    write_number(out, r->id_count);
    write_lexicon(out, &r->added_raw);
    write_number(out, r->normalizing);
    write_lexicon(out, &r->added_normalized);
    write_splits(out, r);
    write_number(out, r->bpe);
    write_lexicon(out, &r->vocabulary);
    write_number(out, r->unknown_id);
    (r->bpe ? write_bpe : write_wordpiece)(out, r);
    write_template(out, &r->single);
    write_template(out, &r->pair);
    if (r->spellings)
        write_spellings(out, r);
    bool failed = ferror(out);
    TD_REQUIRE(!fclose(out) && !failed && bytes, TD_ENOMEM, "out of memory");
    *form = TD_TAKE(bytes);
    return TD_OK;
}

td_status td_token_rules_parse(td_string form, td_token_rules *r) {
    td_string *in = &form;
    uint32_t version, bpe;
    TD_TRY(read_number(in, "the version", UINT32_MAX, &version));
    TD_REQUIRE(version == FOR_READING || version == FOR_GENERATING, TD_EUNSUPPORTED,
               "its form has the unknown version %u", version);
    TD_TRY(read_number(in, "the number of ids", TD_MAX_TOKEN_IDS, &r->id_count));
    TD_REQUIRE(r->id_count, TD_EINVAL, "it has no tokens");
    TD_TRY(read_lexicon(in, r, true, &r->added_raw));
    TD_TRY(read_number(in, "the normaliser", TD_NORMALIZE_ALL, &r->normalizing));
    TD_TRY(read_lexicon(in, r, true, &r->added_normalized));
    TD_TRY(read_splits(in, r));
    TD_TRY(read_number(in, "the model's kind", 1, &bpe));
    r->bpe = bpe;
    TD_TRY(read_lexicon(in, r, false, &r->vocabulary));
    TD_TRY(read_id(in, r, &r->unknown_id));
    TD_TRY((r->bpe ? read_bpe : read_wordpiece)(in, r));
    TD_TRY(read_template(in, r, false, &r->single));
    TD_TRY(read_template(in, r, true, &r->pair));
    if (version == FOR_GENERATING)
        TD_TRY(read_spellings(in, r));
    TD_REQUIRE(!in->len_bytes, TD_EINVAL, "bytes follow its end");
    return TD_OK;
}

void td_token_rules_clear(td_token_rules *r) {
    free(r->added_raw.tokens);
    free(r->added_normalized.tokens);
    free(r->vocabulary.tokens);
    free(r->merges);
    free(r->spellings);
    *r = (td_token_rules){0};
}
