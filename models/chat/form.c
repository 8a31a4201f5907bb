#include "models/chat/form.h"

#include <stdio.h>
#include <string.h>
#include <time.h>

#include "models/text/lexicon.h"
#include "models/text/unicode.h"

void td_chat_form_clear(td_chat_form *form) {
    for (size_t i = 0; i < TD_CHAT_TEXTS; i++)
        free(form->texts[i]);
    *form = (td_chat_form){0};
}

td_status td_chat_form_copy(const td_chat_form *form, td_chat_form *copy) {
    *copy = (td_chat_form){form->kind, form->trimmed, {0}};
    for (size_t i = 0; form->kind && i < TD_CHAT_TEXTS; i++)
        TD_REQUIRE((copy->texts[i] = strdup(form->texts[i] ? form->texts[i] : "")), TD_ENOMEM,
                   "out of memory");
    return TD_OK;
}

td_status td_chat_form_check(const td_chat_form *form) {
    TD_REQUIRE(form->kind, TD_EUNSUPPORTED,
               "the model has no chat template, so it takes a prompt and no messages");
    TD_REQUIRE(form->kind != TD_CHAT_UNKNOWN, TD_EUNSUPPORTED,
               "the model's chat template, the one with \"%.48s\", is not of a known form (ChatML, "
               "Llama 3, Mistral or Zephyr), so it takes a prompt and no messages",
               form->texts[TD_CHAT_NAME]);
    return TD_OK;
}

/* The text so far, and which of its bytes the caller typed. Without arrays it only counts. */
typedef struct {
    const td_chat_form *form;
    char *bytes;
    uint8_t *typed;
    size_t len_bytes;
    char date[32];
} page;

static void put(page *p, td_string text, bool typed) {
    if (p->bytes && text.len_bytes) {
        memcpy(p->bytes + p->len_bytes, text.bytes, text.len_bytes);
        memset(p->typed + p->len_bytes, typed, text.len_bytes);
    }
    p->len_bytes += text.len_bytes;
}

static void put_own(page *p, const char *text) {
    put(p, (td_string){text, strlen(text)}, false);
}

/* As Python's strip, which also takes the four separators below the space. */
static bool is_blank(int32_t c) {
    return td_unicode_is_space(c) || (c >= 0x1c && c <= 0x1f);
}

static void put_content(page *p, const td_chat_message *message) {
    td_string text = message->content;
    size_t start = 0, end = text.len_bytes;
    bool trims = p->form->trimmed >> message->role & 1;
    for (size_t next = 0; trims && start < end && is_blank(td_unicode_next(text, &next));)
        start = next;
    for (size_t next = end; trims && start < end && is_blank(td_unicode_previous(text, &next));)
        end = next;
    put(p, td_string_part(text, start, end), true);
}

static void put_system_turn(page *p, const td_chat_message *system) {
    char *const *texts = p->form->texts;
    if (!system && !*texts[TD_CHAT_DEFAULT_SYSTEM] && !*texts[TD_CHAT_DATE_LINE])
        return;
    put_own(p, texts[TD_CHAT_BEFORE + TD_ROLE_SYSTEM]);
    if (*texts[TD_CHAT_DATE_LINE]) {
        put_own(p, texts[TD_CHAT_DATE_LINE]);
        put_own(p, *texts[TD_CHAT_DATE] ? texts[TD_CHAT_DATE] : p->date);
        put_own(p, "\n\n");
    }
    if (system)
        put_content(p, system);
    else
        put_own(p, texts[TD_CHAT_DEFAULT_SYSTEM]);
    put_own(p, texts[TD_CHAT_AFTER + TD_ROLE_SYSTEM]);
}

static void put_all(page *p, const td_chat_message *messages, size_t count) {
    const td_chat_form *form = p->form;
    const td_chat_message *system = messages->role == TD_ROLE_SYSTEM ? messages : NULL;
    size_t first = system != NULL, host = form->kind == TD_CHAT_SYSTEM_FIRST ? first : count - 1;
    put_own(p, form->texts[TD_CHAT_START]);
    if (form->kind == TD_CHAT_TURNS)
        put_system_turn(p, system);
    for (size_t i = first; i < count; i++) {
        put_own(p, form->texts[TD_CHAT_BEFORE + messages[i].role]);
        if (system && form->kind != TD_CHAT_TURNS && i == host) {
            put_content(p, system);
            put_own(p, "\n\n");
        }
        put_content(p, &messages[i]);
        put_own(p, form->texts[TD_CHAT_AFTER + messages[i].role]);
    }
    put_own(p, form->texts[TD_CHAT_ANSWER]);
}

static td_status check_messages(const td_chat_form *form, const td_chat_message *messages,
                                size_t count) {
    TD_REQUIRE(count, TD_EINVAL, "there are no messages");
    size_t first = messages->role == TD_ROLE_SYSTEM;
    bool alternate = (count - first) % 2;
    for (size_t i = 0; i < count; i++) {
        size_t valid_bytes = td_unicode_valid_bytes(messages[i].content);
        TD_REQUIRE(valid_bytes == messages[i].content.len_bytes, TD_EINVAL,
                   "message %zu is not valid UTF-8 at byte %zu", i, valid_bytes);
        alternate &= i < first || messages[i].role == TD_ROLE_USER + (i - first) % 2;
    }
    TD_REQUIRE(alternate || form->kind == TD_CHAT_TURNS, TD_EINVAL,
               "after an optional system message, this model's chats go from user to assistant and "
               "back, and end with the user");
    return TD_OK;
}

td_status td_chat_encode(const td_chat_form *form, const td_tokenizer *tokenizer,
                         const td_chat_message *messages, size_t message_count, uint32_t most,
                         uint32_t *ids, uint32_t *count) {
    TD_TRY(td_chat_form_check(form));
    TD_TRY(check_messages(form, messages, message_count));
    page p = {.form = form};
    struct tm today;
    strftime(p.date, sizeof p.date, "%d %b %Y", localtime_r(&(time_t){time(NULL)}, &today));
    put_all(&p, messages, message_count);
    TD_REQUIRE(p.len_bytes <= TD_MAX_TEXT_BYTES, TD_ELIMIT,
               "the chat is too long: the limit is %u tokens and %zu bytes", most,
               TD_MAX_TEXT_BYTES);
    TD_AUTO(td_secret_drop) char *bytes = NULL;
    TD_ALLOC_SECRET(bytes, 2 * p.len_bytes);
    p.bytes = bytes;
    p.typed = (uint8_t *)bytes + p.len_bytes;
    p.len_bytes = 0;
    put_all(&p, messages, message_count);
    return td_tokenizer_encode_typed(tokenizer, (td_string){bytes, p.len_bytes}, p.typed, most, ids,
                                     count);
}
