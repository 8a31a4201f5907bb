/* Addresses as users write them: HOST:PORT, [IPV6]:PORT or unix:PATH. */
#ifndef TD_NET_ADDRESS_H
#define TD_NET_ADDRESS_H

#include <stdbool.h>
#include <stdint.h>
#include <sys/socket.h>

#include "base/status.h"

/* Room for any address as text, with its terminator. */
#define TD_ADDRESS_BYTES 272

typedef struct {
    bool is_unix;
    char host[256]; /* without brackets; the path if is_unix */
    uint16_t port;  /* 0 lets the system choose when listening */
} td_address;

/* Checks the form only; no name is looked up. Fails with TD_EINVAL. */
TD_RESULT td_address_parse(const char *text, td_address *address);

/* True for unix:, localhost, 127.0.0.0/8 and ::1, which no other machine can reach. */
bool td_address_is_local(const td_address *address);

void td_address_format(const td_address *address, char text[TD_ADDRESS_BYTES]);
void td_address_from_socket(const struct sockaddr_storage *from, td_address *address);

#endif
