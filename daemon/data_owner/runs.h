/* A data owner's runs in one session: how they are opened, filled, paid for and given back. A run
 * that has no job and is not ahead is on its way out. */
#ifndef TD_DAEMON_DATA_OWNER_RUNS_H
#define TD_DAEMON_DATA_OWNER_RUNS_H

#include "daemon/data_owner/job.h"

/* As td_session_plan. */
TD_RESULT td_runs_plan(td_data_owner_session *session, td_served *served, uint32_t batch,
                       uint64_t limit_bytes, uint64_t *needed_bytes, const td_plan **plan);

/* Once there is room. Takes over the hold on `plan`, even if it fails. */
TD_RESULT td_runs_open(td_data_owner_session *session, uint32_t model, td_served *served,
                       const td_plan *plan, bool ahead, td_session_run **run);

/* For a decoder's runs, with an Open that has the model and what is particular to them. One that is
 * not yet granted, or a conversation, then takes the seats as they are. */
TD_RESULT td_runs_open_as(td_data_owner_session *session, Tandem__Peer__Open open,
                          td_served *served, const td_plan *plan, td_session_run **run);
TD_RESULT td_runs_seat_as(td_data_owner_session *session, td_session_run *run, const td_seat *seats,
                          uint32_t count);

/* Gives a run that has no seats yet the next `rows` samples of `first` and its companions. It
 * starts once the peer has granted it. */
TD_RESULT td_runs_seat(td_session_run *run, td_job *first, uint32_t rows);
TD_RESULT td_runs_granted(td_data_owner_session *session, td_session_run *run);

/* A run goes on for as long as it has another job. */
void td_runs_unseat(td_job *job);

void td_runs_abandon(td_data_owner_session *session, td_session_run *run);

/* Gives up admitted samples that a job will not spend. */
TD_RESULT td_runs_forfeit(td_data_owner_session *session, uint64_t job, uint32_t samples);

/* Gives back abandoned runs that no lane is working on. */
TD_RESULT td_runs_release(td_data_owner_session *session);

#endif
