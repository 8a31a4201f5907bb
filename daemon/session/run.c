#include "daemon/session/run.h"

td_status td_session_run_new(uint64_t id, td_served *served, const td_plan *plan,
                             td_session_run **run) {
    *run = calloc(1, sizeof **run);
    if (!*run) {
        td_served_put_plan(served, plan);
        return td_fail(TD_ENOMEM, "out of memory");
    }
    (*run)->id = id;
    (*run)->served = served;
    (*run)->plan = plan;
    return TD_OK;
}

td_status td_session_run_reserve(td_session_run *run, td_budget *budget) {
    td_run *secrets;
    TD_TRY(td_run_new(run->served, run->plan, budget, &secrets));
    return td_schedule_init(&run->schedule, run->id, secrets);
}

void td_session_run_free(td_session_run *run) {
    if (!run)
        return;
    td_schedule_clear(&run->schedule);
    td_served_put_plan(run->served, run->plan);
    free(run->seats);
    td_secret_free(run->chat);
    free(run);
}
