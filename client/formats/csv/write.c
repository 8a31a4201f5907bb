#include "client/formats/csv/write.h"

#include <ctype.h>
#include <math.h>
#include <string.h>

static void start_cell(td_csv_writer *writer) {
    if (writer->in_row)
        fputc(writer->decimal_comma ? ';' : ',', writer->out);
    writer->in_row = true;
}

/* MARCH1, Sept 2 and dec-10 would become dates. */
static bool starts_as_a_date(const char *text) {
    static const char *const months[] = {"january",   "february", "march",    "april",
                                         "may",       "june",     "july",     "august",
                                         "september", "october",  "november", "december"};
    size_t letters = 0;
    while (isalpha((unsigned char)text[letters]))
        letters++;
    const char *rest = text + letters + strspn(text + letters, " -/.,");
    for (size_t i = 0; letters >= 3 && i < TD_COUNT(months); i++)
        if (!strncasecmp(text, months[i], letters))
            return isdigit((unsigned char)*rest);
    return false;
}

static bool stays_text(const char *text) {
    unsigned char first = (unsigned char)*text;
    if (first >= 0x80) /* these lead the currency signs, the minus sign and the full-width forms */
        return first != 0xc2 && first != 0xe2 && first != 0xef;
    if (first == '.')
        return !isdigit((unsigned char)text[1]);
    if (!isalpha(first))
        return !first || first == '/' || first == '_';
    return strcasecmp(text, "true") != 0 && strcasecmp(text, "false") != 0 &&
           !starts_as_a_date(text);
}

void td_csv_put_text(td_csv_writer *writer, const char *text) {
    start_cell(writer);
    fputs(stays_text(text) ? "\"" : "\"'", writer->out);
    for (; *text; text++) {
        if (*text == '"')
            fputc('"', writer->out);
        fputc(*text, writer->out);
    }
    fputc('"', writer->out);
}

void td_csv_put_number(td_csv_writer *writer, double number, int digits) {
    char text[40];
    start_cell(writer);
    snprintf(text, sizeof text, "%.*g", digits, number);
    char *point = strchr(text, '.');
    if (point && writer->decimal_comma)
        *point = ',';
    fputs(isnan(number) ? "" : text, writer->out);
}

void td_csv_end_row(td_csv_writer *writer) {
    fputc('\n', writer->out);
    writer->in_row = false;
}
