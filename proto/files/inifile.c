#include "inifile.h"

#include <ini.h>
#include <stdlib.h>
#include <string.h>

#include "textfile.h"

#define BLANKS " \t\f\v"

/*
 * inih is fed one tidied line at a time. Headers are kept from it, because it does not report them
 * and silently cuts long ones.
 */
struct reader {
    bool (*take)(const struct ini_entry *entry, void *context, struct problem *problem);
    void *context;
    struct problem *problem;
    bool failed;

    char *rest;          /* of the text */
    const char *offered; /* the line that inih has, until it calls back with a key */
    struct ini_entry entry;
};

struct quotes {
    const char *open, *close;
};

static bool starts_with(const char *text, const char *start)
{
    return strncmp(text, start, strlen(start)) == 0;
}

/* The pair that `text` opens with, if any. Word processors curl them. */
static const struct quotes *find_quotes(const char *text)
{
    static const struct quotes pairs[] = {
        {"\"", "\""}, {"'", "'"}, {"\u201c", "\u201d"}, {"\u2018", "\u2019"}, {0}};
    for (const struct quotes *pair = pairs; pair->open; pair++)
        if (starts_with(text, pair->open))
            return pair;
    return NULL;
}

static char *trim(char *text)
{
    text += strspn(text, BLANKS);
    size_t length = strlen(text);
    while (length > 0 && strchr(BLANKS, text[length - 1]))
        length--;
    text[length] = '\0';
    return text;
}

static void cut_comment(char *line)
{
    bool after_blank = true;
    bool before_value = false;
    for (char *at = line; *at; at++) {
        if (after_blank && (*at == '#' || *at == ';')) {
            *at = '\0';
            return;
        }
        const struct quotes *quotes = before_value ? find_quotes(at) : NULL;
        char *close = quotes ? strstr(at + strlen(quotes->open), quotes->close) : NULL;
        if (close)
            at = close + strlen(quotes->close) - 1;

        bool blank = strchr(BLANKS, *at);
        after_blank = blank || close || *at == ']';
        before_value = *at == '=' || *at == ':' || (before_value && blank);
    }
}

static bool take_header(struct reader *reader, char *line)
{
    char *close = strchr(line, ']');
    if (!close || close[1])
        return problem_set(reader->problem, "%s is not a header: write [NAME] on a line of its own",
                           quoted(line).text);
    *close = '\0';
    reader->entry.section = trim(line + 1);
    if (!*reader->entry.section)
        return problem_set(reader->problem, "the header is empty: write [NAME]");

    reader->entry.section_line = reader->entry.line;
    reader->entry.key = reader->entry.value = NULL;
    return reader->take(&reader->entry, reader->context, reader->problem);
}

static bool not_a_setting(const struct reader *reader)
{
    return problem_set(reader->problem,
                       "cannot understand %s: write KEY = VALUE, or start a comment with #",
                       quoted(reader->offered).text);
}

/* An ini_reader: like fgets(), with NULL to stop. */
static char *offer_line(char *buffer, int size, void *stream)
{
    struct reader *reader = stream;
    if (reader->offered && !reader->failed)
        reader->failed = !not_a_setting(reader);

    while (!reader->failed && reader->rest) {
        char *line = strsep(&reader->rest, "\n");
        reader->entry.line++;
        cut_comment(line);
        line = trim(line);
        if (*line == '[') {
            reader->failed = !take_header(reader, line);
        } else if (strlen(line) + 2 > (size_t)size) {
            reader->failed = !problem_set(reader->problem,
                                          "the line is too long: the most is %d bytes", size - 2);
        } else if (*line) {
            reader->offered = line;
            return memcpy(buffer, line, strlen(line) + 1);
        }
    }
    return NULL;
}

static void fold_key(char *key)
{
    for (; *key; key++) {
        if (*key >= 'A' && *key <= 'Z')
            *key += 'a' - 'A';
        else if (*key == '-')
            *key = '_';
    }
}

/* Returns the value without its quotes, or NULL. */
static char *unquote(char *value, struct problem *problem)
{
    const struct quotes *quotes = find_quotes(value);
    if (!quotes)
        return value;
    char *inside = value + strlen(quotes->open);
    char *close = strstr(inside, quotes->close);
    if (!close || close[strlen(quotes->close)]) {
        problem_set(problem, "the value %s is partly quoted: put quotes around all of it or none",
                    escaped(value).text);
        return NULL;
    }
    *close = '\0';
    return inside;
}

/* An ini_handler: 0 is failure. */
static int take_pair(void *user, const char *section __attribute__((unused)), const char *name,
                     const char *text)
{
    struct reader *reader = user;
    char *key = strdup(name);
    char *value = strdup(text);
    bool ok = false;

    if (!key || !value) {
        problem_set(reader->problem, "out of host memory");
    } else if (!*key) {
        not_a_setting(reader);
    } else {
        fold_key(key);
        struct ini_entry entry = reader->entry;
        entry.key = key;
        entry.value = unquote(value, reader->problem);
        ok = entry.value && reader->take(&entry, reader->context, reader->problem);
    }
    free(key);
    free(value);
    reader->offered = NULL;
    reader->failed = !ok;
    return ok;
}

static void configure_inih(void)
{
#ifdef INIH_HAS_SETTINGS
    ini_use_stack = false;
    ini_initial_alloc = ini_max_line = 1 << 20;
    ini_allow_inline_comments = false; /* it would find them inside quotes */
#endif
}

bool inifile_read(const char *path,
                  bool (*take)(const struct ini_entry *entry, void *context,
                               struct problem *problem),
                  void *context, struct problem *problem)
{
    char *text = textfile_read(path, problem);
    if (!text)
        return false;
    textfile_plain_spaces(text);

    struct reader reader = {take, context, problem, .rest = text, .entry.section = ""};
    configure_inih();
    if (ini_parse_stream(offer_line, &reader, take_pair, &reader) != 0 && !reader.failed)
        reader.failed = !problem_set(problem, "out of host memory");
    free(text);
    return !reader.failed ||
           problem_prefix(problem, "%s:%d", textfile_name(path).text, reader.entry.line);
}
