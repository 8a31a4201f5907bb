/* Which conversation a decoder's job takes, how large that is, and what becomes of it afterwards.
 */
#ifndef TD_DAEMON_DATA_OWNER_CONVERSATIONS_H
#define TD_DAEMON_DATA_OWNER_CONVERSATIONS_H

#include "daemon/data_owner/batching.h"
#include "daemon/data_owner/generation.h"

/* As td_batching_advance. The job has started once it has its conversation and its quota. */
TD_RESULT td_conversation_take(td_job *job, uint64_t passing_bytes, td_attempt *attempt);

/* For a job that has ended. If it asked for that, its conversation stays, as a run that is ahead
 * and so may be evicted. One that left its range stays too, or the model owner would notice, but
 * under an id that nobody has. */
TD_RESULT td_conversation_rest(td_job *job, bool in_range);

/* Gives back those that have been idle for limits.chat_seconds. */
void td_conversations_expire(td_data_owner_session *session);

#endif
