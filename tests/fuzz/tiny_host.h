/* A daemon in both roles with one peer and one small model, for the fuzz targets. */
#ifndef TD_TESTS_FUZZ_TINY_HOST_H
#define TD_TESTS_FUZZ_TINY_HOST_H

#include "base/file.h"
#include "daemon/host.h"
#include "tests/fuzz/sandbox.h"

static uv_loop_t loop;
static td_host host;

static inline void tiny_host_start(void) {
    /* In ONNX, y = Relu(x w) on two values a sample. */
    static const char model[] =
        "\x08\x09\x42\x02\x10\x13\x3a\x5f"
        "\x0a\x11\x0a\x01x\x0a\x01w\x12\x01h\x22\x06MatMul"
        "\x0a\x0c\x0a\x01h\x12\x01y\x22\x04Relu"
        "\x2a\x1b\x08\x02\x08\x02\x10\x01\x42\x01w\x4a\x10\0\0\0\x40\0\0\0\0\0\0\0\0\0\0\0\x40"
        "\x5a\x14\x0a\x01x\x12\x0f\x0a\x0d\x08\x01\x12\x09\x0a\x03\x12\x01n\x0a\x02\x08\x02"
        "\x62\x09\x0a\x01y\x12\x04\x0a\x02\x08\x01";
    static const char text[] =
        "{\"identity\": {\"certificate\": \"crt\", \"key\": \"key\"}, \"listen\": \"localhost:0\","
        " \"api\": \"unix:api\", \"models\": [{\"file\": \"m.onnx\"}], \"threads\": 1,"
        " \"link\": \"auto\", \"limits\": {\"queue\": 8}, \"peers\": [{\"name\": \"peer\","
        " \"address\": \"localhost:1\", \"certificate\": \"crt\", \"models\": [\"m\"]}]}";
    td_config *config;
    td_log_set_level(TD_LOG_ERROR);
    must(td_tls_keygen("fuzz", sandbox_path("crt"), sandbox_path("key")));
    must(td_file_write(sandbox_path("m.onnx"), model, sizeof model - 1, 0600));
    must(td_file_write(sandbox_path("config.json"), text, sizeof text - 1, 0600));
    must(td_config_load(sandbox_path("config.json"), &config));
    if (uv_loop_init(&loop))
        abort();
    host = (td_host){.loop = &loop, .config = config};
    for (int role = 0; role < 2; role++)
        host.budgets[role] = td_loop_budget_of(&loop, 1 << 20, NULL);
    must(td_devices_init(&host.devices,
                         &(td_device_request){.choice = TD_DEVICE_CPU, .threads = 1}));
    must(td_snapshot_new(config, NULL, &host.devices, 1 << 20, &host.snapshot));
}

#endif
