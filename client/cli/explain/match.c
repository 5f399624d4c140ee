#include "match.h"

#include <ctype.h>
#include <string.h>

enum {
    MAX_JOINED_BYTES = 256, /* several times the longest pattern */
    MAX_PREFIX_BYTES = 256,
    MAX_LINES = 12,
    MAX_JOINS = 200, /* bounds the backtracking on hostile text */
};

_Static_assert((MAX_LINES + 1) * (MAX_PREFIX_BYTES + MAX_JOINED_BYTES) < MATCH_REACH_BYTES,
               "a match could read past what its caller keeps");

struct scale {
    const char *word;
    double bytes;
};

/* In both tables the first match wins, so "bytes" must come before "b". */
static const struct scale units[] = {
    {"bytes", 1},
    {"b", 1},
    {"kib", 0x1p10},
    {"kb", 0x1p10},
    {"mib", 0x1p20},
    {"mb", 0x1p20},
    {"gib", 0x1p30},
    {"gb", 0x1p30},
    {"tib", 0x1p40},
    {"tb", 0x1p40},
    {"pib", 0x1p50},
    {"eib", 0x1p60},
    {0},
};
static const struct scale types[] = {
    {"float16", 2},  {"float32", 4},   {"float64", 8},     {"float", 4},  {"half", 2},
    {"bfloat16", 2}, {"double", 8},    {"bool", 1},        {"int8", 1},   {"uint8", 1},
    {"int16", 2},    {"uint16", 2},    {"int32", 4},       {"uint32", 4}, {"int64", 8},
    {"uint64", 8},   {"complex64", 8}, {"complex128", 16}, {0},
};

struct cursor {
    const char *at, *stop;
    bool reached_line_end; /* so the match may continue on the next line */
};

static char peek_char(struct cursor *cursor)
{
    if (cursor->at < cursor->stop && *cursor->at >= ' ')
        return *cursor->at;
    cursor->reached_line_end = true;
    return '\0';
}

static bool match_char(struct cursor *cursor, char wanted)
{
    if (peek_char(cursor) == ' ')
        cursor->at++;
    if (peek_char(cursor) != wanted)
        return false;
    cursor->at++;
    return true;
}

static bool match_scale(struct cursor *cursor, const struct scale *scale, double *value)
{
    for (const char *start = cursor->at; scale->word; scale++, cursor->at = start) {
        const char *letter = scale->word;
        while (*letter && match_char(cursor, *letter))
            letter++;
        if (!*letter) {
            *value *= scale->bytes;
            return true;
        }
    }
    return false;
}

/* A comma or a point belongs to the number only if a digit follows it. */
static bool match_separator(struct cursor *cursor, char separator)
{
    if (peek_char(cursor) != separator)
        return false;
    cursor->at++;
    if (isdigit(peek_char(cursor)))
        return true;
    cursor->at--;
    return false;
}

static bool match_digits(struct cursor *cursor, double *value)
{
    const char *start = cursor->at;
    while (isdigit(peek_char(cursor)))
        *value = *value * 10 + (*cursor->at++ - '0');
    return cursor->at > start;
}

static bool match_integer(struct cursor *cursor, double *value)
{
    *value = 0;
    cursor->at += peek_char(cursor) == ' ';
    return match_digits(cursor, value);
}

static bool match_number(struct cursor *cursor, double *value)
{
    if (!match_integer(cursor, value))
        return false;
    while (match_separator(cursor, ','))
        match_digits(cursor, value);
    if (match_separator(cursor, '.')) {
        double divisor = 1;
        for (; isdigit(peek_char(cursor)); divisor *= 10)
            *value = *value * 10 + (*cursor->at++ - '0');
        *value /= divisor;
    }
    return true;
}

/* NumPy writes "298. GiB". */
static bool match_size(struct cursor *cursor, double *value)
{
    if (!match_number(cursor, value))
        return false;
    cursor->at += peek_char(cursor) == '.';
    return match_scale(cursor, units, value);
}

static bool match_shape(struct cursor *cursor, double *value)
{
    for (double extent; match_integer(cursor, &extent);) {
        *value *= extent;
        if (!match_char(cursor, ','))
            return true;
    }
    return false;
}

