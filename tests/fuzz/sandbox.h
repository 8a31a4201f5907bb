/* A temporary folder for the daemon's fuzz targets. libFuzzer's paths are relative, so it does not
 * become the current one. */
#ifndef TD_TESTS_FUZZ_SANDBOX_H
#define TD_TESTS_FUZZ_SANDBOX_H

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "tests/support/loopback.h"

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t len_bytes);

static inline void must(td_status status) {
    if (!status.code)
        return;
    fprintf(stderr, "%s\n", td_error_text());
    abort();
}

static inline void sandbox_remove(void) {
    loopback_leave_folder(NULL);
}

/* Valid until the next call but one. */
static inline const char *sandbox_path(const char *name) {
    static char folder[PATH_MAX / 2], paths[2][PATH_MAX];
    static unsigned turn;
    if (!folder[0]) {
        int before = open(".", O_RDONLY);
        if (loopback_enter_folder(NULL) || !getcwd(folder, sizeof folder) || fchdir(before) ||
            close(before) || atexit(sandbox_remove))
            abort();
    }
    turn ^= 1;
    snprintf(paths[turn], PATH_MAX, "%s/%s", folder, name);
    return paths[turn];
}

#endif
