/* bench_bfv cpu|cuda [operations|layers|teams]: levelled BFV on one CPU core or one card. Each time
 * is the median of several runs on the host's clock, from the call until the device is idle, and
 * each result is checked by decryption. */
#include <stdio.h>
#include <string.h>

#include "base/clock.h"
#include "gpu/gpu.h"
#include "tests/support/bfv.h"
#include "tests/support/seeded.h"
#include "tests/support/timing.h"

typedef enum { ADD, MULTIPLY, SQUARE, RELINEARISE, PRODUCT, ROTATE, OPERATIONS } operation;
static const char *const NAMES[] = {"add", "multiply", "square", "relinearise", "both", "rotate"};

enum { DISTINCT = 8, RUNS = 5 };
static const td_bfv_key_set KEYS = {true, 1, {1}};
static int64_t x[DISTINCT << TD_BFV_MAX_LOG_N], y[DISTINCT << TD_BFV_MAX_LOG_N];
static uint64_t got[1 << TD_BFV_MAX_LOG_N];
static bool on_card;

typedef struct {
    test_rig rig;
    td_bfv_cts a, b, wide, out;
} bench;

static void bench_clear(bench *s) {
    test_rig_clear(&s->rig);
}

/* Ciphertext i holds the slots of i % DISTINCT. */
static td_status fill(test_rig *rig, td_bfv_cts cts, int64_t *slots) {
    size_t done = TD_MIN(cts.count, DISTINCT);
    TD_TRY(test_rig_encrypt(rig, td_bfv_slice(cts, 0, done), 0, slots));
    for (size_t take; (take = TD_MIN(done, cts.count - done)); done += take)
        TD_TRY(td_bfv_copy(td_bfv_slice(cts, done, take), td_bfv_slice(cts, 0, take)));
    return TD_OK;
}

static td_status bench_init(bench *s, td_backend *backend, td_bfv_spec spec, size_t count) {
    TD_TRY(test_rig_init(&s->rig, backend, spec, KEYS, on_card ? (size_t)1 << 30 : 0));
    TD_TRY(test_rig_array(&s->rig, count, 2, spec.limbs, &s->a));
    TD_TRY(test_rig_array(&s->rig, count, 2, spec.limbs, &s->b));
    TD_TRY(test_rig_array(&s->rig, count, 3, spec.limbs, &s->wide));
    TD_TRY(test_rig_array(&s->rig, count, 2, spec.limbs, &s->out));
    TD_TRY(fill(&s->rig, s->a, x));
    return fill(&s->rig, s->b, y);
}

static td_status run(const bench *s, operation op, size_t count) {
    td_bfv_cts a = td_bfv_slice(s->a, 0, count), b = td_bfv_slice(s->b, 0, count);
    td_bfv_cts wide = td_bfv_slice(s->wide, 0, count), out = td_bfv_slice(s->out, 0, count);
    switch (op) {
    case ADD: return td_bfv_add(out, a, b);
    case MULTIPLY: return td_bfv_multiply(wide, a, b, 0, NULL);
    case SQUARE: return td_bfv_multiply(wide, a, a, 0, NULL);
    case RELINEARISE: return td_bfv_relinearise(out, wide, s->rig.keys); /* of the squares */
    case PRODUCT: return td_bfv_multiply(out, a, b, 0, s->rig.keys);
    default: return td_bfv_rotate(out, a, 1, s->rig.keys);
    }
}

static td_status check(const bench *s, operation op, size_t index) {
    size_t n = s->rig.params->n, at = index % DISTINCT * n;
    td_bfv_cts result = op == MULTIPLY || op == SQUARE ? s->wide : s->out;
    TD_TRY(td_bfv_decrypt(td_bfv_slice(result, index, 1), s->rig.secret, 0, got));
    for (size_t i = 0; i < n; i++) {
        __int128 a = x[at + i], b = op == SQUARE || op == RELINEARISE ? a : y[at + i];
        __int128 moved = x[at + i / (n / 2) * (n / 2) + (i + 1) % (n / 2)];
        TD_REQUIRE(got[i] == test_residue(op == ADD      ? a + b
                                          : op == ROTATE ? moved
                                                         : a * b,
                                          s->rig.params->t[0]),
                   TD_EINTERNAL, "%s gave a wrong slot", NAMES[op]);
    }
    return TD_OK;
}

