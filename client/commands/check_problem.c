/* The part of `tandem check` that says why a model cannot run. */
#include "client/commands/check_report.h"

#include "models/onnx/import.h"

static void put_unsupported(void *context, const char *kind, const char *name, const char *reason) {
    td_json_builder *report = context;
    cJSON *entry = td_put_object(report, cJSON_GetObjectItem(report->root, "unsupported"), NULL);
    td_put_text(report, entry, "name", name);
    td_put_text(report, entry, "kind", kind);
    td_put_text(report, entry, "reason", *reason ? reason : "this operator is not supported");
}

/* The problem's own text may be too short to name them all. It stands if they cannot be listed. */
void td_check_put_problem(td_json_builder *report, const td_operands *operands,
                          const td_error *problem) {
    td_put_text(report, report->root, "problem", problem->text);
    td_put_array(report, report->root, "unsupported");
    if (problem->code == TD_EUNSUPPORTED && operands->description && !operands->model)
        (void)!td_onnx_list_unsupported(operands->description, put_unsupported, report).code;
}
