/* The common chat templates, known by the expressions that write a message. */
#include <stdio.h>
#include <string.h>

#include "base/json.h"
#include "models/chat/form.h"

#define CONTENT "message['content']"
#define ROLE "message['role']"
#define HEADER(role) "<|start_header_id|>" role "<|end_header_id|>\n\n"
#define ALL_ROLES 7

/* These stand for the template's bos_token and eos_token. */
#define BEGIN "\1"
#define END "\2"

static const struct {
    const char *const *signs; /* all of which its template has */
    td_chat_form form;
} known[] = {
    {TD_JSON_NAMES("'<|im_start|>'+" ROLE "+'\n'+" CONTENT "+'<|im_end|>",
                   "'<|im_start|>assistant\n'"),
     {TD_CHAT_TURNS,
      0,
      {"ChatML", BEGIN, "<|im_start|>system\n", "<|im_start|>user\n", "<|im_start|>assistant\n",
       "<|im_end|>\n", "<|im_end|>\n", "<|im_end|>\n", "<|im_start|>assistant\n"}}},
    {TD_JSON_NAMES("'<|start_header_id|>'+" ROLE "+'<|end_header_id|>\n\n'+" CONTENT
                   "|trim+'<|eot_id|>'",
                   "'" HEADER("assistant") "'"),
     {TD_CHAT_TURNS,
      ALL_ROLES,
      {"Llama 3", BEGIN, HEADER("system"), HEADER("user"), HEADER("assistant"), "<|eot_id|>",
       "<|eot_id|>", "<|eot_id|>", HEADER("assistant")}}},
    {TD_JSON_NAMES("' [INST] '+" CONTENT "+' [/INST]'", "' '+" CONTENT "+eos_token",
                   "loop.first and system_message"),
     {TD_CHAT_SYSTEM_FIRST, 0, {"Mistral 1", BEGIN, "", " [INST] ", " ", "", " [/INST]", END}}},
    {TD_JSON_NAMES("'[INST] '+" CONTENT "+'[/INST]'", "' '+" CONTENT "|trim+eos_token",
                   "loop.last and system_message"),
     {TD_CHAT_SYSTEM_LAST,
      1 << TD_ROLE_ASSISTANT,
      {"Mistral 3", BEGIN, "", "[INST] ", " ", "", "[/INST]", END}}},
    {TD_JSON_NAMES("'[INST]'+" CONTENT "+'[/INST]'", "{{- " CONTENT "+eos_token",
                   "loop.last and system_message"),
     {TD_CHAT_SYSTEM_LAST, 0, {"Mistral NeMo", BEGIN, "", "[INST]", "", "", "[/INST]", END}}},
    {TD_JSON_NAMES("'<|user|>\n'+" CONTENT "+eos_token }}\n",
                   "'<|assistant|>\n'+" CONTENT "+eos_token }}\n", "'<|assistant|>' }}\n"),
     {TD_CHAT_TURNS,
      0,
      {"Zephyr", BEGIN, "<|system|>\n", "<|user|>\n", "<|assistant|>\n", END "\n", END "\n",
       END "\n", "<|assistant|>\n"}}},
};

/* A template with one of these writes more than its form says. */
static const char *const strange[] = {"think", "reasoning", "default_system", "system_prompt"};

/* One spelling for what Jinja reads alike. It is less than twice as long. */
static void simplify(const char *from, char *to) {
    static const char *const same[][2] = {{"\\n", "\n"},
                                          {"\"", "'"},
                                          {"  + ", "+"},
                                          {" + ", "+"},
                                          {"+ ", "+"},
                                          {" | ", "|"},
                                          {"message.content", CONTENT},
                                          {"message.role", ROLE}};
    while (*from) {
        size_t i = 0;
        while (i < TD_COUNT(same) && strncmp(from, same[i][0], strlen(same[i][0])) != 0)
            i++;
        if (i < TD_COUNT(same))
            to = stpcpy(to, same[i][1]), from += strlen(same[i][0]);
        else
            *to++ = *from++;
    }
}

static td_status set_text(td_chat_form *form, size_t which, const char *text, size_t len_bytes) {
    free(form->texts[which]);
    form->texts[which] = strndup(text, len_bytes);
    TD_REQUIRE(form->texts[which], TD_ENOMEM, "out of memory");
    return TD_OK;
}

/* A system turn that the template spells out is the default. One that is put together from parts
 * must have nothing but the message in it, or Llama's dates. */
