#include "base/status.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static _Thread_local char message[TD_ERROR_BYTES];

void td_error_format(const char *format, ...) {
    char text[TD_ERROR_BYTES]; /* an argument may be the old message */
    va_list args;
    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);
    memcpy(message, text, strlen(text) + 1);
}

void td_error_prefix(const char *format, ...) {
    char context[TD_ERROR_BYTES / 2];
    va_list args;
    va_start(args, format);
    vsnprintf(context, sizeof context, format, args);
    va_end(args);
    td_error_format("%s: %s", context, message);
}

const char *td_error_text(void) {
    return message;
}

const char *td_code_name(enum td_code code) {
#define TD_CODE_TEXT(name, text) text,
    static const char *const names[] = {"success", TD_CODE_MAP(TD_CODE_TEXT)};
    return names[code];
}

void td_error_save(td_error *error, td_status status) {
    error->code = status.code;
    snprintf(error->text, sizeof error->text, "%s", status.code ? message : "");
}

td_status td_error_raise(const td_error *error) {
    return error->code ? td_fail(error->code, "%s", error->text) : TD_OK;
}
