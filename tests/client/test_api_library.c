/* The C client library against the API and a fake service. */
#include <math.h>
#include <unistd.h>

#include "client/library/tandem.h"
#include "daemon/api/api.h"
#include "tests/support/check.h"
#include "tests/support/fake_service.h"
#include "tests/support/loopback.h"

static loopback_thread served;
static td_api *api;
static tandem_client *client;
static tandem_model *model;

#define assert_status(call, expected, words)                                                       \
    do {                                                                                           \
        tandem_status got_ = (call);                                                               \
        if (got_ != (expected) || !strstr(tandem_error(), words))                                  \
            stop_test("%s gave %d: %s", #call, got_, tandem_error());                              \
    } while (0)
#define assert_done(call) assert_status(call, TANDEM_OK, "")

static void close_api(void) {
    td_api_close(TD_TAKE(api));
}

static int begin(void **state) {
    (void)state;
    static const td_config config = {.api = "unix:api.sock",
                                     .limits = {.batch = 4, .message_bytes = 4096}};
    away = stuck = false;
    cancellations = thousandths_done = 0;
    assert_int_equal(uv_loop_init(service_loop = &served.loop), 0);
    assert_ok(td_api_new(service_loop, &config, NULL, &api));
    loopback_thread_start(&served, close_api);
    assert_done(tandem_connect(config.api, &client));
    assert_done(tandem_model_new(client, "kinds", &model));
    return 0;
}

static int end(void **state) {
    (void)state;
    tandem_model_free(model);
    tandem_client_free(client);
    return !loopback_thread_stop(&served);
}

TEST(it_tells_what_is_ready_and_what_a_model_takes) {
    bool daemon, known, unknown;
    for (int present = 0; present < 2; present++) {
        away = !present;
        assert_done(tandem_ready(client, NULL, &daemon));
        assert_done(tandem_ready(client, "pair", &known));
        assert_done(tandem_ready(client, "other", &unknown));
        assert_true(daemon == present && known == present && !unknown);
    }
    tandem_model *other;
    assert_status(tandem_model_new(client, "other", &other), TANDEM_NOT_FOUND, "nobody offers");
    assert_null(other);
    assert_done(tandem_model_new(client, "pair", &other));
    assert_true(tandem_model_input_count(other) == 2 && tandem_model_output_count(other) == 2);
    const tandem_port *b = tandem_model_input(other, 1);
    assert_string_equal(b->name, "b");
    assert_string_equal(b->type, "FP64");
    assert_true(b->rank == 2 && b->dims[0] == 1 && b->dims[1] == 2 && b->count == 2);
    assert_true(b->low == -1024 && b->high == 1024 - 1.0 / 4096 && !b->takes_missing);
    assert_string_equal(tandem_model_output(other, 1)->name, "difference");
    assert_string_equal(tandem_model_label(other, 1), "right");
    assert_true(!tandem_model_input(other, 2) && !tandem_model_output(other, 2) &&
                !tandem_model_label(other, 2));
    assert_int_equal(tandem_model_max_samples(other), 4);
    tandem_model_free(other);
}

static double longs[] = {9, -5, 0}, ints[] = {1, 300, -1}, bytes[] = {2, 255, 7};
static double all[9], number[3], word[3];

static tandem_status infer(size_t samples, double seconds, tandem_watcher *watch, void *context) {
    return tandem_infer(client, model, samples, (const double *[]){longs, ints, bytes},
                        (double *[]){all, number, word}, seconds, watch, context);
}

TEST(integers_and_labels_go_both_ways) {
    assert_done(infer(3, 60, NULL, NULL));
    assert_memory_equal(all, ((double[]){9, 1, 2, -5, 300, 255, 0, -1, 7}), sizeof all);
    assert_memory_equal(number, ((double[]){10, -20, 30}), sizeof number);
    assert_memory_equal(word, ((double[]){0, 1, 2}), sizeof word);
    assert_int_equal(tandem_model_output(model, 2)->class_count, 3);
    assert_string_equal(tandem_model_output(model, 2)->classes[2], "caf\xc3\xa9");
}

TEST(mistakes_are_named) {
    static const double no_bytes[] = {256, -1, 0.5, NAN};
    for (size_t i = 0; i < TD_COUNT(no_bytes); i++) {
        bytes[2] = no_bytes[i];
        assert_status(infer(3, 0, NULL, NULL), TANDEM_INVALID_ARGUMENT,
                      "sample 2 of input 'byte' holds a value that is no UINT8");
    }
    bytes[2] = 7;
    longs[2] = 1e12;
    assert_status(infer(3, 0, NULL, NULL), TANDEM_OUT_OF_RANGE, "sample 2");
    longs[2] = 0;
    assert_status(infer(0, 0, NULL, NULL), TANDEM_INVALID_ARGUMENT, "1 or more");
    assert_status(infer(SIZE_MAX, 0, NULL, NULL), TANDEM_RESOURCE_EXHAUSTED, "allow 4");
    assert_status(infer(1, NAN, NULL, NULL), TANDEM_INVALID_ARGUMENT, "timeout");
    assert_status(tandem_infer(client, model, 1, NULL, NULL, 0, NULL, NULL),
                  TANDEM_INVALID_ARGUMENT, "NULL");
    tandem_client *none;
    assert_status(tandem_connect("unix:absent.sock", &none), TANDEM_UNAVAILABLE, "absent.sock");
    assert_status(
        tandem_connect_tls("unix:api.sock", NULL, "absent.crt", "absent.key", NULL, &none),
        TANDEM_INVALID_ARGUMENT, "absent.crt");
    assert_null(none);
}

/* Moves the job on whenever it hears of it. */
static bool push(void *context, const tandem_progress *progress) {
    double *heard = context;
    heard[!strcmp(progress->phase, "evaluating")] = progress->fraction + (double)progress->samples;
    stuck = progress->fraction < 0.5;
    thousandths_done = 500;
    return true;
}

static bool refuse(void *context, const tandem_progress *progress) {
    (void)context, (void)progress;
    return false;
}

TEST(a_watcher_hears_of_progress_and_may_cancel) {
    double heard[2] = {0};
    stuck = true;
    assert_status(infer(2, 0, refuse, NULL), TANDEM_CANCELLED, "cancelled");
    for (int tries = 0; tries < 60000 && !cancellations; tries++)
        usleep(1000);
    assert_int_equal(cancellations, 1);
    number[1] = 0;
    assert_done(infer(2, 0, push, heard));
    assert_true(heard[0] == 2 && heard[1] == 2.5 && number[1] == -20);
    stuck = true;
    assert_status(infer(2, 0.05, NULL, NULL), TANDEM_DEADLINE_EXCEEDED, "deadline");
}

#define SERVED(test) cmocka_unit_test_setup_teardown(test, begin, end)

int main(void) {
    const struct CMUnitTest tests[] = {
        SERVED(it_tells_what_is_ready_and_what_a_model_takes),
        SERVED(integers_and_labels_go_both_ways),
        SERVED(mistakes_are_named),
        SERVED(a_watcher_hears_of_progress_and_may_cancel),
    };
    return cmocka_run_group_tests(tests, loopback_enter_folder, loopback_leave_folder);
}
