/* One line an event on standard error. Control characters are escaped, so text from a file, a
 * caller or a peer cannot forge a line. */
#ifndef TD_BASE_LOG_H
#define TD_BASE_LOG_H

#include "base/status.h"

typedef enum { TD_LOG_ERROR, TD_LOG_WARNING, TD_LOG_INFO, TD_LOG_DEBUG } td_log_level;

/* Hides the levels after `level`; the default is TD_LOG_INFO. */
void td_log_set_level(td_log_level level);
TD_PRINTF(2) void td_log(td_log_level level, const char *format, ...);

/* Copies text with each control character as \xNN; always terminates, and cuts what does not fit.
 */
void td_escape_controls(char *out, size_t cap_bytes, const char *text);

#endif
