/* A request's texts on their way to ids. They are tokenised off the main loop. */
#ifndef TD_DAEMON_API_TEXTS_H
#define TD_DAEMON_API_TEXTS_H

#include "daemon/api/calls.h"
#include "daemon/tokenizer.h"
#include "proto/inference.pb-c.h"

typedef struct td_api_texts td_api_texts;

typedef void td_api_texts_done(void *context, td_status status);

struct td_api_texts {
    td_text_sample *samples;
    uint32_t count;
    char *bytes; /* of all samples, in secret memory */
    size_t len_bytes;
    td_offered_tokenizer *tokenizer;
    td_tokens tokens; /* once they are done */

    /* A decoder's prompt is one text or a chat's messages, and gives these in place of tokens. */
    uint32_t *ids, most_ids, id_count;
    td_chat_message *messages; /* their roles are set beforehand */
    td_chat_form form;

    td_api *api; /* which counts them while they wait */
    uv_work_t work;
    td_api_texts_done *done; /* set while they are being tokenised */
    void *context;
    atomic_bool abandoned;
    td_error error;
};

/* Whether it has an input "text" that is not one of the graph's. */
bool td_api_has_texts(const Inference__ModelInferRequest *request, const td_graph *graph);

/* Copies them. */
TD_RESULT td_api_texts_new(const Inference__ModelInferRequest *request, uint32_t max_samples,
                           td_api_texts **texts);

TD_RESULT td_api_texts_copy(const ProtobufCBinaryData *given, uint32_t count, td_api_texts **texts);

/* Calls `done` later, with the message as this thread's last error, unless they are freed first.
 * Fails if too many wait. */
TD_RESULT td_api_texts_tokenise(td_api_texts *texts, td_api *api, td_offered_tokenizer *tokenizer,
                                td_api_texts_done *done, void *context);

/* td_api_find for texts that are done. The session may have given way to another meanwhile. */
TD_RESULT td_api_texts_find_model(const td_api_texts *texts, const char *name, const char *version,
                                  const td_offer **offer);

/* At any time. Accepts NULL. */
void td_api_texts_free(td_api_texts *texts);
TD_DEFINE_DROP(td_api_texts)

#endif
