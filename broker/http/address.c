#include "address.h"

#include <arpa/inet.h>
#include <errno.h>
#include <inttypes.h>
#include <netdb.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "proto/values/text.h"
#include "proto/values/units.h"

#define EXAMPLES                                                                                \
    "write 127.0.0.1:9470 or [::1]:9470 for this machine alone, 0.0.0.0:9470 for the network, " \
    "or off"

struct authority {
    char host[256];
    char *port; /* or NULL */
};

/* Splits HOST[:PORT], and fails if that is too long. An IPv6 address keeps its brackets. */
static bool split_authority(const char *text, struct authority *parts)
{
    if (snprintf(parts->host, sizeof(parts->host), "%s", text) >= (int)sizeof(parts->host))
        return false;
    parts->port = strrchr(parts->host, ':');
    if (parts->port && strchr(parts->port, ']'))
        parts->port = NULL;
    if (parts->port)
        *parts->port++ = '\0';
    return true;
}

/* No name is looked up: the broker must start while DNS is down. */
static bool parse_host(const char *host, int64_t port, struct http_address *address)
{
    int length = (int)strlen(host);
    bool v6 = host[0] == '[' && host[length - 1] == ']';
    struct text bare = strcasecmp(host, "localhost") == 0
                           ? (struct text){"127.0.0.1"}
                           : format_text("%.*s", length - 2 * v6, host + v6);
    const struct addrinfo hints = {.ai_family = v6 ? AF_INET6 : AF_INET,
                                   .ai_socktype = SOCK_STREAM,
                                   .ai_flags = AI_NUMERICHOST | AI_NUMERICSERV};
    struct addrinfo *found;
    /* getaddrinfo() would also take "*", and the name of an interface after a '%'. */
    if (strpbrk(host, "*%") ||
        getaddrinfo(bare.text, format_text("%" PRId64, port).text, &hints, &found) != 0)
        return false;
    memcpy(address, found->ai_addr, found->ai_addrlen);
    freeaddrinfo(found);
    /* getaddrinfo() would read "0" as 0.0.0.0, which is the whole network, and "010" as 8. */
    return v6 || strcmp(inet_ntoa(address->v4.sin_addr), bare.text) == 0;
}

bool http_address_parse(const char *text, struct http_address *address, struct problem *problem)
{
    static const char scheme[] = "http://";
    int64_t number = 0;
    *address = (struct http_address){.v6 = {0}};
    if (!*text || parse_choice(text, "off|no|none|false", &number, problem))
        return true;
    if (strcasestr(text, "https://"))
        return problem_set(problem,
                           "%s asks for TLS, which the broker does not speak: serve on "
                           "127.0.0.1:9470, and put a proxy in front",
                           quoted(text).text);

    struct authority parts;
    bool is_url = strncasecmp(text, scheme, strlen(scheme)) == 0;
    if (!split_authority(text + (is_url ? strlen(scheme) : 0), &parts) || !parts.port ||
        !*parts.port || !*parts.host)
        return problem_set(problem, "%s is not an address and a port: " EXAMPLES,
                           quoted(text).text);

    char *last = parts.port + strlen(parts.port) - 1;
    if (*last == '/')
        *last = '\0';
    bool is_port = parse_integer(parts.port, 0, UINT16_MAX, &number, problem);
    if (!parse_host(parts.host, is_port ? number : 0, address))
        return problem_set(problem, "%s is not %s: " EXAMPLES, quoted(parts.host).text,
                           strchr(parts.host, ':') ? "an IPv6 address in brackets"
                                                   : "an IP address");
    return is_port || problem_prefix(problem, "the port of %s", quoted(text).text);
}

struct address_text http_address_format(const struct http_address *address)
{
    char host[INET6_ADDRSTRLEN] = "", port[sizeof("65535")] = "";
    getnameinfo(&address->any, sizeof(*address), host, sizeof(host), port, sizeof(port),
                NI_NUMERICHOST | NI_NUMERICSERV);
    struct address_text out;
    snprintf(out.text, sizeof(out.text), address->any.sa_family == AF_INET ? "%s:%s" : "[%s]:%s",
             host, port);
    return out;
}

static const char *describe_remedy(int error)
{
    switch (error) {
    case EADDRINUSE:
        return "choose another port, or stop the program that `ss -ltnp` shows on this one";
    case EADDRNOTAVAIL:
        return "choose one of this machine's addresses, which `ip address` lists";
    case EACCES:
        return "choose a port from 1024 up";
    default:
        return "choose another address, or set http = off";
    }
}

int http_address_listen(struct http_address *address, struct problem *problem)
{
    static const int yes = 1;
    static const int no = 0;
    bool v4 = address->any.sa_family == AF_INET;
    socklen_t size = v4 ? sizeof(address->v4) : sizeof(address->v6);

    int fd = socket(address->any.sa_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (fd >= 0 && setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &yes, sizeof(yes)) == 0 &&
        (v4 || setsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &no, sizeof(no)) == 0) &&
        bind(fd, &address->any, size) == 0 && listen(fd, SOMAXCONN) == 0 &&
        getsockname(fd, &address->any, &size) == 0)
        return fd;

    int error = errno;
    problem_set(problem, "http: cannot listen on %s: %s; %s", http_address_format(address).text,
                strerror(error), describe_remedy(error));
    if (fd >= 0)
        close(fd);
    return -1;
}

static bool is_loopback(const struct http_address *address)
{
    const struct in6_addr *v6 = &address->v6.sin6_addr;
    if (address->any.sa_family == AF_INET)
        return ntohl(address->v4.sin_addr.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
    return IN6_IS_ADDR_LOOPBACK(v6) ||
           (IN6_IS_ADDR_V4MAPPED(v6) && v6->s6_addr[12] == IN_LOOPBACKNET);
}

/*
 * Any web site can point its own name at 127.0.0.1, and a browser would then let its scripts read
 * our answers. So on loopback the host must be an IP address or localhost, which DNS cannot change.
 */
bool http_address_accepts_host(const struct http_address *address, const char *host)
{
    struct authority parts;
    struct http_address named;
    return !is_loopback(address) || !host ||
           (split_authority(host, &parts) && parse_host(parts.host, 0, &named));
}
