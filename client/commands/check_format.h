/* The part of `tandem check` about a network's number formats. */
#ifndef TD_CLIENT_COMMANDS_CHECK_FORMAT_H
#define TD_CLIENT_COMMANDS_CHECK_FORMAT_H

#include "client/commands/check_report.h"

/* With inputs it leaves the operands with fitted formats, unless the description states a format
 * that suits them and `refit` is false. */
TD_RESULT td_check_format(td_json_builder *report, td_operands *operands, bool refit);

#endif