/* Sets `seconds` to the median time of `work`, after a run that warms up. */
#define TIME(seconds, work, wait)                                                                  \
    do {                                                                                           \
        double runs[RUNS + 1];                                                                     \
        for (int run_ = 0; run_ <= RUNS; run_++) {                                                 \
            double start = td_clock_seconds();                                                     \
            TD_TRY(work);                                                                          \
            TD_TRY(wait);                                                                          \
            runs[run_] = td_clock_seconds() - start;                                               \
        }                                                                                          \
        qsort(runs + 1, RUNS, sizeof runs[0], compare_doubles);                                    \
        (seconds) = runs[1 + RUNS / 2];                                                            \
    } while (0)

/* On a card each operand is a gigabyte. */
static td_status measure_operations(td_backend *backend, td_bfv_spec spec) {
    size_t held = td_bfv_held_bytes(&spec, 2, spec.limbs);
    size_t count = on_card ? td_ceil_div(1000000000, held) : 1;
    TD_AUTO(bench_clear) bench s = {0};
    TD_TRY(bench_init(&s, backend, spec, count));
    printf("N = %u, %u + %u limbs, digits of %u, t of %u bits, %zu at once\n", 1u << spec.log_n,
           spec.limbs, spec.special_limbs, spec.digit_limbs, spec.plain_bits, count);
    for (operation op = 0; op < OPERATIONS; op++) {
        double all, one;
        TIME(all, run(&s, op, count), td_bfv_wait(s.rig.engine));
        TD_TRY(check(&s, op, count - 1));
        TIME(one, run(&s, op, 1), td_bfv_wait(s.rig.engine));
        printf("  %-12s %10.2f us, alone %8.0f us", NAMES[op], all / (double)count * 1e6,
               one * 1e6);
        printf(op == ADD ? ", %.0f GB/s\n" : "\n", 3e-9 * (double)(held * count) / all);
    }
    return TD_OK;
}

/* Each position reads `terms` inputs in a row, a third of them new. */
static td_status measure_layer(td_backend *backend, uint32_t positions, uint32_t filters,
                               uint32_t terms) {
    td_bfv_spec spec = {14, 12, 0, 2, 58, 1};
    TD_AUTO(test_rig_clear) test_rig rig = {0};
    TD_AUTO(td_drop) int32_t *sources = NULL, *weights = NULL;
    td_bfv_cts in, out;
    uint32_t stride = filters == 1 ? terms : terms / 3;
    TD_TRY(test_rig_init(&rig, backend, spec, (td_bfv_key_set){0}, 0));
    TD_TRY(test_rig_array(&rig, (positions - 1) * stride + terms, 2, spec.limbs, &in));
    TD_TRY(test_rig_array(&rig, (size_t)positions * filters, 2, spec.limbs, &out));
    TD_TRY(fill(&rig, in, x));
    TD_ALLOC(sources, (size_t)positions * terms);
    TD_ALLOC(weights, (size_t)filters * terms);
    for (uint32_t i = 0; i < positions * terms; i++)
        sources[i] = (int32_t)(i / terms * stride + i % terms);
    for (uint32_t i = 0; i < filters * terms; i++)
        weights[i] = (int32_t)seeded_between(&rig.seed, -127, 127);
    td_bfv_layer layer = {positions, filters, terms, filters, 1, terms,
                          sources,   weights, NULL,  0,       0};
    double seconds;
    TIME(seconds, td_bfv_combine(out, in, &layer), td_bfv_wait(rig.engine));
    TD_TRY(td_bfv_decrypt(td_bfv_slice(out, 0, 1), rig.secret, 0, got));
    for (size_t i = 0, n = rig.params->n; i < n; i++) {
        __int128 sum = 0;
        for (size_t k = 0; k < terms; k++)
            sum += (__int128)weights[k] * x[k % DISTINCT * n + i];
        TD_REQUIRE(got[i] == test_residue(sum, rig.params->t[0]), TD_EINTERNAL, "a layer is wrong");
    }
    printf("N = 16384, 12 limbs, %3u positions of %3u filters by %4u terms: %8.3f us a weight\n",
           positions, filters, terms, seconds / positions / filters / terms * 1e6);
    return TD_OK;
}

static double bytes_received(const td_bfv_team *team) {
    td_bfv_traffic in = test_team_received(team);
    return (double)(in.direct_bytes + in.staged_bytes);
}

/* One multiplication with relinearisation. The members share one device, so this gives the cost of
 * splitting, and no gain. */
