/*
 * The HTTP server, on a thread of its own. It never sees the ledger: it asks the loop for a
 * document when its copy is a second old, so no number of clients can cost the loop more than that.
 */
#pragma once

#include <stddef.h>

#include "address.h"

enum document {
    DOCUMENT_PAGE_DATA,
    DOCUMENT_METRICS,
    DOCUMENT_HEALTH,
    DOCUMENT_COUNT
};

struct http_server;

struct http_server *http_server_open(struct http_address *address, struct problem *problem);
void http_server_close(struct http_server *server);

/* Readable when http_server_next_request() has one. */
int http_server_fd(const struct http_server *server);
bool http_server_next_request(struct http_server *server, enum document *document);

/* Takes over `text`, which is from malloc() or NULL. Unless it is `good`, it is sent as a 503. */
void http_server_reply(struct http_server *server, enum document document, char *text, bool good);