static bool find_default(const char *template, const td_chat_form *form, td_string *system) {
    const char *before = form->texts[TD_CHAT_BEFORE + TD_ROLE_SYSTEM];
    const char *after = form->texts[TD_CHAT_AFTER + TD_ROLE_SYSTEM];
    for (const char *at = template; *before && (at = strstr(at, before));) {
        at += strlen(before);
        size_t len_bytes = strcspn(at, "'"), tail_bytes = strlen(after);
        if (!len_bytes)
            continue;
        if (len_bytes < tail_bytes || strncmp(at + len_bytes - tail_bytes, after, tail_bytes) != 0)
            return false;
        *system = (td_string){at, len_bytes - tail_bytes};
    }
    return system->len_bytes < TD_MAX_CHAT_TEXT_BYTES;
}

static td_status find_dates(const char *template, td_chat_form *form, bool *understood) {
    static const char line[] = "Cutting Knowledge Date: December 2023\nToday Date: ";
    static const char date[] = "26 Jul 2024";
    bool today = strstr(template, "strftime_now");
    if (!strstr(template, "'Cutting Knowledge Date: December 2023\n'")) {
        *understood &= !today && !strstr(template, "Date");
        return TD_OK;
    }
    *understood &= strstr(template, "'Today Date: '+date_string+'\n\n'") &&
                   strstr(template, today ? "strftime_now('%d %b %Y')" : date);
    TD_TRY(set_text(form, TD_CHAT_DATE_LINE, line, sizeof line));
    return set_text(form, TD_CHAT_DATE, date, today ? 0 : sizeof date);
}

static td_status fill_in(const char *template, const char *begin, const char *end,
                         td_chat_form *form, bool *understood) {
    for (size_t i = 0; i < TD_CHAT_TEXTS; i++) {
        char text[TD_MAX_CHAT_TEXT_BYTES], first = *form->texts[i];
        if (first != *BEGIN && first != *END)
            continue;
        const char *token = first == *END ? end : strstr(template, "bos_token") ? begin : "";
        *understood &= token && strlen(token) < TD_MAX_CHAT_TEXT_BYTES / 2;
        snprintf(text, sizeof text, "%s%s", token ? token : "", form->texts[i] + 1);
        TD_TRY(set_text(form, i, text, sizeof text));
    }
    td_string system = {"", 0};
    *understood &= find_default(template, form, &system);
    for (size_t i = 0; i < TD_COUNT(strange); i++)
        *understood &= !strstr(template, strange[i]);
    TD_TRY(set_text(form, TD_CHAT_DEFAULT_SYSTEM, system.bytes, system.len_bytes));
    return find_dates(template, form, understood);
}

/* By a word that no known form has, or else by its first marker. */
static td_status name_unknown(const char *template, td_chat_form *form) {
    enum { MOST_BYTES = 32 };
    const char *mark = template;
    while ((mark = strchr(mark, '\'')) && !strchr("<[#", mark[1] ? mark[1] : ' '))
        mark++;
    mark = mark ? mark + 1 : template;
    for (size_t i = 0; i < TD_COUNT(strange); i++)
        mark = strstr(template, strange[i]) ? strange[i] : mark;
    td_chat_form_clear(form);
    TD_TRY(td_chat_form_copy(&(td_chat_form){.kind = TD_CHAT_UNKNOWN}, form));
    TD_TRY(set_text(form, TD_CHAT_NAME, mark, TD_MIN(strcspn(mark, "'\n"), (size_t)MOST_BYTES)));
    td_utf8_repair(form->texts[TD_CHAT_NAME]);
    return TD_OK;
}

td_status td_chat_form_recognise(const char *given, const char *begin, const char *end,
                                 td_chat_form *form) {
    TD_AUTO(td_drop) char *template = NULL;
    TD_ALLOC(template, 2 * strlen(given) + 1);
    simplify(given, template);
    for (size_t i = 0; i < TD_COUNT(known); i++) {
        bool understood = true;
        for (const char *const *sign = known[i].signs; *sign; sign++)
            understood &= strstr(template, *sign) != NULL;
        if (!understood)
            continue;
        TD_TRY(td_chat_form_copy(&known[i].form, form));
        TD_TRY(fill_in(template, begin, end, form, &understood));
        if (understood)
            return TD_OK;
        break;
    }
    return name_unknown(template, form);
}