static td_status measure_team(bench *s, td_bfv *const *engines, uint32_t members, bool staged) {
    td_bfv_team team;
    td_bfv_spread a, b, out;
    TD_AUTO(td_bfv_holdings_clear) td_bfv_holdings keys = {0}, of_a = {0}, of_b = {0}, of_out = {0};
    TD_TRY(td_bfv_team_init(&team, engines, (double[]){1, 1, 1, 1}, members));
    team.staged = staged;
    TD_TRY(td_bfv_team_keys_import(&team, &KEYS, s->rig.keys_wire, &keys));
    TD_TRY(td_bfv_spread_new(&team, 1, 2, s->a.limbs, &of_a, &a));
    TD_TRY(td_bfv_spread_new(&team, 1, 2, s->a.limbs, &of_b, &b));
    TD_TRY(td_bfv_spread_new(&team, 1, 2, s->a.limbs, &of_out, &out));
    TD_TRY(td_bfv_scatter(&team, &a, s->a));
    TD_TRY(td_bfv_scatter(&team, &b, s->b));
    double seconds, before = bytes_received(&team);
    TIME(seconds, td_bfv_team_multiply(&team, &out, &a, &b, 0, &keys), td_bfv_team_wait(&team));
    double bytes = bytes_received(&team) - before;
    TD_TRY(td_bfv_gather(&team, s->out, &out));
    TD_TRY(check(s, PRODUCT, 0));
    printf("  %u members, %s: %8.0f us, %6.1f MB exchanged\n", members,
           staged ? "staged" : "direct", seconds * 1e6, bytes / (RUNS + 1) / 1e6);
    return TD_OK;
}

static td_status measure_teams(td_backend *backend) {
    TD_AUTO(bench_clear) bench s = {0};
    TD_AUTO(td_bfv_drop) td_bfv *a = NULL, *b = NULL, *c = NULL, *d = NULL;
    TD_TRY(bench_init(&s, backend, (td_bfv_spec){15, 28, 1, 1, 20, 1}, 1));
    td_bfv **engines[] = {&a, &b, &c, &d};
    for (size_t i = 0; i < TD_COUNT(engines); i++)
        TD_TRY(td_bfv_new(backend, s.rig.params, 0, 1, engines[i]));
    printf("N = 32768, 28 + 1 limbs: one multiplication and relinearisation, split by limb\n");
    for (uint32_t members = 1; members <= 4; members *= 2)
        for (int staged = 0; staged <= (members > 1); staged++)
            TD_TRY(measure_team(&s, (td_bfv *[]){a, b, c, d}, members, staged));
    return TD_OK;
}

static td_status measure(const char *only) {
    /* The first three have a Q at least as large as SEAL's default: 174, 389 and 825 bits. */
    static const td_bfv_spec specs[] = {{13, 6, 1, 1, 20, 1},
                                        {14, 13, 1, 1, 20, 1},
                                        {15, 28, 1, 1, 20, 1},
                                        {15, 27, 2, 2, 20, 1},
                                        {14, 12, 0, 2, 58, 1}};
    static const uint32_t layers[][3] = {{32, 32, 27}, {16, 64, 288}, {1, 256, 2048}, {256, 1, 4}};
    TD_AUTO(td_backend_drop) td_backend *backend = NULL;
    TD_TRY(on_card ? td_backend_cuda_new(0, 0, &backend) : td_backend_cpu_new(1, NULL, &backend));
    printf("%s (%s)\n", backend->kind, backend->name);
    for (size_t i = 0; i < TD_COUNT(specs) && (!only || !strcmp(only, "operations")); i++)
        TD_TRY(measure_operations(backend, specs[i]));
    for (size_t i = 0; i < (on_card ? TD_COUNT(layers) : 2) && (!only || !strcmp(only, "layers"));
         i++)
        TD_TRY(measure_layer(backend, on_card ? layers[i][0] : 1, layers[i][1], layers[i][2]));
    return !only || !strcmp(only, "teams") ? measure_teams(backend) : TD_OK;
}

int main(int argc, char **argv) {
    const char *only = argc > 2 ? argv[2] : NULL;
    on_card = argc > 1 && !strcmp(argv[1], "cuda");
    if (argc < 2 || argc > 3 || (!on_card && strcmp(argv[1], "cpu") != 0) ||
        (only && strcmp(only, "operations") != 0 && strcmp(only, "layers") != 0 &&
         strcmp(only, "teams") != 0)) {
        fprintf(stderr, "usage: bench_bfv cpu|cuda [operations|layers|teams]\n");
        return 2;
    }
    if (measure(only).code) {
        fprintf(stderr, "%s\n", td_error_text());
        return 1;
    }
    return 0;
}
