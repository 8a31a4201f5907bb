/* The back ends of a daemon, and which of them takes what. The choice is local: both give the same
 * bytes, so the peer never needs to know. */
#ifndef TD_DAEMON_DEVICES_H
#define TD_DAEMON_DEVICES_H

#include "daemon/config.h"
#include "he/backend.h"
#include "mpc/party.h"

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
    td_gate *gate;
    unsigned threads;
    td_backend *backends[TD_PLACES]; /* NULL for one that is not in use */
    td_calibration calibration[TD_PLACES];
    td_he_params *params[65]; /* by ring */
} td_devices;

/* A GPU is used only after it has given the CPU's bytes. With `auto`, one that is missing or fails
 * is logged and left out; with `cuda` that is an error. */
TD_RESULT td_devices_init(td_devices *devices, td_device_choice choice, unsigned threads);
void td_devices_clear(td_devices *devices);

/* On any thread. The parameters last as long as `devices`. */
TD_RESULT td_devices_params(td_devices *devices, uint32_t ring_bits, const td_he_params **params);

/* The GPU if there is one. */
td_place td_devices_best(const td_devices *devices);
td_place td_devices_place_piece(const td_devices *devices, td_role role, const td_piece *piece);
td_place td_devices_place_product(const td_devices *devices, const td_conv *conv, uint32_t batch);

/* daemon/calibrate.c: runs a few small layers on both back ends, compares all that they produce,
 * and with `timed` fills in the calibration. */
TD_RESULT td_devices_try(td_devices *devices, const td_he_params *params, bool timed);
void td_piece_sizes(td_role role, const td_piece *piece, double sizes[2]);
void td_product_sizes(const td_conv *conv, uint32_t batch, double sizes[2]);

#endif
