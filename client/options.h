/* The command line: one table of options, and what a command makes of it. */
#ifndef TD_CLIENT_OPTIONS_H
#define TD_CLIENT_OPTIONS_H

#include <stdio.h>

#include "base/status.h"
#include "base/util.h"
#include "net/grpc/client.h"

typedef struct {
    const char **items;
    size_t count;
} td_option_list;

/* An option that was not given is zero. */
typedef struct {
    const char *const *operands;
    size_t operand_count;
    const char *api, *model, *output, *trace, *write, *state, *system;
    td_option_list texts, stops;
    td_grpc_credentials tls;
    const char *device, *model_owner_device, *data_owner_device, *ot_device, *rounding, *link;
    const char *columns, *decimal, *header;
    uint32_t port, api_port, http_port, threads, memory_mb, top, batch, repeat, tokens;
    uint32_t model_version, max_tokens, generate;
    double wait_seconds, timeout_seconds, temperature;
    unsigned only; /* TD_MEASURE_* */
    bool publish_categories, chat;
    bool json, partial, verbose, help;
} td_options;

enum { TD_MEASURE_COLD = 1, TD_MEASURE_READY = 2, TD_MEASURE_SUSTAINED = 4 };

typedef struct {
    const char *name, *operands, *summary;
    size_t min_operands, max_operands;
    const char *required; /* one option's name, or NULL */
    const char *optional; /* names, with a space between two */
    td_status (*run)(const td_options *options);
} td_command;

/* Reads the words after the command's name, and reorders `words`, which the options point into.
 * Every failure is wrong usage. Clear the options even after one. */
TD_RESULT td_options_parse(const td_command *command, char **words, size_t count,
                           td_options *options);
void td_options_clear(td_options *options);

void td_command_print_usage(const td_command *command, FILE *out);
void td_command_print_help(const td_command *command);

#endif
