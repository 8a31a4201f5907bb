/* What the daemon asks of a worker. Both are the same release on the same kind of processor, so
 * arguments travel as they lie in memory, and a worker trusts them as it would its own.
 *
 * Each call has one answer, under its id. The calls of one line run in order, on one thread. */
#ifndef TD_ENGINE_CLUSTER_CALLS_H
#define TD_ENGINE_CLUSTER_CALLS_H

#include "base/log.h"
#include "engine/devices/choice.h"
#include "he/bfv/ops.h"

/* After each: its body, its bulk, and then the answer's. */
typedef enum {
    /* On line 0. */
    TD_CALL_GREET,   /* td_greeting; td_rank_offer */
    TD_CALL_RATE,    /* none; its CPU's speed, a double */
    TD_CALL_ECHO,    /* any bulk; the same */
    TD_CALL_KEYS,    /* td_keys_call, the wire; none. The keys are known by this call's id */
    TD_CALL_WEIGHTS, /* td_conv, the values; none. Likewise */
    TD_CALL_FORGET,  /* such an id; none */
    TD_CALL_GOODBYE,
    /* On a line that is borrowed for the call. */
    TD_CALL_APPLY,   /* td_apply_call, the request; as bulk the reply and the piece's share */
    TD_CALL_PRODUCT, /* td_product_call, x; as bulk what is to be added to y */
    /* On a line that is a queue of levelled BFV from the first of these to the last. */
    TD_CALL_OPEN,     /* td_bfv_spec; none */
    TD_CALL_ALLOCATE, /* a size_t of bytes; the address */
    TD_CALL_PASSES,   /* td_pass_calls, their uploads; as bulk their downloads */
    TD_CALL_CLOSE,
} td_call_kind;

enum { TD_MOST_LINES = 1024, TD_MOST_RANK_DEVICES = 16 };

typedef struct {
    char release[32]; /* first, so that any release can tell another */
    bool cpu_only;
    td_log_level log_level;
    td_log_format log_format;
    double stall_seconds;
} td_greeting;

typedef struct {
    char host[64];
    uint32_t device_count;
    struct {
        bool is_card;
        char name[128];
        double speed; /* of a card; as in td_device, like the next */
        uint64_t free_bytes;
    } devices[TD_MOST_RANK_DEVICES];
} td_rank_offer;

typedef struct {
    uint32_t set;
    td_seed uniform;
} td_keys_call;

typedef struct {
    uint64_t keys, weights;
    td_piece piece;
    td_seed seed;
    bool has_fractions;
} td_apply_call;

typedef struct {
    uint64_t weights;
    uint32_t ring_bits, shift, batch;
} td_product_call;

/* ---- Levelled BFV ---- */

/* A queue has this many calls of passes under way, and each takes the next of as many slots. A slot
 * holds the call's uploads, and after them its downloads. */
enum { TD_SLOTS = 4, TD_SLOT_WORDS = 1 << 20, TD_SLOT_ALIGNMENT_WORDS = 64 };

typedef enum {
    TD_PASS_UPLOAD, /* from `at`; a download's `at` counts from the end of the uploads */
    TD_PASS_DOWNLOAD,
    TD_PASS_COPY,
    TD_PASS_CLEAR,
    TD_PASS_FREE,
    TD_PASS_PACK,
    TD_PASS_UNPACK,
    TD_PASS_TRANSFORM,
    TD_PASS_SAMPLE,
    TD_PASS_BLEND,
    TD_PASS_DOT,
    TD_PASS_TENSOR,
    TD_PASS_CONVERT,
    TD_PASS_MIX,
} td_pass_kind;

/* Its addresses are the worker's. */
typedef struct {
    td_pass_kind kind;
    td_bfv_batch batch;
    union {
        struct {
            td_bfv_span to, from;
            size_t words, at;
        } move;
        td_bfv_sample sample;
        td_bfv_blend blend;
        td_bfv_dot dot;
        td_bfv_tensor tensor;
        td_bfv_convert convert;
        td_bfv_mix mix;
    };
} td_pass_call;

#endif
