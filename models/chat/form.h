/* How a model lays a chat out as text. The model owner recognises it in the folder's template, and
 * the data owner fills it in, so neither runs the template's code. */
#ifndef TD_MODELS_CHAT_FORM_H
#define TD_MODELS_CHAT_FORM_H

#include "models/text/tokenizer.h"

typedef enum { TD_ROLE_SYSTEM, TD_ROLE_USER, TD_ROLE_ASSISTANT, TD_CHAT_ROLES } td_chat_role;
#define TD_CHAT_ROLE_NAMES "system", "user", "assistant"

/* A form's texts, in their order on the wire. */
enum {
    TD_CHAT_NAME, /* of the form, or with TD_CHAT_UNKNOWN a mark of the template */
    TD_CHAT_START,
    TD_CHAT_BEFORE, /* a message; one for each role, as of the next */
    TD_CHAT_AFTER = TD_CHAT_BEFORE + TD_CHAT_ROLES,
    TD_CHAT_ANSWER = TD_CHAT_AFTER + TD_CHAT_ROLES, /* what the model goes on from */
    TD_CHAT_DEFAULT_SYSTEM,                         /* for a chat that has none */
    TD_CHAT_DATE_LINE, /* unless empty, the first system message starts with this and the date */
    TD_CHAT_DATE,      /* today's if empty */
    TD_CHAT_TEXTS
};

enum { TD_MAX_CHAT_TEXT_BYTES = 4096 };

typedef enum {
    TD_CHAT_NONE,
    TD_CHAT_UNKNOWN,
    TD_CHAT_TURNS,
    /* User and assistant take turns, and a system message goes into the first or last user's. */
    TD_CHAT_SYSTEM_FIRST,
    TD_CHAT_SYSTEM_LAST,
    TD_CHAT_KINDS
} td_chat_kind;

typedef struct {
    td_chat_kind kind;
    uint32_t trimmed; /* a bit for each role whose messages lose the white space around them */
    char *texts[TD_CHAT_TEXTS]; /* UTF-8; all NULL for TD_CHAT_NONE */
} td_chat_form;

void td_chat_form_clear(td_chat_form *form);
TD_RESULT td_chat_form_copy(const td_chat_form *form, td_chat_form *copy);

/* `begin` and `end` are the template's bos_token and eos_token. A template of no known form gives
 * TD_CHAT_UNKNOWN. */
TD_RESULT td_chat_form_recognise(const char *template, const char *begin, const char *end,
                                 td_chat_form *form);

/* TD_EUNSUPPORTED, and why, for a form that takes no messages. */
TD_RESULT td_chat_form_check(const td_chat_form *form);

typedef struct {
    td_chat_role role;
    td_string content;
} td_chat_message;

/* The ids from which the model writes the next answer. Fails as td_tokenizer_encode does. */
TD_RESULT td_chat_encode(const td_chat_form *form, const td_tokenizer *tokenizer,
                         const td_chat_message *messages, size_t message_count, uint32_t most,
                         uint32_t *ids, uint32_t *count);

#endif
