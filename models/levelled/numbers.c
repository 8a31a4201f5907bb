#include "models/graph/numbers.h"
#include "models/levelled/reference.h"

static td_domain domain(const td_format *format, const td_port *port) {
    (void)port;
    return (td_domain){td_levelled_range_end(format, 0), td_levelled_range_end(format, 1), false};
}

const td_number_system td_levelled_numbers = {.name = "he",
                                              .domain = domain,
                                              .encode = td_levelled_encode,
                                              .word_value = td_levelled_word_value,
                                              .check = td_levelled_check,
                                              .reference = td_levelled_reference};
