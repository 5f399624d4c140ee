#include "textfile.h"

#include <errno.h>
#include <iconv.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "proto/values/units.h"

#define MAX_FILE_BYTES (256 * MIB)
#define BYTE_ORDER_MARK "\xef\xbb\xbf"
#define DOS_END_OF_FILE '\x1a'

/* Always followed by a NUL, though it may hold some too. */
struct bytes {
    char *data;
    size_t length;
};

struct shown_text textfile_name(const char *path)
{
    return escaped(strcmp(path, "-") == 0 ? "standard input" : path);
}

/* This and read_path() leave the cause of a failure in errno. */
static bool read_stream(FILE *stream, struct bytes *file)
{
    for (size_t room = 64 * KIB; room <= MAX_FILE_BYTES; room *= 2) {
        char *larger = realloc(file->data, room + 1);
        if (!larger)
            return false;
        file->data = larger;
        file->length += fread(file->data + file->length, 1, room - file->length, stream);
        file->data[file->length] = '\0';
        if (file->length < room)
            return !ferror(stream);
    }
    errno = EFBIG;
    return false;
}

static bool read_path(const char *path, struct bytes *file)
{
    if (strcmp(path, "-") == 0)
        return read_stream(stdin, file);

    FILE *stream = fopen(path, "rbe");
    if (!stream)
        return false;
    bool ok = read_stream(stream, file);
    int error = errno;
    fclose(stream);
    errno = error;
    return ok;
}

static bool starts_with(const struct bytes *file, const char *mark, size_t length)
{
    return file->length >= length && memcmp(file->data, mark, length) == 0;
}

/* iconv's name for it, or NULL for UTF-8. */
static const char *guess_encoding(const struct bytes *file)
{
    if (starts_with(file, "\xff\xfe\0\0", 4) || starts_with(file, "\0\0\xfe\xff", 4))
        return "UTF-32";
    if (starts_with(file, "\xff\xfe", 2) || starts_with(file, "\xfe\xff", 2))
        return "UTF-16";

    /* With no mark, UTF-16 shows by the zero in every other byte of its ASCII. */
    const char *head = file->data;
    if (file->length >= 4 && head[0] && !head[1] && head[2] && !head[3])
        return "UTF-16LE";
    if (file->length >= 4 && !head[0] && head[1] && !head[2] && head[3])
        return "UTF-16BE";
    return is_utf8(file->data) ? NULL : "WINDOWS-1252";
}

static bool not_text(struct problem *problem)
{
    return problem_set(problem, "it is not a text file: save it as plain text, in UTF-8");
}

static bool convert(struct bytes *file, const char *encoding, struct problem *problem)
{
    iconv_t converter = iconv_open("UTF-8", encoding);
    if (converter == (iconv_t)-1)
        return problem_set(problem, "this system cannot convert %s: save it as UTF-8", encoding);

    bool ok = false;
    size_t room = 3 * file->length;
    char *utf8 = malloc(room + 1);
    if (!utf8) {
        problem_set(problem, "out of host memory");
        goto close_converter;
    }

    char *in = file->data;
    char *out = utf8;
    ok = iconv(converter, &in, &file->length, &out, &room) != (size_t)-1 || not_text(problem);
    *out = '\0';
    free(file->data);
    *file = (struct bytes){utf8, (size_t)(out - utf8)};

close_converter:
    iconv_close(converter);
    return ok;
}

static bool decode(struct bytes *file, struct problem *problem)
{
    /* The mark goes first, since what an older editor added after it need not be UTF-8. */
    if (starts_with(file, BYTE_ORDER_MARK, 3)) {
        file->length -= 3;
        memmove(file->data, file->data + 3, file->length + 1);
    }
    const char *encoding = guess_encoding(file);
    if (encoding && !convert(file, encoding, problem))
        return false;
    return strlen(file->data) == file->length || not_text(problem);
}

static void tidy(char *text)
{
    char *out = text;
    for (const char *in = text; *in;) {
        size_t returns = strspn(in, "\r");
        if (returns > 0) {
            /* CR CR LF is a CRLF that was converted twice, and one line to an editor. */
            for (size_t i = 0; in[returns] != '\n' && i < returns; i++)
                *out++ = '\n';
            in += returns;
        } else if (strncmp(in, BYTE_ORDER_MARK, 3) == 0) {
            in += 3; /* where files were joined */
        } else {
            *out++ = *in++;
        }
    }
    if (out > text && out[-1] == DOS_END_OF_FILE)
        out--;
    *out = '\0';
}

char *textfile_read(const char *path, struct problem *problem)
{
    struct bytes file = {0};
    if (!read_path(path, &file)) {
        problem_set(problem, "%s", strerror(errno));
    } else if (decode(&file, problem)) {
        tidy(file.data);
        return file.data;
    }
    free(file.data);
    problem_prefix(problem, "cannot read %s", textfile_name(path).text);
    return NULL;
}

struct odd_space {
    const char *utf8;
    const char *plain;
};

static const struct odd_space *find_odd_space(const char *text)
{
    static const struct odd_space spaces[] = {
        {"\u00a0", " "}, {"\u2002", " "}, {"\u2003", " "}, {"\u2007", " "}, {"\u2009", " "},
        {"\u202f", " "}, {"\u3000", " "}, {"\u200b", ""},  {"\u2060", ""},  {0},
    };
    if ((unsigned char)*text < 0x80)
        return NULL;
    for (const struct odd_space *space = spaces; space->utf8; space++)
        if (strncmp(text, space->utf8, strlen(space->utf8)) == 0)
            return space;
    return NULL;
}

void textfile_plain_spaces(char *text)
{
    char *out = text;
    while (*text) {
        const struct odd_space *space = find_odd_space(text);
        if (space) {
            out = mempcpy(out, space->plain, strlen(space->plain));
            text += strlen(space->utf8);
        } else {
            *out++ = *text++;
        }
    }
    *out = '\0';
}
