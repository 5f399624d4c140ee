#include "textfile.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "proto/values/units.h"

#define MAX_FILE_BYTES (256 * MIB)
#define BYTE_ORDER_MARK "\ufeff"
#define DOS_END_OF_FILE '\x1a'

struct shown_text textfile_name(const char *path)
{
    return escaped(strcmp(path, "-") == 0 ? "standard input" : path);
}

FILE *textfile_open(const char *path)
{
    return strcmp(path, "-") == 0 ? stdin : fopen(path, "re");
}

void textfile_close(FILE *file)
{
    if (file != stdin)
        fclose(file);
}

bool textfile_check_encoding(const char *bytes, size_t length, struct problem *problem)
{
    /* A log may have a few stray NULs, or a hole. Wide text has some after nearly every letter. */
    size_t nul_runs = 0;
    for (size_t i = 1; i < length; i++)
        nul_runs += bytes[i - 1] && !bytes[i];
    if (nul_runs == 0)
        return true;

    bool utf16 = !memcmp(bytes, "\xff\xfe", 2) || !memcmp(bytes, "\xfe\xff", 2);
    bool utf32 =
        length >= 4 && (!memcmp(bytes, "\xff\xfe\0\0", 4) || !memcmp(bytes, "\0\0\xfe\xff", 4));
    const char *encoding = utf32 ? "UTF-32" : "UTF-16";
    if (utf16 || utf32)
        return problem_set(problem, "it is in %s: convert it with `iconv -f %s -t UTF-8`", encoding,
                           encoding);
    return nul_runs <= 1 + length / 8 ||
           problem_set(problem,
                       "it is full of NUL bytes, so it is not UTF-8 text: if it is in UTF-16, "
                       "convert it with `iconv -f UTF-16LE -t UTF-8`, or from UTF-16BE");
}

bool textfile_check_utf8(const char *text, struct problem *problem)
{
    return is_utf8(text) ||
           problem_set(problem,
                       "there is a byte that is not UTF-8 in %s: retype it, or convert a file from "
                       "Windows with `iconv -f WINDOWS-1252 -t UTF-8`",
                       quoted(text).text);
}

static void unify_line_ends(char *text)
{
    char *out = text;
    for (const char *in = text; *in;) {
        /* CR CR LF is a CRLF that was converted twice, and one line to an editor. */
        size_t returns = strspn(in, "\r");
        if (returns == 0)
            *out++ = *in++;
        else if (in[returns] != '\n')
            out = (char *)memset(out, '\n', returns) + returns;
        in += returns;
    }
    if (out > text && out[-1] == DOS_END_OF_FILE)
        out--;
    *out = '\0';
}

/* The caller frees `*text`, even after a failure. */
static bool read_text(FILE *file, char **text, struct problem *problem)
{
    size_t length = 0;
    for (size_t capacity = 64 * KIB; !*text || !feof(file); capacity *= 2) {
        if (capacity > MAX_FILE_BYTES)
            return problem_set(problem, "it is too large: a file must be under %s",
                               format_size(MAX_FILE_BYTES).text);
        char *larger = realloc(*text, capacity + 1);
        if (!larger)
            return problem_set(problem, "out of host memory");
        *text = larger;
        length += fread(*text + length, 1, capacity - length, file);
        (*text)[length] = '\0';
        if (ferror(file))
            return problem_set(problem, "%s", strerror(errno));
    }
    if (!textfile_check_encoding(*text, length, problem))
        return false;
    if (strlen(*text) != length)
        return problem_set(
            problem,
            "it is not a text file, since it has NUL bytes: save it as plain text, in UTF-8");
    unify_line_ends(*text);
    textfile_normalize_spaces(*text);
    return true;
}

char *textfile_read(const char *path, struct problem *problem)
{
    char *text = NULL;
    FILE *file = textfile_open(path);
    bool ok = file && read_text(file, &text, problem);
    if (file)
        textfile_close(file);
    else
        problem_set(problem, "%s", strerror(errno));
    if (ok)
        return text;
    free(text);
    problem_prefix(problem, "cannot read %s", textfile_name(path).text);
    return NULL;
}

/* The length of the string among `choices` that `text` starts with, or 0. */
static size_t match_prefix(const char *text, const char *const *choices)
{
    for (; *choices && (unsigned char)*text >= 0x80; choices++)
        if (strncmp(text, *choices, strlen(*choices)) == 0)
            return strlen(*choices);
    return 0;
}

void textfile_normalize_spaces(char *text)
{
    static const char *const spaces[] = {"\u00a0", "\u2002", "\u2003", "\u2007",
                                         "\u2009", "\u202f", "\u3000", NULL};
    static const char *const invisible[] = {BYTE_ORDER_MARK, "\u200b", "\u2060", NULL};
    char *out = text;
    for (size_t length; *text; text += length ?: 1) {
        if ((length = match_prefix(text, spaces)))
            *out++ = ' ';
        else if (!(length = match_prefix(text, invisible)))
            *out++ = *text;
    }
    *out = '\0';
}
