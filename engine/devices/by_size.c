/* Chooses between the CPU and the cards by a call's size, from the timings of calibration.c. */
#include "engine/devices/devices.h"
#include "engine/devices/pool.h"

void td_piece_sizes(td_role role, const td_piece *piece, double sizes[2]) {
    td_piece_work work = td_piece_count(piece);
    sizes[0] = role == TD_MODEL_OWNER ? work.to_apply : work.to_encrypt + work.to_decrypt;
    sizes[1] = 0;
}

/* The CPU's vectors hold eight columns, however few there are. */
void td_product_sizes(const td_conv *conv, uint32_t batch, double sizes[2]) {
    uint64_t columns = (uint64_t)batch * conv->y.out * conv->x.out;
    sizes[0] = (double)batch * (double)(td_conv_in_count(conv) + td_conv_out_count(conv));
    sizes[1] = (double)td_round_up(columns, 8) * conv->out_channels * (double)td_conv_fan_in(conv);
}

static double seconds(const td_timing *timing, const double sizes[2]) {
    return timing->fixed + timing->each[0] * sizes[0] + timing->each[1] * sizes[1];
}

static td_place faster(const td_devices *d, const td_timing *cpu, const td_timing *gpu,
                       const double sizes[2]) {
    td_place best = td_devices_best(d);
    if (!d->backends[TD_ON_CPU] || best == TD_ON_CPU)
        return best;
    td_soonest soonest = {0};
    td_soonest_consider(&soonest, TD_ON_CPU, seconds(cpu, sizes));
    td_soonest_consider(&soonest, TD_ON_GPU, seconds(gpu, sizes));
    return (td_place)soonest.index;
}

td_place td_devices_place_piece(const td_devices *d, td_role role, const td_piece *piece) {
    if (role == TD_MODEL_OWNER && d->pool && d->backends[TD_ON_CPU] &&
        !td_pool_takes(d->pool, piece))
        return TD_ON_CPU;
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
