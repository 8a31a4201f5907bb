/* The back ends of one party, and which of them takes what. The choice is local: both give the same
 * bytes, so the peer never needs to know. */
#ifndef TD_ENGINE_DEVICES_DEVICES_H
#define TD_ENGINE_DEVICES_DEVICES_H

#include "engine/cluster/ranks.h"
#include "engine/devices/reservations.h"
#include "mpc/party.h"

typedef enum { TD_DEVICE_AUTO, TD_DEVICE_CPU, TD_DEVICE_CUDA } td_device_choice;

typedef enum { TD_ON_CPU, TD_ON_GPU, TD_PLACES } td_place;

/* Seconds for a call: fixed + each[0] * size[0] + each[1] * size[1]. */
typedef struct {
    double fixed, each[2];
} td_timing;

typedef struct {
    td_timing encrypted[2]; /* by role; the size is td_piece_sizes */
    td_timing product;      /* the sizes are values in and out, and multiplications */
} td_calibration;

typedef struct {
    uint32_t number;
    td_backend *backend; /* NULL if it failed at the start */
    /* For engine/devices/ots.h. */
    double ots_a_second; /* 0 unless it makes OTs */
    uint64_t offered_bytes;
    _Atomic double shunned_until; /* since it was out of memory */
} td_card;

typedef struct {
    td_throttle *throttle;
    unsigned threads;
    td_backend *backends[TD_PLACES]; /* NULL for one not in use */
    /* One of those is a pool (engine/devices/pool.h) if there are cards or other ranks: the cards,
     * or without any this host's CPU, and after them the other ranks' devices. */
    td_backend *pool, *cpu;
    td_ranks *ranks;                   /* NULL without workers */
    _Atomic uint64_t *own_evaluations; /* of levelled BFV, that this host had a part in */
    td_calibration calibration[TD_PLACES];
    td_card cards[TD_MAX_DEVICES]; /* those that were tried */
    size_t card_count;
    td_he_params *params[TD_HE_SETS];
    td_reservations *reservations; /* of the cards, or of the CPU in their place */
    td_device_choice ot_choice;
} td_devices;

typedef struct {
    td_device_choice choice;
    unsigned threads;
    const uint32_t *cards; /* the only ones to use, unless the count is 0 */
    size_t card_count;
    td_device_choice ot_choice;
    td_ranks_options ranks; /* unless its transport is NULL */
    bool times_cards;       /* even if there is nothing here to choose between */
} td_device_request;

/* A GPU is used only after it has given the CPU's bytes. One that is missing or fails is logged
 * and left out; with `cuda` it is an error if none is left. */
TD_RESULT td_devices_init(td_devices *devices, const td_device_request *request);
void td_devices_clear(td_devices *devices);

/* On any thread. The parameters last as long as `devices`. */
TD_RESULT td_devices_params(td_devices *devices, uint32_t set, const td_he_params **params);

/* As the back end's `weights_new`, for weights that serve a few pieces. */
TD_RESULT td_devices_brief_weights_new(const td_devices *devices, td_place place,
                                       const td_conv *conv, const int32_t *values,
                                       td_he_weights **weights);

/* The calls that this host's own devices have had, of those that other ranks might take. */
uint64_t td_devices_own_calls(const td_devices *devices);

/* For work that its caller splits: the cards that still work, or else the CPU, and then other
 * ranks' devices. With `cuda` there may be none. Any thread may call these two; drop a card once it
 * has failed with TD_EDEVICE. */
size_t td_devices_list(const td_devices *devices, td_device list[TD_MAX_DEVICES]);
void td_devices_drop(const td_devices *devices, const td_backend *backend);

/* Whether one of `cards` is in use and has not failed. */
bool td_devices_card_works(const td_devices *devices, const td_card *card);

/* The GPUs, unless there is none or the CPU can stand in for the failed ones. */
td_place td_devices_best(const td_devices *devices);
td_place td_devices_place_piece(const td_devices *devices, td_role role, const td_piece *piece);
td_place td_devices_place_product(const td_devices *devices, const td_conv *conv, uint32_t batch);

/* engine/devices/calibration.c: runs a few small layers on the CPU and the card, compares all that
 * they produce, and measures them, with `timed` more carefully. */
TD_RESULT td_devices_try(td_devices *devices, td_backend *card, bool timed,
                         td_calibration measured[TD_PLACES]);
/* As a td_device's, with all threads. */
TD_RESULT td_devices_rate_cpu(td_devices *devices, double *speed);
void td_piece_sizes(td_role role, const td_piece *piece, double sizes[2]);
void td_product_sizes(const td_conv *conv, uint32_t batch, double sizes[2]);

#endif
