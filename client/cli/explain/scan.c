#include "scan.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "clean.h"

enum {
    STEP_BYTES = 16 * 1024,
    KEY_BYTES = 4,
    KEY_BITS = 14,
    MAX_PHRASES = 255,
};

_Static_assert(LINE_END_BYTES == KEY_BYTES - 1, "a key that a wrap cuts must end in newlines");

struct scanner {
    struct findings findings;
    struct cleaner cleaner;
    bool may_start[1 << KEY_BITS]; /* by the hash of four bytes: nearly always false */
    uint8_t first_phrase[128];     /* for each first character, a list of phrases numbered from 1 */
    uint8_t next_phrase[MAX_PHRASES + 1];
    uint64_t dropped_bytes; /* of cleaned text, before `text` */
    size_t scanned, length;
    char text[2 * MATCH_REACH_BYTES + SCAN_WINDOW_BYTES + (MAX_OUTPUT_PER_BYTE + 1) * STEP_BYTES];
};

static uint32_t hash_key(const char *text)
{
    uint32_t key;
    memcpy(&key, text, sizeof(key));
    return key * UINT32_C(0x9e3779b1) >> (32 - KEY_BITS);
}

static void index_phrases(struct scanner *scanner)
{
    size_t count = 0;
    while (phrases[count].pattern && count < MAX_PHRASES)
        count++;
    for (size_t number = count; number > 0; number--) {
        const char *pattern = phrases[number - 1].pattern;
        char key[KEY_BYTES] = {'\n', '\n', '\n', '\n'};
        for (size_t i = 0; i < KEY_BYTES; i++) {
            key[i] = pattern[i];
            scanner->may_start[hash_key(key)] = true;
        }
        scanner->next_phrase[number] = scanner->first_phrase[(int)*pattern];
        scanner->first_phrase[(int)*pattern] = (uint8_t)number;
    }
}

struct scanner *scanner_new(void)
{
    struct scanner *scanner = calloc(1, sizeof(*scanner));
    if (!scanner)
        return NULL;
    index_phrases(scanner);
    scanner->scanned = scanner->length = MATCH_REACH_BYTES;
    scanner->text[MATCH_REACH_BYTES - 1] = '\n';
    return scanner;
}

/* Rules out the collisions of the hash. */
static bool starts_with_key(const char *pattern, const char *text)
{
    for (size_t i = 1; i < KEY_BYTES && text[i] != '\n'; i++)
        if (pattern[i] != text[i])
            return false;
    return true;
}

static void try_phrases(struct scanner *scanner, size_t at)
{
    const char *text = scanner->text + at;
    uint64_t start = scanner->dropped_bytes + at;
    for (size_t number = scanner->first_phrase[(int)*text]; number;
         number = scanner->next_phrase[number]) {
        const struct phrase *phrase = &phrases[number - 1];
        struct match match;
        if (starts_with_key(phrase->pattern, text) && match_at(phrase->pattern, text, &match))
            findings_add(&scanner->findings, phrase, &match, start,
                         start + (uint64_t)(match.end - text));
    }
}

static void scan_until(struct scanner *scanner, size_t stop)
{
    scanner->text[scanner->length] = '\0';
    for (size_t at = scanner->scanned; at < stop; at++)
        if (__builtin_expect(scanner->may_start[hash_key(scanner->text + at)], false))
            try_phrases(scanner, at);
    scanner->scanned = stop;
}

static void append_cleaned(struct scanner *scanner, const uint8_t *bytes, size_t length)
{
    char *end = clean_log(&scanner->cleaner, bytes, length, scanner->text + scanner->length);
    scanner->length = (size_t)(end - scanner->text);
}

void scanner_feed(struct scanner *scanner, const uint8_t *bytes, size_t length)
{
    for (size_t step; length > 0; bytes += step, length -= step) {
        step = MIN(length, STEP_BYTES);
        append_cleaned(scanner, bytes, step);
        if (scanner->length < 2 * MATCH_REACH_BYTES + SCAN_WINDOW_BYTES)
            continue;

        scan_until(scanner, scanner->length - MATCH_REACH_BYTES);
        size_t dropped = scanner->scanned - MATCH_REACH_BYTES;
        memmove(scanner->text, scanner->text + dropped, 2 * MATCH_REACH_BYTES);
        scanner->dropped_bytes += dropped;
        scanner->scanned -= dropped;
        scanner->length -= dropped;
    }
}

const struct findings *scanner_finish(struct scanner *scanner)
{
    append_cleaned(scanner, (const uint8_t *)"\n", 1);
    scan_until(scanner, scanner->length);
    findings_finish(&scanner->findings);
    return &scanner->findings;
}
