/* What the tokens of a tokenizer.json stand for, in byte-level BPE and in SentencePiece's. */
#include <stdio.h>

#include "models/text/draft.h"
#include "models/text/unicode.h"

/* The files spell a visible Latin-1 byte as itself, and the other 68 in order from U+0100 on.
 * Gives -1 for a character that spells no byte. */
static int byte_of(int32_t c) {
    if (c < 0x100)
        return c <= 0x20 || (c >= 0x7f && c <= 0xa0) || c == 0xad ? -1 : c;
    c -= 0x100;
    return c <= 0x20 ? c : c < 67 ? c - 0x21 + 0x7f : c == 67 ? 0xad : -1;
}

/* Empty for a token that no text can yield. */
static td_string unspell_bytes(td_string spelled, char *out) {
    size_t count = 0;
    for (size_t at = 0; at < spelled.len_bytes;) {
        int byte = byte_of(td_unicode_next(spelled, &at));
        if (byte < 0)
            return (td_string){out, 0};
        out[count++] = (char)byte;
    }
    return (td_string){out, count};
}

td_string td_draft_unspell(const td_token_draft *d, td_string spelled, char *out) {
    if (!d->rules.start)
        return unspell_bytes(spelled, out);
    size_t count = 0;
    for (size_t at = 0; at < spelled.len_bytes; count++) {
        bool space = td_starts_with_space_sign(td_string_part(spelled, at, spelled.len_bytes));
        out[count] = (char)(space ? ' ' : spelled.bytes[at]);
        at += space ? strlen(TD_SPACE_SIGN) : 1;
    }
    return (td_string){out, count};
}

static bool is_json(td_json value, const char *text) {
    TD_AUTO(td_json_drop) cJSON *expected = cJSON_Parse(text);
    return cJSON_Compare(value.item, expected, true);
}

static td_status read_metaspace(td_token_draft *d, td_json stage) {
    const char *type = "", *sign = "";
    bool splits = true;
    int scheme = 2;
    TD_TRY(td_tokenizer_json_string(stage, "type", &type));
    TD_TRY(td_tokenizer_json_string(stage, "replacement", &sign));
    TD_TRY(td_tokenizer_json_flag(stage, "split", &splits));
    TD_REQUIRE(!strcmp(type, "Metaspace") && !strcmp(sign, TD_SPACE_SIGN) && !splits,
               TD_EUNSUPPORTED,
               "BPE with \"byte_fallback\" needs Llama's normaliser, or a Metaspace that does not "
               "split");
    TD_TRY(td_json_choice(td_tokenizer_json_member(stage, "prepend_scheme"),
                          TD_JSON_NAMES("never", "first", "always"), &scheme));
    d->rules.start = (td_bpe_start)(TD_FROM_CHARACTERS + scheme);
    return TD_OK;
}

td_status td_draft_sentencepiece(td_token_draft *d, td_json file) {
    static const char older[] =
        "{\"type\": \"Sequence\", \"normalizers\": [{\"type\": \"Prepend\", \"prepend\": "
        "\"" TD_SPACE_SIGN "\"}, {\"type\": \"Replace\", \"pattern\": {\"String\": \" \"}, "
        "\"content\": \"" TD_SPACE_SIGN "\"}]}";
    td_json normalizer = td_tokenizer_json_member(file, "normalizer");
    td_json pre_tokenizer = td_tokenizer_json_member(file, "pre_tokenizer");
    bool falls_back = false;
    TD_TRY(td_tokenizer_json_flag(td_json_member(file, "model"), "byte_fallback", &falls_back));
    if (!falls_back)
        return TD_OK;
    if (!normalizer.item)
        return read_metaspace(d, pre_tokenizer);
    TD_REQUIRE(!pre_tokenizer.item && is_json(normalizer, older), TD_EUNSUPPORTED,
               "BPE with \"byte_fallback\" needs Llama's normaliser, or none");
    d->rules.start = TD_SPACE_ALWAYS;
    return TD_OK;
}

td_status td_draft_spellings(td_token_draft *d) {
    td_token_rules *r = &d->rules;
    TD_REQUIRE(r->id_count <= TD_MAX_VOCABULARY, TD_ELIMIT, "an id is above %d", TD_MAX_VOCABULARY);
    TD_ALLOC(r->spellings, r->id_count);
    char *out = d->plain_bytes; /* which this fills with the same bytes again */
    for (const td_token *token = d->vocab.tokens; token < d->vocab.tokens + d->vocab.count; token++)
        if (token->text.len_bytes) {
            r->spellings[token->id] = td_draft_unspell(d, token->text, out);
            out += r->spellings[token->id].len_bytes;
        }
    for (const td_added_token *added = d->added; added < d->added + d->added_count; added++) {
        TD_REQUIRE(!added->normalized || r->start != TD_SPACE_ALWAYS, TD_EUNSUPPORTED,
                   "with Llama's normaliser, the added token \"%s\" must not be \"normalized\"",
                   added->content);
        r->spellings[added->id] =
            td_string_of(added->flags & TD_TOKEN_SPECIAL ? "" : added->content);
    }
    for (unsigned byte = 0; r->start && byte < TD_COUNT(r->byte_ids); byte++) {
        char name[sizeof "<0xFF>"];
        snprintf(name, sizeof name, "<0x%02X>", byte);
        TD_TRY(td_draft_find(d, name, &r->byte_ids[byte]));
        d->all_bytes[byte] = (char)byte;
        r->spellings[r->byte_ids[byte]] = (td_string){&d->all_bytes[byte], 1};
    }
    return TD_OK;
}
