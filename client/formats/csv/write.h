/* CSV that a spreadsheet shows as it was meant. */
#ifndef TD_CLIENT_FORMATS_CSV_WRITE_H
#define TD_CLIENT_FORMATS_CSV_WRITE_H

#include <stdio.h>

#include "base/status.h"
#include "base/util.h"

typedef struct {
    FILE *out;
    bool decimal_comma; /* and semicolons between cells */
    bool in_row;
} td_csv_writer;

/* Text that a spreadsheet would run as a formula, or turn into a number or a date, gets an
 * apostrophe in front; so does text that starts with one, so that it can be taken off again. */
void td_csv_put_text(td_csv_writer *writer, const char *text);
/* NaN leaves the cell empty. */
void td_csv_put_number(td_csv_writer *writer, double number, int digits);
void td_csv_end_row(td_csv_writer *writer);

#endif
