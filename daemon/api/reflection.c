/* gRPC server reflection, from the descriptors that scripts/make/api.mk builds in. */
#include <stdio.h>
#include <string.h>

#include "daemon/api/calls.h"
#include "net/grpc/wire.h"
#include "proto/outline.pb-c.h"
#include "proto/reflection.pb-c.h"

typedef Grpc__Reflection__V1__ServerReflectionRequest question;
typedef Grpc__Reflection__V1__ServerReflectionResponse answer;

#define INIT(name) GRPC__REFLECTION__V1__##name##__INIT
#define ASKS(name) GRPC__REFLECTION__V1__SERVER_REFLECTION_REQUEST__MESSAGE_REQUEST_##name
#define GIVES(name) GRPC__REFLECTION__V1__SERVER_REFLECTION_RESPONSE__MESSAGE_RESPONSE_##name

extern const uint8_t td_api_descriptors[];
extern const size_t td_api_descriptor_bytes;

enum { MAX_FILES = 16, MAX_SERVICES = 16, NAME_BYTES = 128 };

typedef struct {
    Outline__Files *packed; /* each comes after those that it imports */
    Outline__File *files[MAX_FILES];
    size_t count;
} catalogue;

static void catalogue_clear(catalogue *all) {
    for (size_t i = 0; i < all->count; i++)
        td_message_free(all->files[i]);
    td_message_free(all->packed);
}

static td_status catalogue_read(catalogue *all) {
    ProtobufCMessage *message;
    TD_TRY(td_message_unpack(&outline__files__descriptor, td_api_descriptors,
                             td_api_descriptor_bytes, &message));
    all->packed = (Outline__Files *)message;
    TD_REQUIRE(all->packed->n_file <= MAX_FILES, TD_EINTERNAL, "too many files are built in");
    while (all->count < all->packed->n_file) {
        const ProtobufCBinaryData *file = &all->packed->file[all->count];
        TD_TRY(td_message_unpack(&outline__file__descriptor, file->data, file->len, &message));
        all->files[all->count++] = (Outline__File *)message;
    }
    return TD_OK;
}

/* ---- Finding ---- */

/* What follows the scope and its dot in `symbol`: "" if it is the scope, NULL if it is outside. */
static const char *within(const char *symbol, const char *scope) {
    size_t len = strlen(scope);
    if (strncmp(symbol, scope, len) != 0 || (symbol[len] && symbol[len] != '.'))
        return NULL;
    return symbol + len + (symbol[len] == '.');
}

static bool among(const char *symbol, Outline__Definition *const *definitions, size_t count) {
    for (size_t i = 0; i < count; i++)
        if (within(symbol, definitions[i]->name))
            return true;
    return false;
}

/* Methods, fields and nested types go with the definition that holds them. */
static bool defines(const Outline__File *file, const char *symbol) {
    const char *local = within(symbol, file->package);
    return local && (among(local, file->message_type, file->n_message_type) ||
                     among(local, file->enum_type, file->n_enum_type) ||
                     among(local, file->service, file->n_service));
}

static bool is_named(const Outline__File *file, const char *name) {
    return !strcmp(file->name, name);
}

static td_status find(const catalogue *all, bool (*matches)(const Outline__File *, const char *),
                      const char *name, size_t *index) {
    for (*index = 0; *index < all->count; ++*index)
        if (matches(all->files[*index], name))
            return TD_OK;
    return td_fail(TD_ENOTFOUND, "there is no %.200s", name);
}

/* ---- Answering ---- */

