/* Text for people: notes, progress, and words that came from a file or a peer. */
#ifndef TD_CLIENT_TERMINAL_H
#define TD_CLIENT_TERMINAL_H

#include <stdio.h>

#include "client/library/remote.h"

/* Writes control characters as \xNN, so that the text cannot steer the terminal. */
void td_print_text(FILE *out, const char *text);

/* The same, but line ends and tabs stay. */
void td_print_lines(FILE *out, const char *text, size_t len_bytes);

/* "tandem: ..." on standard error, escaped likewise; further lines are indented. */
TD_PRINTF(1) void td_note(const char *format, ...);

/* "812 B", "48.3 MB": powers of 1000. Returns `text`. */
#define TD_BYTES_TEXT_BYTES 16
const char *td_bytes_text(uint64_t bytes, char text[TD_BYTES_TEXT_BYTES]);

/* A share as "0.0123%" or "1200%". */
typedef struct {
    char text[16];
} td_percent_text;
td_percent_text td_percent(double share);

/* One line on standard error that says what is going on and for how long, and is erased at the end.
 * NULL stands for no display, and is what td_progress_new returns unless that is a terminal. */
typedef struct td_progress td_progress;

td_progress *td_progress_new(void);
TD_PRINTF(2) void td_progress_set(td_progress *progress, const char *format, ...);
/* A td_remote_job's `watch`: adds the job's phase and percentage until the text is set again. */
bool td_progress_follow(void *progress, const td_remote_progress *job);
void td_progress_free(td_progress *progress);
TD_DEFINE_DROP(td_progress)

#endif
