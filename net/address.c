#include "net/address.h"

#include <arpa/inet.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/un.h>

#define UNIX_PREFIX "unix:"
#define DIGITS "0123456789"
#define NAME_CHARACTERS DIGITS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ-._"

static td_status parse_unix(const char *path, td_address *address) {
    if (!strncmp(path, "///", 3)) /* gRPC's spelling of an absolute path */
        path += 2;
    size_t len = strlen(path), max = sizeof((struct sockaddr_un){0}.sun_path) - 1;
    TD_REQUIRE(len, TD_EINVAL, "the path is missing");
    TD_REQUIRE(len <= max, TD_EINVAL, "the path has %zu bytes and a socket's may have %zu", len,
               max);
    address->is_unix = true;
    memcpy(address->host, path, len);
    return TD_OK;
}

/* Accepts a zone, as in fe80::1%eth0. */
static bool parse_ipv6(const char *host, struct in6_addr *ip) {
    char bare[INET6_ADDRSTRLEN];
    size_t len = strcspn(host, "%");
    snprintf(bare, sizeof bare, "%.*s", (int)len, host);
    return len < sizeof bare && inet_pton(AF_INET6, bare, ip) == 1;
}

static td_status parse_tcp(const char *text, td_address *address) {
    const char *colon = strrchr(text, ':');
    TD_REQUIRE(colon && colon > text && !strchr(colon, ']'), TD_EINVAL,
               "write HOST:PORT, [IPV6]:PORT or unix:PATH");
    size_t len = (size_t)(colon - text);
    bool bracketed = text[0] == '[' && colon[-1] == ']';
    if (bracketed) {
        text++;
        len -= 2;
    }
    TD_REQUIRE(len < sizeof address->host, TD_EINVAL, "the host's name is too long");
    memcpy(address->host, text, len);
    struct in6_addr ip;
    if (bracketed)
        TD_REQUIRE(parse_ipv6(address->host, &ip), TD_EINVAL, "brackets hold an IPv6 address");
    else
        TD_REQUIRE(strspn(address->host, NAME_CHARACTERS) == len, TD_EINVAL,
                   "write HOST:PORT, [IPV6]:PORT or unix:PATH");

    const char *port = colon + 1;
    size_t digits = strspn(port, DIGITS);
    unsigned long number = strtoul(port, NULL, 10);
    TD_REQUIRE(digits && !port[digits] && number <= UINT16_MAX, TD_EINVAL,
               "the port is a number up to 65535");
    address->port = (uint16_t)number;
    return TD_OK;
}

td_status td_address_parse(const char *text, td_address *address) {
    td_address parsed = {0};
    size_t prefix = strlen(UNIX_PREFIX);
    TD_TRY_IN(strncmp(text, UNIX_PREFIX, prefix) ? parse_tcp(text, &parsed)
                                                 : parse_unix(text + prefix, &parsed),
              "bad address \"%.300s\"", text);
    *address = parsed;
    return TD_OK;
}

bool td_address_is_local(const td_address *address) {
    struct in_addr v4;
    struct in6_addr v6;
    if (address->is_unix || !strcmp(address->host, "localhost"))
        return true;
    if (inet_pton(AF_INET, address->host, &v4) == 1)
        return ntohl(v4.s_addr) >> 24 == IN_LOOPBACKNET;
    return parse_ipv6(address->host, &v6) && IN6_IS_ADDR_LOOPBACK(&v6);
}

void td_address_format(const td_address *address, char text[TD_ADDRESS_BYTES]) {
    if (address->is_unix)
        snprintf(text, TD_ADDRESS_BYTES, UNIX_PREFIX "%s", address->host);
    else if (strchr(address->host, ':'))
        snprintf(text, TD_ADDRESS_BYTES, "[%s]:%u", address->host, address->port);
    else
        snprintf(text, TD_ADDRESS_BYTES, "%s:%u", address->host, address->port);
}

void td_address_from_socket(const struct sockaddr_storage *from, td_address *address) {
    *address = (td_address){.is_unix = from->ss_family == AF_UNIX};
    if (from->ss_family == AF_INET) {
        const struct sockaddr_in *v4 = (const struct sockaddr_in *)from;
        inet_ntop(AF_INET, &v4->sin_addr, address->host, sizeof address->host);
        address->port = ntohs(v4->sin_port);
    } else if (from->ss_family == AF_INET6) {
        const struct sockaddr_in6 *v6 = (const struct sockaddr_in6 *)from;
        inet_ntop(AF_INET6, &v6->sin6_addr, address->host, sizeof address->host);
        size_t len = strlen(address->host);
        if (v6->sin6_scope_id)
            snprintf(address->host + len, sizeof address->host - len, "%%%u", v6->sin6_scope_id);
        address->port = ntohs(v6->sin6_port);
    }
}
