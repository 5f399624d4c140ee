/*
 * The HTTP server, on a thread of its own. It never sees the ledger: it asks the loop for a
 * document when its copy is a second old, so no number of clients can cost the loop more than that.
 */
#pragma once

#include <stddef.h>

#include "address.h"

enum document {
    DOCUMENT_PICTURE,
    DOCUMENT_METRICS,
    DOCUMENT_HEALTH,
    DOCUMENT_COUNT
};

struct site;

struct site *site_open(struct http_address *address, struct problem *problem);
void site_close(struct site *site);

/* Readable when site_wants() has a question. */
int site_fd(const struct site *site);
bool site_wants(struct site *site, enum document *document);

/* Takes over `text`, which comes from malloc() or is NULL. Unless it is `good`, it goes as a 503.
 */
void site_give(struct site *site, enum document document, char *text, bool good);
