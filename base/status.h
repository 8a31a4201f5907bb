/* Errors are values: a code that the compiler will not let a caller drop, and a message that
 * stays with the failing thread until its next failure. */
#ifndef TD_BASE_STATUS_H
#define TD_BASE_STATUS_H

#include <stddef.h>

#define TD_CODE_MAP(X)                                                                             \
    X(TD_EINVAL, "invalid argument")                                                               \
    X(TD_ENOTFOUND, "not found")                                                                   \
    X(TD_EUNSUPPORTED, "unsupported")                                                              \
    X(TD_ERANGE, "out of range")                                                                   \
    X(TD_ELIMIT, "limit reached")                                                                  \
    X(TD_ENOMEM, "out of memory")                                                                  \
    X(TD_EIO, "input or output failed")                                                            \
    X(TD_EUNAVAILABLE, "unavailable")                                                              \
    X(TD_EPEER, "protocol violation")                                                              \
    X(TD_EDEVICE, "device failure")                                                                \
    X(TD_EDEADLINE, "deadline exceeded")                                                           \
    X(TD_ECANCELLED, "cancelled")                                                                  \
    X(TD_EINTERNAL, "internal error")

#define TD_CODE_ENUM(name, text) name,
enum td_code { TD_SUCCESS = 0, TD_CODE_MAP(TD_CODE_ENUM) };
#undef TD_CODE_ENUM

typedef struct {
    enum td_code code;
} td_status;

#define TD_ERROR_BYTES 2048

/* A failure that outlives its thread's next one. */
typedef struct {
    enum td_code code;
    char text[TD_ERROR_BYTES];
} td_error;

#ifdef __cplusplus
#define TD_OK (td_status{TD_SUCCESS})
#define TD_STATUS(code) (td_status{code})
#else
#define TD_OK ((td_status){TD_SUCCESS})
#define TD_STATUS(code) ((td_status){code})
#endif

#define TD_RESULT __attribute__((warn_unused_result)) td_status
#define TD_PRINTF(at) __attribute__((format(printf, at, (at) + 1)))

/* Records the message and yields the failed status. */
#define td_fail(code, ...) (td_error_format(__VA_ARGS__), TD_STATUS(code))

#define TD_TRY(call)                                                                               \
    do {                                                                                           \
        td_status tried_ = (call);                                                                 \
        if (tried_.code)                                                                           \
            return tried_;                                                                         \
    } while (0)

/* As TD_TRY, and puts "context: " before the message. */
#define TD_TRY_IN(call, ...)                                                                       \
    do {                                                                                           \
        td_status tried_ = (call);                                                                 \
        if (tried_.code) {                                                                         \
            td_error_prefix(__VA_ARGS__);                                                          \
            return tried_;                                                                         \
        }                                                                                          \
    } while (0)

#define TD_REQUIRE(ok, code, ...)                                                                  \
    do {                                                                                           \
        if (!(ok))                                                                                 \
            return td_fail(code, __VA_ARGS__);                                                     \
    } while (0)

TD_PRINTF(1) void td_error_format(const char *format, ...);
TD_PRINTF(1) void td_error_prefix(const char *format, ...);

/* This thread's last message. */
const char *td_error_text(void);
const char *td_code_name(enum td_code code);

void td_error_save(td_error *error, td_status status);
TD_RESULT td_error_raise(const td_error *error);

#endif