static bool match_pattern(struct cursor *cursor, const char *pattern, struct match *match)
{
    match->value_count = 0;
    for (; *pattern; pattern++) {
        double value = 1;
        bool matched;
        switch (*pattern) {
        case '#':
            matched = match_number(cursor, &value);
            break;
        case '%':
            matched = match_integer(cursor, &value);
            break;
        case '$':
            matched = match_size(cursor, &value);
            break;
        case '@':
            matched = match_shape(cursor, &value);
            break;
        case '&':
            matched = match_scale(cursor, types, &value);
            break;
        default:
            if (*pattern != ' ' && !match_char(cursor, *pattern))
                return false;
            continue;
        }
        if (!matched || match->value_count == MAX_VALUES)
            return false;
        match->values[match->value_count++] = value;
    }
    return true;
}

static size_t line_length(const char *text, size_t max)
{
    size_t length = 0;
    while (length < max && text[length] >= ' ')
        length++;
    return length;
}

/* After a space, or after the bracket or colon of "[rank0]:", but not inside "12:30". */
static bool may_follow_prefix(const char *at)
{
    if (*at <= ' ')
        return false;
    if (at[-1] == ':')
        return !isdigit(at[-2]) || !isdigit(*at);
    return strchr(*at == ':' ? " \n" : " \n])>", at[-1]);
}

/* The lines joined so far, without their prefixes. */
struct joined {
    const char *pattern;
    char text[MAX_JOINED_BYTES];
    int joins_left;
};

/*
 * Nothing marks the end of a line's prefix, so each possible end is tried until the pattern
 * matches. Lines of punctuation alone, as between a notebook's strings, are skipped.
 */
static bool match_across_lines(struct joined *joined, size_t length, const char *piece,
                               int lines_left, struct match *match)
{
    size_t piece_length = line_length(piece, sizeof(joined->text) - length);
    memcpy(joined->text + length, piece, piece_length);
    struct cursor cursor = {joined->text, joined->text + length + piece_length, false};
    if (match_pattern(&cursor, joined->pattern, match)) {
        match->end = piece + (cursor.at - joined->text) - length;
        return true;
    }

    const char *next = piece + piece_length;
    if (!cursor.reached_line_end || *next != '\n' || lines_left == 0)
        return false;
    bool has_words = false;
    for (const char *at = next; at < next + MAX_PREFIX_BYTES && *at; at++) {
        if (*at == '\n' && has_words)
            break;
        has_words = has_words || isalnum(*at);
        if (may_follow_prefix(at) && joined->joins_left-- > 0 &&
            match_across_lines(joined, length + piece_length, at, lines_left - 1, match))
            return true;
    }
    return false;
}

static bool is_same_but_for_digits(const char *one, const char *other, size_t length)
{
    for (size_t i = 0; i < length; i++)
        if (one[i] != other[i] && !(isdigit(one[i]) && isdigit(other[i])))
            return false;
    return true;
}

/*
 * A number at the end of a pattern matches even if a wrap has cut it in two. The number continues
 * if the next line has only digits, after a prefix like this line's.
 */
static void append_wrapped_digits(struct match *match)
{
    const char *line = match->end;
    while (line > match->end - MAX_JOINED_BYTES && line[-1] >= ' ')
        line--;
    const char *next = match->end + strspn(match->end, "\n");
    if (next[0] == ',' && next[1] == '\n') /* between a notebook's strings */
        next += strspn(next + 1, "\n") + 1;
    const char *end = next + line_length(next, MAX_PREFIX_BYTES);
    const char *digits = end;
    while (digits > next && isdigit(digits[-1]))
        digits--;
    if (digits - next < match->end - line &&
        is_same_but_for_digits(line, next, (size_t)(digits - next)))
        match_digits(&(struct cursor){digits, end, false}, &match->values[match->value_count - 1]);
}

bool match_at(const char *pattern, const char *text, struct match *match)
{
    struct cursor cursor = {text, text + MAX_JOINED_BYTES, false};
    match->wrapped = !match_pattern(&cursor, pattern, match);
    if (!match->wrapped) {
        match->end = cursor.at;
    } else if (cursor.reached_line_end) {
        struct joined joined = {.pattern = pattern, .joins_left = MAX_JOINS};
        if (!match_across_lines(&joined, 0, text, MAX_LINES, match))
            return false;
    } else {
        return false;
    }
    if (*match->end == '\n' && pattern[strlen(pattern) - 1] == '#')
        append_wrapped_digits(match);
    return true;
}
