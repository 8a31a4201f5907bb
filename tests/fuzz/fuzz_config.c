/* A configuration file, with its model descriptions. */
#include <string.h>

#include "base/file.h"
#include "daemon/config.h"
#include "net/address.h"
#include "tests/fuzz/sandbox.h"

static void check(const td_config *config) {
    td_address address;
    bool open_api =
        config->api && !config->api_tls.key &&
        (td_address_parse(config->api, &address).code || !td_address_is_local(&address));
    if (open_api || td_config_needs_restart(config, config))
        abort();
    for (const td_peer_config *peer = config->peers; peer < config->peers + config->peer_count;
         peer++)
        if (!peer->certificate == !(peer->ca && peer->certificate_name) || !peer->share)
            abort();
}

__typeof__(td_file_read) __real_td_file_read, __wrap_td_file_read;

/* Whatever file the input names, such as one of labels, it gets itself. */
td_status __wrap_td_file_read(const char *path, size_t max_bytes, uint8_t **bytes,
                              size_t *len_bytes) {
    (void)path;
    return __real_td_file_read(sandbox_path("config.json"), max_bytes, bytes, len_bytes);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t len_bytes) {
    setenv("CREDENTIALS_DIRECTORY", "credentials", 1);
    must(td_file_write(sandbox_path("config.json"), bytes, len_bytes, 0600));
    TD_AUTO(td_config_drop) td_config *config = NULL;
    if (!td_config_load("config.json", &config).code)
        check(config);
    else if (!strstr(td_error_text(), "config.json"))
        abort();
    return 0;
}
