#include "models/graph/numbers.h"
#include "models/levelled/reference.h"

static td_domain domain(const td_format *format, const td_port *port) {
    (void)port;
    return (td_domain){td_levelled_range_end(format, 0), td_levelled_range_end(format, 1), false};
}

static double word_value(const td_format *format, uint64_t word) {
    (void)format;
    return td_levelled_word_value(word);
}

const td_number_system td_levelled_numbers = {.name = "he",
                                              .domain = domain,
                                              .encode = td_levelled_encode,
                                              .word_value = word_value,
                                              .check = td_levelled_check,
                                              .reference = td_levelled_reference};
