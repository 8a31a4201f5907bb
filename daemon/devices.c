#include "daemon/devices.h"

#include <pthread.h>

#include "gpu/gpu.h"

td_status td_devices_params(td_devices *d, uint32_t ring_bits, const td_he_params **params) {
    TD_REQUIRE(ring_bits < TD_COUNT(d->params), TD_EINVAL, "no ring has %u bits", ring_bits);
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&lock);
    td_status status = d->params[ring_bits]
                           ? TD_OK
                           : td_he_params_new(TD_HE_LOG_N, ring_bits, &d->params[ring_bits]);
    *params = d->params[ring_bits];
    pthread_mutex_unlock(&lock);
    return status;
}

static td_status open_card(td_devices *d, unsigned card, bool timed) {
    const td_he_params *params;
    TD_TRY(td_devices_params(d, TD_FORMAT_DEFAULT.ring_bits, &params));
    TD_TRY_IN(td_backend_cuda_new(card, &d->backends[TD_ON_GPU]), "GPU %u", card);
    td_status status = td_devices_try(d, params, timed);
    if (status.code) {
        td_error_prefix("GPU %u (%s) failed its self-test", card, d->backends[TD_ON_GPU]->name);
        td_backend_free(TD_TAKE(d->backends[TD_ON_GPU]));
    }
    return status;
}

/* Takes the first card that works. */
static td_status open_gpu(td_devices *d, bool timed) {
    unsigned count;
    td_status status = td_gpu_count(&count);
    for (unsigned card = 0; card < count; card++) {
        status = open_card(d, card, timed);
        if (!status.code)
            break;
        td_log(TD_LOG_WARNING, "%s", td_error_text());
    }
    return status;
}

td_status td_devices_init(td_devices *d, td_device_choice choice, unsigned threads) {
    d->threads = threads;
    TD_TRY(td_gate_new(threads, &d->gate));
    TD_TRY(td_backend_cpu_new(threads, d->gate, &d->backends[TD_ON_CPU]));
    if (choice == TD_DEVICE_CUDA) {
        TD_TRY_IN(open_gpu(d, false),
                  "\"device\" is \"cuda\" (\"auto\" would use the CPU instead)");
        td_backend_free(TD_TAKE(d->backends[TD_ON_CPU]));
    } else if (choice == TD_DEVICE_AUTO && open_gpu(d, true).code) {
        td_log(TD_LOG_INFO, "not using a GPU: %s", td_error_text());
    }
    for (td_place place = 0; place < TD_PLACES; place++)
        if (d->backends[place])
            td_log(TD_LOG_INFO, "linear layers can run on %s (%s)", d->backends[place]->kind,
                   d->backends[place]->name);
    return TD_OK;
}

void td_devices_clear(td_devices *d) {
    for (td_place place = 0; place < TD_PLACES; place++)
        td_backend_free(d->backends[place]);
    for (size_t i = 0; i < TD_COUNT(d->params); i++)
        td_he_params_free(d->params[i]);
    td_gate_free(d->gate);
}

td_place td_devices_best(const td_devices *d) {
    return d->backends[TD_ON_GPU] ? TD_ON_GPU : TD_ON_CPU;
}

static double seconds(const td_timing *timing, const double sizes[2]) {
    return timing->fixed + timing->each[0] * sizes[0] + timing->each[1] * sizes[1];
}

static td_place faster(const td_devices *d, const td_timing *cpu, const td_timing *gpu,
                       const double sizes[2]) {
    if (!d->backends[TD_ON_CPU] || !d->backends[TD_ON_GPU])
        return td_devices_best(d);
    return seconds(cpu, sizes) <= seconds(gpu, sizes) ? TD_ON_CPU : TD_ON_GPU;
}

td_place td_devices_place_piece(const td_devices *d, td_role role, const td_piece *piece) {
    double sizes[2];
    td_piece_sizes(role, piece, sizes);
    return faster(d, &d->calibration[TD_ON_CPU].encrypted[role],
                  &d->calibration[TD_ON_GPU].encrypted[role], sizes);
}

td_place td_devices_place_product(const td_devices *d, const td_conv *conv, uint32_t batch) {
    double sizes[2];
    td_product_sizes(conv, batch, sizes);
    return faster(d, &d->calibration[TD_ON_CPU].product, &d->calibration[TD_ON_GPU].product, sizes);
}
