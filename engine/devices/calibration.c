/* The GPU's self-test, which doubles as the calibration. Its keys and weights are throwaways. */
#include <math.h>
#include <string.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/random.h"
#include "engine/devices/devices.h"

enum { TIMED_REPEATS = 3, RING_BITS = 44, WIDE_RING_BITS = 60, NORM_BITS = 22 };

typedef struct {
    td_backend *backend;
    td_he_secret *secret;
    td_he_keys *keys;
    td_he_weights *weights;
    td_scratch outputs;
} side;

typedef struct {
    td_devices *devices;
    const td_he_params *params;
    td_seed seed;
    unsigned repeats;
    side sides[TD_PLACES];
    int32_t *weights;
} trial;

static void trial_clear(trial *t) {
    for (td_place place = 0; place < TD_PLACES; place++) {
        td_resident_free(t->sides[place].secret);
        td_resident_free(t->sides[place].keys);
        td_resident_free(t->sides[place].weights);
        td_scratch_clear(&t->sides[place].outputs);
    }
    free(t->weights);
}

static td_status compare(const trial *t, size_t len_bytes, const char *what) {
    TD_REQUIRE(
        !memcmp(t->sides[TD_ON_CPU].outputs.bytes, t->sides[TD_ON_GPU].outputs.bytes, len_bytes),
        TD_EDEVICE, "its %s differ from the CPU's", what);
    return TD_OK;
}

static td_status make_keys(trial *t, uint32_t set) {
    if (t->params && t->params->c.set == set)
        return TD_OK;
    TD_TRY(td_devices_params(t->devices, set, &t->params));
    size_t len_bytes = td_he_keys_bytes(&t->params->c);
    for (side *s = t->sides; s < t->sides + TD_PLACES; s++) {
        td_backend *b = s->backend;
        td_resident_free(TD_TAKE(s->secret));
        td_resident_free(TD_TAKE(s->keys));
        TD_TRY(td_scratch_reserve(&s->outputs, len_bytes));
        TD_TRY(b->secret_new(b, t->params, &t->seed, &s->secret));
        TD_TRY(b->keys_export(b, s->secret, &t->seed, &t->seed, (uint64_t *)s->outputs.bytes));
        TD_TRY(b->keys_import(b, t->params, &t->seed, (uint64_t *)s->outputs.bytes, &s->keys));
    }
    return compare(t, len_bytes, "keys");
}

static td_status make_layer(trial *t, const td_conv *conv, size_t output_words) {
    size_t count = conv->out_channels * td_conv_fan_in(conv);
    free(TD_TAKE(t->weights));
    TD_ALLOC(t->weights, count);
    td_random_stream(&t->seed, 0, 0, t->weights, count * sizeof *t->weights);
    for (size_t i = 0; i < count; i++)
        t->weights[i] >>= 15;
    for (side *s = t->sides; s < t->sides + TD_PLACES; s++) {
        td_resident_free(TD_TAKE(s->weights));
        TD_TRY(s->backend->weights_new(s->backend, conv, t->weights, &s->weights));
        TD_TRY(td_scratch_reserve(&s->outputs, 8 * output_words));
        memset(s->outputs.bytes, 0, 8 * output_words);
    }
    return TD_OK;
}

static td_conv square(uint32_t channels, uint32_t size, uint32_t kernel) {
    td_axis axis = {size, size, kernel, 1, 1, kernel / 2};
    return (td_conv){channels, channels, 1, axis, axis};
}

/* One measurement: the sizes of a call, and its best time. */
typedef struct {
    double sizes[2], seconds;
} point;

static void keep_best(point *p, double seconds) {
    p->seconds = p->seconds > 0 ? fmin(p->seconds, seconds) : seconds;
}

static td_status try_encrypted(trial *t, td_conv conv, uint32_t ring_bits,
                               point points[TD_PLACES][2]) {
    td_tiling tiling;
    TD_TRY(td_tiling_plan(&(td_he_layer){conv, ring_bits, NORM_BITS, 1, true}, 1, 0.02, &tiling));
    TD_TRY(make_keys(t, tiling.set));
    td_piece piece = td_tiling_piece(&tiling, 0);
    size_t request_words = td_piece_request(&piece).words, count = td_conv_out_count(&conv);
    size_t words = 5 * count + request_words + td_piece_reply(&piece).words;
    TD_TRY(make_layer(t, &conv, words));
    for (unsigned i = 0; i < t->repeats * TD_PLACES; i++) {
        const side *s = &t->sides[i / t->repeats];
        td_backend *b = s->backend;
        uint64_t *drawn = (uint64_t *)s->outputs.bytes, *request = drawn + 5 * count;
        uint64_t *reply = request + request_words;
        td_he_share shares[2];
        for (size_t role = 0; role < 2; role++)
            shares[role] =
                (td_he_share){drawn + (1 + role) * count,
                              ring_bits == RING_BITS ? NULL : drawn + (3 + role) * count};
        double start = td_clock_seconds();
        TD_TRY(b->encrypt(b, s->secret, &piece, &t->seed, &t->seed, request, drawn));
        double sent = td_clock_seconds();
        TD_TRY(b->apply(b, s->keys, s->weights, &piece, &t->seed, request, reply, shares[0]));
        double applied = td_clock_seconds() - sent;
        TD_TRY(b->decrypt(b, s->secret, &piece, reply, shares[1]));
        point *mine = points[i / t->repeats];
        keep_best(&mine[TD_DATA_OWNER], td_clock_seconds() - start - applied);
        keep_best(&mine[TD_MODEL_OWNER], applied);
        for (td_role role = 0; role < 2; role++)
            td_piece_sizes(role, &piece, mine[role].sizes);
    }
    return compare(t, 8 * words, "encrypted products");
}

