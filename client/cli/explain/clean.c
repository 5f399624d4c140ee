#include "clean.h"

#include <ctype.h>
#include <stdbool.h>
#include <string.h>

enum {
    ESCAPE = 0x1b,
    SPECIAL = 0x80, /* in the table: a byte that cannot be cleaned by itself */
};

/* Every phrase is ASCII, so other bytes are blanks. So are quotes and the borders of boxes. */
static uint8_t clean_byte(unsigned byte)
{
    if (byte == '\n' || byte == '\r' || byte == '\\' || byte == ESCAPE)
        return SPECIAL;
    if (byte < ' ' || byte > '~' || strchr("\"'`|", (int)byte))
        return ' ';
    return byte >= 'A' && byte <= 'Z' ? byte - 'A' + 'a' : byte;
}

static char *end_line(char *out)
{
    out -= out[-1] == ' ';
    return out[-1] == '\n' ? out : mempcpy(out, LINE_END, LINE_END_BYTES);
}

static char *read_text(struct cleaner *cleaner, unsigned byte, char *out)
{
    cleaner->state = byte == ESCAPE ? IN_ESCAPE : byte == '\\' ? AFTER_BACKSLASH : IN_TEXT;
    if (byte == '\n' || byte == '\r')
        return end_line(out);
    uint8_t plain = clean_byte(byte);
    if (plain != SPECIAL && (plain != ' ' || out[-1] > ' '))
        *out++ = (char)plain;
    return out;
}

static char *begin_code(struct cleaner *cleaner, int base, int digits, char *out)
{
    *cleaner = (struct cleaner){.state = IN_CODE, .base = base, .digits_left = digits};
    return out;
}

/* JSON's and Python's escapes. A run of backslashes counts as one, for a string quoted twice. */
static char *read_after_backslash(struct cleaner *cleaner, unsigned byte, char *out)
{
    switch (byte) {
    case 'n':
    case 'r':
        return read_text(cleaner, '\n', out);
    case 't':
        return read_text(cleaner, ' ', out);
    case 'u':
        return begin_code(cleaner, 16, 4, out);
    case 'x':
        return begin_code(cleaner, 16, 2, out);
    case '0':
        return begin_code(cleaner, 8, 2, out);
    default:
        return read_text(cleaner, byte, out);
    }
}

static char *read_code_digit(struct cleaner *cleaner, unsigned byte, char *out)
{
    if (!isxdigit((int)byte))
        return read_text(cleaner, byte, out);
    cleaner->code = cleaner->code * cleaner->base + (byte <= '9' ? byte - '0' : (byte & 7) + 9);
    if (--cleaner->digits_left)
        return out;
    /* A notebook keeps the NULs of a Windows library's wide output as \u0000. */
    cleaner->state = IN_TEXT;
    return cleaner->code ? read_text(cleaner, cleaner->code, out) : out;
}

/* ECMA-48: parameters and intermediate bytes, and then a final one. A wrap may fall inside. */
static char *read_control_sequence(struct cleaner *cleaner, unsigned byte, char *out)
{
    if (byte == '\n' || byte == '\r')
        return end_line(out);
    if (byte < ' ' || byte > '~')
        return read_text(cleaner, byte, out);
    if (cleaner->state == IN_ESCAPE && byte == '[')
        cleaner->state = IN_CONTROL_SEQUENCE;
    else if (byte >= (cleaner->state == IN_ESCAPE ? '0' : '@'))
        cleaner->state = IN_TEXT;
    return out;
}

static char *read_byte(struct cleaner *cleaner, unsigned byte, char *out)
{
    switch (cleaner->state) {
    case IN_TEXT:
        return read_text(cleaner, byte, out);
    case AFTER_BACKSLASH:
        return read_after_backslash(cleaner, byte, out);
    case IN_CODE:
        return read_code_digit(cleaner, byte, out);
    default:
        return read_control_sequence(cleaner, byte, out);
    }
}

char *clean_log(struct cleaner *cleaner, const uint8_t *in, size_t length, char *out)
{
    static uint8_t table[256];
    if (!table[' '])
        for (unsigned byte = 0; byte < sizeof(table); byte++)
            table[byte] = clean_byte(byte);

    for (const uint8_t *end = in + length; in < end;) {
        /* The same as read_byte() without its branches, for nearly every byte of a log. */
        if (cleaner->state == IN_TEXT) {
            bool in_word = out[-1] > ' ';
            for (uint8_t plain; in < end && (plain = table[*in]) != SPECIAL; in++) {
                *out = (char)plain;
                out += (plain > ' ') | in_word;
                in_word = plain > ' ';
            }
        }
        if (in < end)
            out = read_byte(cleaner, *in++, out);
    }
    return out;
}
