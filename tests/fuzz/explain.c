/* A log, which gives the same answer byte by byte, and wherever the scanner's window ends. */
#include <stdio.h>
#include <string.h>
#include <sys/param.h>

#include "client/cli/explain/scan.h"
#include "client/cli/explain/show.h"
#include "fuzz.h"

static void feed_byte_by_byte(struct scanner *scanner, const uint8_t *data, size_t size)
{
    /* This is slow, so only now and then. The window first moves in the middle of the log. */
    if (size % 32 == 0) {
        static uint8_t filler[SCAN_WINDOW_BYTES];
        memset(filler, '=', sizeof(filler));
        scanner_feed(scanner, filler, sizeof(filler) - MIN(size / 2, sizeof(filler)));
        scanner_feed(scanner, (const uint8_t *)"\n", 1);
    }
    for (size_t i = 0; i < size; i++)
        scanner_feed(scanner, data + i, 1);
    if (size % 32 == 0)
        for (int i = 0; i < MATCH_REACH_BYTES / 4; i++)
            scanner_feed(scanner, (const uint8_t *)"\n=", 2);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct scanner *plain = scanner_new(), *bytewise = scanner_new();
    REQUIRE(plain && bytewise);
    scanner_feed(plain, data, size);
    feed_byte_by_byte(bytewise, data, size);

    const struct findings *findings = scanner_finish(plain);
    json_t *answer = findings_json(findings), *other = findings_json(scanner_finish(bytewise));
    REQUIRE(json_equal(answer, other));
    capture_output();
    print_findings(findings);
    require_plain_output();

    json_decref(answer);
    json_decref(other);
    free(plain);
    free(bytewise);
    return 0;
}

static void write_phrase(FILE *text, const char *pattern)
{
    static const char *const units[] = {"bytes", "MiB", "GiB", "GiB", "GiB", "EiB"};
    for (; *pattern; pattern++) {
        if (strchr("#$@", *pattern))
            fprintf(text, "%ld", random() % (random() % 8 ? 32 : RAND_MAX));
        if (*pattern == '$')
            fprintf(text, ".%ld %s", random() % 100, PICK(units));
        else if (*pattern == '&')
            fputs("float", text);
        else if (!strchr("#@", *pattern))
            fputc(*pattern, text);
    }
    fputc(random() % 4 ? ' ' : '\n', text);
}

/* Half of the time, it adds a few neighbours from the table of phrases. */
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t most, unsigned seed)
{
    srandom(seed);
    if (random() % 2 || most - size < 2)
        return LLVMFuzzerMutate(data, size, most);

    size_t count = 1;
    while (phrases[count].pattern)
        count++;
    FILE *text = fmemopen(data + size, most - size, "w");
    REQUIRE(text);
    for (size_t i = (size_t)random() % count; i < count;
         i += random() % 8 ? 1 + (size_t)random() % 3 : count)
        write_phrase(text, phrases[i].pattern);
    size += (size_t)MAX(ftell(text), 0);
    fclose(text);
    return MIN(size, most);
}