static td_status give_file(const catalogue *all, bool by_name, const char *name, td_grpc_call *call,
                           answer response) {
    size_t index, count = 0;
    TD_TRY(find(all, by_name ? is_named : defines, name, &index));
    bool needed[MAX_FILES] = {0};
    needed[index] = true;
    ProtobufCBinaryData files[MAX_FILES];
    for (size_t i = index + 1; i-- > 0;) {
        if (!needed[i])
            continue;
        files[count++] = all->packed->file[i];
        for (size_t d = 0; d < all->files[i]->n_dependency; d++) {
            TD_TRY(find(all, is_named, all->files[i]->dependency[d], &index));
            needed[index] = true;
        }
    }
    Grpc__Reflection__V1__FileDescriptorResponse found = INIT(FILE_DESCRIPTOR_RESPONSE);
    found.file_descriptor_proto = files;
    found.n_file_descriptor_proto = count;
    response.message_response_case = GIVES(FILE_DESCRIPTOR_RESPONSE);
    response.file_descriptor_response = &found;
    td_grpc_reply(call, &response.base);
    return TD_OK;
}

static td_status give_services(const catalogue *all, td_grpc_call *call, answer response) {
    Grpc__Reflection__V1__ServiceResponse services[MAX_SERVICES], *list[MAX_SERVICES];
    char names[MAX_SERVICES][NAME_BYTES];
    size_t count = 0;
    for (size_t i = 0; i < all->count; i++) {
        const Outline__File *file = all->files[i];
        for (size_t s = 0; s < file->n_service; s++, count++) {
            TD_REQUIRE(count < MAX_SERVICES, TD_EINTERNAL, "too many services are built in");
            snprintf(names[count], NAME_BYTES, "%s.%s", file->package, file->service[s]->name);
            grpc__reflection__v1__service_response__init(list[count] = &services[count]);
            services[count].name = names[count];
        }
    }
    Grpc__Reflection__V1__ListServiceResponse found = INIT(LIST_SERVICE_RESPONSE);
    found.service = list;
    found.n_service = count;
    response.message_response_case = GIVES(LIST_SERVICES_RESPONSE);
    response.list_services_response = &found;
    td_grpc_reply(call, &response.base);
    return TD_OK;
}

/* No type here can be extended. */
static td_status give_extensions(const catalogue *all, char *type, td_grpc_call *call,
                                 answer response) {
    size_t index;
    TD_TRY(find(all, defines, type, &index));
    Grpc__Reflection__V1__ExtensionNumberResponse none = INIT(EXTENSION_NUMBER_RESPONSE);
    none.base_type_name = type;
    response.message_response_case = GIVES(ALL_EXTENSION_NUMBERS_RESPONSE);
    response.all_extension_numbers_response = &none;
    td_grpc_reply(call, &response.base);
    return TD_OK;
}

static td_status give(td_grpc_call *call, answer response) {
    const question *request = response.original_request;
    TD_AUTO(catalogue_clear) catalogue all = {0};
    TD_TRY(catalogue_read(&all));
    switch (request->message_request_case) {
    case ASKS(FILE_BY_FILENAME):
        return give_file(&all, true, request->file_by_filename, call, response);
    case ASKS(FILE_CONTAINING_SYMBOL):
        return give_file(&all, false, request->file_containing_symbol, call, response);
    case ASKS(FILE_CONTAINING_EXTENSION): return td_fail(TD_ENOTFOUND, "there are no extensions");
    case ASKS(ALL_EXTENSION_NUMBERS_OF_TYPE):
        return give_extensions(&all, request->all_extension_numbers_of_type, call, response);
    case ASKS(LIST_SERVICES): return give_services(&all, call, response);
    default: return td_fail(TD_EINVAL, "the request asks for nothing");
    }
}

/* A failed look-up is an answer, and leaves the stream open. */
td_status td_api_reflect(void *api, td_grpc_call *call, const ProtobufCMessage *request) {
    (void)api;
    answer response = INIT(SERVER_REFLECTION_RESPONSE);
    response.original_request = (question *)request;
    response.valid_host = response.original_request->host;
    td_error error;
    td_error_save(&error, give(call, response));
    if (!error.code)
        return TD_OK;
    td_utf8_repair(error.text);
    Grpc__Reflection__V1__ErrorResponse failure = INIT(ERROR_RESPONSE);
    failure.error_code = td_grpc_status(error.code);
    failure.error_message = error.text;
    response.message_response_case = GIVES(ERROR_RESPONSE);
    response.error_response = &failure;
    td_grpc_reply(call, &response.base);
    return TD_OK;
}
