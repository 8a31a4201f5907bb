/* The subcommands of `tandem`. docs/commands.md says what each does. */
#ifndef TD_CLIENT_COMMANDS_COMMANDS_H
#define TD_CLIENT_COMMANDS_COMMANDS_H

#include "client/options.h"

TD_RESULT td_command_run(const td_options *options);
TD_RESULT td_command_infer(const td_options *options);
TD_RESULT td_command_generate(const td_options *options);
TD_RESULT td_command_init(const td_options *options);
TD_RESULT td_command_keygen(const td_options *options);
TD_RESULT td_command_status(const td_options *options);
TD_RESULT td_command_check(const td_options *options);
TD_RESULT td_command_bench(const td_options *options);

#endif
