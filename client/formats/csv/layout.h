/* Finds the table in a text: its delimiter, its header, and the columns that the model takes. */
#ifndef TD_CLIENT_FORMATS_CSV_LAYOUT_H
#define TD_CLIENT_FORMATS_CSV_LAYOUT_H

#include "client/formats/csv/cells.h"
#include "client/formats/csv/read.h"

typedef struct {
    td_csv_cursor data; /* before the first row under the header */
    td_csv_row header;  /* its cells stand over their columns; it has none where there is none */
    size_t width;       /* a row has this many cells, and then only empty ones */
} td_csv_layout;

/* Also fills in the table's columns, and may add remarks. */
TD_RESULT td_csv_layout_find(const char *text, size_t len_bytes, const td_csv_request *request,
                             td_csv_layout *layout, td_csv *table);
void td_csv_layout_clear(td_csv_layout *layout);

/* An empty line, or one that starts with # and holds no number. */
bool td_csv_row_is_filler(const td_csv_row *row);

TD_PRINTF(2) void td_csv_remark(td_csv *table, const char *format, ...);

#endif
