/* What `tandem check` found is one JSON object, whose keys docs/commands.md lists. */
#ifndef TD_CLIENT_CHECK_REPORT_H
#define TD_CLIENT_CHECK_REPORT_H

#include "client/document.h"
#include "client/workbench.h"

/* Each adds its keys to the report's root. */
void td_check_put_ports(td_document *report, const td_graph *graph);
void td_check_put_disclosure(td_document *report, const td_workbench *bench);
void td_check_put_problem(td_document *report, const td_workbench *bench, const td_error *problem);

void td_check_put_outcome(td_document *report, cJSON *parent, const td_drift *drift);

/* The report for people, on standard output. */
void td_check_print(const cJSON *report);

#endif