static td_status try_product(trial *t, td_conv conv, point points[TD_PLACES]) {
    size_t count = td_conv_out_count(&conv);
    TD_TRY(make_layer(t, &conv, 2 * count));
    for (td_place place = 0; place < TD_PLACES; place++) {
        const side *s = &t->sides[place];
        uint64_t *y = (uint64_t *)s->outputs.bytes, *x = y + count;
        td_random_stream(&t->seed, 1, 0, x, 8 * count);
        TD_AUTO(td_resident_drop) td_resident *pin = td_backend_try_pin(s->backend, y, 16 * count);
        (void)pin; /* as a run's tensors are */
        for (unsigned i = 0; i < t->repeats; i++) {
            double start = td_clock_seconds();
            TD_TRY(s->backend->product(s->backend, s->weights, RING_BITS, 0, 1, x, y));
            keep_best(&points[place], td_clock_seconds() - start);
        }
        td_product_sizes(&conv, 1, points[place].sizes);
        for (size_t i = 0; i < count; i++)
            y[i] &= td_low_mask(RING_BITS);
    }
    return compare(t, 8 * count, "plain products");
}

/* Sets each[which] so that the timing passes through a point where that size dominates. */
static void fit(td_timing *timing, const point *smallest, const point *large, int which) {
    double known =
        smallest->seconds + timing->each[!which] * (large->sizes[!which] - smallest->sizes[!which]);
    timing->each[which] =
        fmax(large->seconds - known, 0) / (large->sizes[which] - smallest->sizes[which]);
    timing->fixed = smallest->seconds - timing->each[0] * smallest->sizes[0] -
                    timing->each[1] * smallest->sizes[1];
}

td_status td_devices_try(td_devices *devices, td_backend *card, bool timed,
                         td_calibration measured[TD_PLACES]) {
    td_backend *backends[TD_PLACES] = {devices->cpu, card};
    TD_AUTO(trial_clear) trial t = {devices, .repeats = 1};
    for (td_place place = 0; place < TD_PLACES; place++)
        t.sides[place].backend = backends[place];
    TD_TRY(td_random_bytes(&t.seed, sizeof t.seed));

    point small[TD_PLACES][2] = {0}, large[TD_PLACES][2] = {0}, other_degree[TD_PLACES][2] = {0};
    point tiny[TD_PLACES] = {0}, wide[TD_PLACES] = {0}, deep[TD_PLACES] = {0};
    TD_TRY(try_encrypted(&t, square(4, 20, 3), WIDE_RING_BITS, other_degree));
    t.repeats = timed ? TIMED_REPEATS : 1;
    TD_TRY(try_encrypted(&t, square(2, 1, 1), RING_BITS, small));
    TD_TRY(try_encrypted(&t, square(16, 54, 3), RING_BITS, large));
    TD_TRY(try_product(&t, square(2, 1, 1), tiny));
    TD_TRY(try_product(&t, square(16, 112, 1), wide));
    TD_TRY(try_product(&t, square(192, 14, 3), deep));

    for (td_place place = 0; place < TD_PLACES; place++) {
        td_calibration *c = &measured[place];
        *c = (td_calibration){0};
        for (td_role role = 0; role < 2; role++) {
            fit(&c->encrypted[role], &small[place][role], &large[place][role], 0);
            if (place == TD_ON_CPU) /* in a job the other threads are busy making OTs */
                c->encrypted[role].each[0] *= devices->threads;
        }
        fit(&c->product, &tiny[place], &wide[place], 0);
        fit(&c->product, &tiny[place], &deep[place], 1);
        td_log(TD_LOG_DEBUG,
               "%s: apply %.0f us + %.4f x work; encrypt %.0f us + %.4f x work; product %.0f us + "
               "%.3f ns a value + %.4f ns a multiplication",
               backends[place]->kind, c->encrypted[0].fixed * 1e6, c->encrypted[0].each[0] * 1e6,
               c->encrypted[1].fixed * 1e6, c->encrypted[1].each[0] * 1e6, c->product.fixed * 1e6,
               c->product.each[0] * 1e9, c->product.each[1] * 1e9);
    }
    return TD_OK;
}

/* Long enough for the best try to be one that nothing disturbed. */
static const double rating_seconds = 0.25;

td_status td_devices_rate_cpu(td_devices *devices, double *speed) {
    TD_AUTO(trial_clear) trial t = {devices, .repeats = TIMED_REPEATS};
    t.sides[TD_ON_CPU].backend = t.sides[TD_ON_GPU].backend = devices->cpu;
    point points[TD_PLACES][2] = {0};
    TD_TRY(td_random_bytes(&t.seed, sizeof t.seed));
    const double start = td_clock_seconds();
    for (*speed = 0; !*speed || td_clock_seconds() - start < rating_seconds;) {
        TD_TRY(try_encrypted(&t, square(16, 54, 3), RING_BITS, points));
        const point *first = &points[0][TD_MODEL_OWNER], *second = &points[1][TD_MODEL_OWNER];
        *speed = fmax(*speed, first->sizes[0] / fmin(first->seconds, second->seconds));
    }
    return TD_OK;
}
