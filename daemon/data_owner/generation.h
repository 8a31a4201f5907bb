/* A job for a decoder: one generation, or for each sample of a request the token that follows it.
 * conversations.h finds it memory, and passes.h moves it on. */
#ifndef TD_DAEMON_DATA_OWNER_GENERATION_H
#define TD_DAEMON_DATA_OWNER_GENERATION_H

#include "daemon/data_owner/job.h"

/* The data owner's secrets of a conversation, by slot. A prompt is padded at its start, with copies
 * of its first token that no other attends to. */
typedef struct td_chat {
    uint8_t id[TD_CONVERSATION_ID_BYTES];
    double idle_since;
    uint32_t *tokens, *positions;
    uint8_t *counts;
    uint8_t *in_prompt; /* after its first slot; not a secret */
} td_chat;

typedef struct td_generation {
    td_generation_order order;    /* for the present sample */
    td_session_run *conversation; /* NULL until it has one */
    td_conversation_sizes sizes;  /* for a new one; all 0 until they are chosen */
    uint32_t width;               /* of a sample in `prompts`, after its length */
    /* Slots: the present prompt's first and the one after it, and the one after the last token. */
    uint32_t first, prompt_end, end;
    uint32_t cached_tokens; /* of the prompt, before `first` */
    bool begun;             /* the prompt's first block is on its way */
    uint32_t spent;         /* rows that were evaluated */
    uint8_t id[TD_CONVERSATION_ID_BYTES];
    bool kept; /* under that id */
    uint32_t prompts[];
} td_generation;

TD_RESULT td_generation_new(td_job *job, const td_job_order *order);

/* Lays the prompt out from slot `first` on, which has that many of its tokens before it. */
void td_generation_place(td_job *job, uint32_t first, uint32_t cached_tokens);

/* Writes the prompt into its conversation's slots. */
void td_generation_write_prompt(const td_job *job);

/* Takes a seat's part of a finished block or pass. As td_job_collect. */
TD_RESULT td_generation_collect(const td_seat *seat, const td_session_run *run);

void td_generation_report(const td_job *job, td_job_result *result);
td_job_progress td_generation_progress(const td_job *job, uint64_t scale);

#endif
