#include "text.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

/* The length of the character at `text`, or 0 if it is not valid UTF-8. */
static size_t decode_utf8(const char *text, uint32_t *code)
{
    static const uint32_t min_code[] = {0, 0, 0x80, 0x800, 0x10000};
    const unsigned char *bytes = (const unsigned char *)text;

    *code = bytes[0];
    if (bytes[0] < 0x80)
        return 1;
    if (bytes[0] < 0xc0 || bytes[0] >= 0xf8)
        return 0;

    size_t length = bytes[0] >= 0xf0 ? 4 : bytes[0] >= 0xe0 ? 3 : 2;
    *code &= 0x7fU >> length;
    for (size_t i = 1; i < length; i++) {
        if ((bytes[i] & 0xc0) != 0x80)
            return 0;
        *code = *code << 6 | (bytes[i] & 0x3f);
    }
    bool surrogate = *code >= 0xd800 && *code <= 0xdfff;
    return *code < min_code[length] || *code > 0x10ffff || surrogate ? 0 : length;
}

static bool is_display_control(uint32_t code)
{
    bool control =
        code < 0x20 || (code >= 0x7f && code <= 0x9f) || code == 0x2028 || code == 0x2029;
    bool direction = code == 0x061c || code == 0x200e || code == 0x200f ||
                     (code >= 0x202a && code <= 0x202e) || (code >= 0x2066 && code <= 0x2069);
    return control || direction;
}

static struct shown_text escape_and_quote(const char *text, const char *quote)
{
    struct shown_text shown;
    char *out = stpcpy(shown.text, quote);
    const char *full = out + 4 * MAX_NAME_BYTES;

    while (*text && out + 4 <= full) {
        uint32_t code;
        size_t length = decode_utf8(text, &code);
        if (length == 0 || is_display_control(code)) {
            out += sprintf(out, "\\x%02x", (unsigned char)*text++);
            continue;
        }
        if (*text == '\\' || *text == *quote)
            *out++ = '\\';
        out = mempcpy(out, text, length);
        text += length;
    }
    stpcpy(stpcpy(out, *text ? "..." : ""), quote);
    return shown;
}

struct shown_text escaped(const char *text)
{
    return escape_and_quote(text, "");
}

struct shown_text quoted(const char *text)
{
    return escape_and_quote(text, "\"");
}

bool is_utf8(const char *text)
{
    uint32_t code;
    for (size_t length; *text; text += length) {
        length = decode_utf8(text, &code);
        if (length == 0)
            return false;
    }
    return true;
}

bool check_text(const char *text, size_t max_bytes, const char *what, struct problem *problem)
{
    if (strlen(text) > max_bytes)
        return problem_set(problem, "%s is %zu bytes long: shorten it to %zu", what, strlen(text),
                           max_bytes);
    if (!is_utf8(text))
        return problem_set(problem, "%s %s is not valid text: write it in UTF-8", what,
                           quoted(text).text);
    return true;
}

struct uuid_text format_uuid(const char bytes[16])
{
    struct uuid_text uuid;
    char *out = stpcpy(uuid.text, "GPU");
    for (int i = 0; i < 16; i++) {
        if (i == 0 || i == 4 || i == 6 || i == 8 || i == 10)
            *out++ = '-';
        out += sprintf(out, "%02x", (unsigned char)bytes[i]);
    }
    return uuid;
}

struct text format_text(const char *format, ...)
{
    struct text formatted;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(formatted.text, sizeof(formatted.text), format, arguments);
    va_end(arguments);
    return formatted;
}

void append_text(char *text, size_t size, const char *format, ...)
{
    size_t length = strlen(text);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text + length, size - length, format, arguments);
    va_end(arguments);
}
