#include "jobs.h"

#include <csv.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "proto/files/textfile.h"
#include "proto/values/units.h"

#define DIGITS "0123456789"
#define HEADER "submit_s,gpus,mem_mib,run_s"

enum column {
    SUBMIT,
    GPUS,
    MEM,
    RUN,
    USER,
    COLUMNS
};

static const struct {
    const char *name;
    double least, most;
    bool whole;
} columns[COLUMNS] = {
    [SUBMIT] = {"submit_s", 0, 1e11, false},
    [GPUS] = {"gpus", 1, 1e6, true},
    [MEM] = {"mem_mib", 1, (double)MAX_BYTES / MIB, false},
    [RUN] = {"run_s", 0, (double)MAX_DURATION_MS / SECOND_MS, false},
    [USER] = {"user", 0, 0, false},
};

struct reader {
    struct jobs *jobs;
    struct problem *problem;
    bool failed;
    int line;
    char separator;

    int places[COLUMNS]; /* in a row, from 1; 0 for a column that the header lacks */
    int width;           /* of the header; 0 until it is read */

    /* The row so far. */
    int place, last_filled;
    char cells[COLUMNS][MAX_NAME_BYTES + 1];
};

static int column_named(const char *cell)
{
    for (int column = 0; column < COLUMNS; column++)
        if (strcasecmp(cell, columns[column].name) == 0)
            return column;
    return -1;
}

static bool take_cell(struct reader *reader, const char *cell)
{
    int named = reader->width ? -1 : column_named(cell);
    if (named >= 0 && reader->places[named])
        return problem_set(reader->problem, "there are two columns %s: keep one",
                           columns[named].name);
    if (named >= 0)
        reader->places[named] = reader->place;

    for (int column = 0; reader->width && column < COLUMNS; column++)
        if (reader->places[column] == reader->place &&
            snprintf(reader->cells[column], sizeof(reader->cells[column]), "%s", cell) >
                MAX_NAME_BYTES)
            return problem_set(reader->problem, "%s is over %d bytes long: shorten it",
                               columns[column].name, MAX_NAME_BYTES);
    return true;
}

static void on_cell(void *text, size_t length, void *context)
{
    struct reader *reader = context;
    char *cell = text;
    while (length && strchr(" \t\n", cell[length - 1]))
        cell[--length] = '\0';
    cell += strspn(cell, " \t\n");

    reader->place++;
    if (*cell)
        reader->last_filled = reader->place;
    if (!reader->failed)
        reader->failed = !take_cell(reader, cell);
}

/* "8,192" may be thousands or a fraction, and so may "8.192" where semicolons part the cells. */
static bool is_ambiguous(const char *cell, bool semicolons)
{
    size_t whole_digits = strspn(cell, DIGITS);
    const char *mark = cell + whole_digits;
    return (*mark == ',' || (*mark == '.' && semicolons)) && whole_digits >= 1 &&
           whole_digits <= 3 && *cell != '0' && strspn(mark + 1, DIGITS) == 3;
}

static bool read_number(struct reader *reader, enum column column, double *number)
{
    struct problem *problem = reader->problem;
    const char *name = columns[column].name;
    char *cell = reader->cells[column];
    struct shown_text shown = quoted(cell);
    if (!*cell)
        return problem_set(problem, "%s is empty: give a number", name);
    if (is_ambiguous(cell, reader->separator == ';'))
        return problem_set(problem,
                           "%s is %s, which could mean two things: write no thousands separator, "
                           "or give a fraction one digit more or less",
                           name, shown.text);

    char *comma = strchr(cell, ',');
    if (comma)
        *comma = '.';
    char *end;
    *number = strtod(cell, &end);
    if (*end || cell[strspn(cell, DIGITS ".eE+-")])
        return problem_set(problem, "%s is %s: write a plain number, with no unit", name,
                           shown.text);
    if (*number < columns[column].least || *number > columns[column].most ||
        (columns[column].whole && *number != floor(*number)))
        return problem_set(problem, "%s is %s: give a %snumber from %.0f to %.0f", name, shown.text,
                           columns[column].whole ? "whole " : "", columns[column].least,
                           columns[column].most);
    return true;
}

/* Makes room for one more. The room is the count rounded up to a power of two. */
static bool grow(void *array, size_t count, size_t size)
{
    void *items;
    memcpy(&items, array, sizeof(items));
    if ((count & (count - 1)) == 0)
        items = reallocarray(items, count ? 2 * count : 1, size);
    if (items)
        memcpy(array, &items, sizeof(items));
    return items;
}

static bool find_user(struct jobs *jobs, const char *name, uint32_t *user)
{
    for (*user = 0; *user < jobs->user_count; ++*user)
        if (strcmp(jobs->users[*user], name) == 0)
            return true;
    if (!grow(&jobs->users, jobs->user_count, sizeof(*jobs->users)))
        return false;
    jobs->users[jobs->user_count] = strdup(name);
    return jobs->users[jobs->user_count++];
}

static bool take_job(struct reader *reader)
{
    struct jobs *jobs = reader->jobs;
    double numbers[USER];
    if (reader->last_filled > reader->width)
        return problem_set(
            reader->problem,
            "the row has %d cells and the header %d: quote any cell that holds the separator",
            reader->last_filled, reader->width);
    for (int column = 0; column < USER; column++)
        if (!read_number(reader, column, &numbers[column]))
            return false;

    struct job job = {
        .line = reader->line,
        .submit_ms = llround(numbers[SUBMIT] * SECOND_MS),
        .run_ms = llround(numbers[RUN] * SECOND_MS),
        .gpus = llround(numbers[GPUS]),
        .bytes = llround(numbers[MEM] * MIB),
    };
    if (!find_user(jobs, reader->cells[USER], &job.user) ||
        !grow(&jobs->items, jobs->count, sizeof(job)))
        return problem_set(reader->problem, "out of memory");
    jobs->items[jobs->count++] = job;
    return true;
}

static bool take_header(struct reader *reader)
{
    reader->width = reader->place;
    for (int column = 0; column < USER; column++)
        if (!reader->places[column])
            return problem_set(reader->problem, "the header has no column %s: it needs " HEADER,
                               columns[column].name);
    return true;
}

/* A spreadsheet that was put together from several repeats its header. */
static bool repeats_header(const struct reader *reader)
{
    return column_named(reader->cells[SUBMIT]) == SUBMIT && column_named(reader->cells[RUN]) == RUN;
}

static void on_row(int ending, void *context)
{
    struct reader *reader = context;
    (void)ending;
    if (!reader->failed && !reader->width)
        reader->failed = !take_header(reader);
    else if (!reader->failed && reader->last_filled && !repeats_header(reader))
        reader->failed = !take_job(reader);
    reader->place = reader->last_filled = 0;
    memset(reader->cells, 0, sizeof(reader->cells));
}

static const char *next_line(const char *line)
{
    const char *end = strchrnul(line, '\n');
    return end + (*end == '\n');
}

/* Passes over titles and notes, to the first line that names two of the columns. */
static const char *find_header(const char *text, int *line_number)
{
    for (const char *line = text; *line; line = next_line(line), ++*line_number) {
        char start[1024];
        snprintf(start, sizeof(start), "%.*s", (int)(next_line(line) - line), line);
        int named = 0;
        for (int column = 0; column < USER; column++)
            named += strcasestr(start, columns[column].name) != NULL;
        if (named >= 2 && *line != '#')
            return line;
    }
    return NULL;
}

static int is_blank(unsigned char character)
{
    return character == ' ';
}

/* A user may be called "#1", and a spreadsheet writes "#N/A", but a row has its other numbers. */
static bool is_comment(const char *line, char separator)
{
    int numbers = 0;
    for (const char *letter = line; *letter && *letter != '\n'; letter++)
        numbers += *letter == separator && strspn(letter + 1 + strspn(letter + 1, " \""), DIGITS);
    return *line == '#' && numbers < USER - 1;
}

static bool read_rows(struct reader *reader, const char *header)
{
    struct csv_parser parser;
    char separator = header[strcspn(header, ",;\t|\n")];
    reader->separator = (char)(separator && separator != '\n' ? separator : ',');
    csv_init(&parser, CSV_STRICT | CSV_STRICT_FINI | CSV_APPEND_NULL);
    csv_set_delim(&parser, (unsigned char)reader->separator);
    csv_set_space_func(&parser, is_blank);

    bool parsed = true;
    reader->line--;
    for (const char *line = header; parsed && !reader->failed && *line; line = next_line(line)) {
        size_t length = (size_t)(next_line(line) - line);
        reader->line++;
        if (!is_comment(line, reader->separator))
            parsed = csv_parse(&parser, line, length, on_cell, on_row, reader) == length;
    }
    if (parsed && !reader->failed)
        parsed = csv_fini(&parser, on_cell, on_row, reader) == 0;
    csv_free(&parser);
    if (!parsed && !reader->failed)
        return problem_set(reader->problem, "a quote is out of place or never closed: put quotes "
                                            "around a whole cell, and double those inside it");
    return !reader->failed;
}

bool jobs_read(const char *path, struct jobs *jobs, struct problem *problem)
{
    *jobs = (struct jobs){0};
    char *text = textfile_read(path, problem);
    if (!text)
        return false;
    textfile_plain_spaces(text);

    struct reader reader = {.jobs = jobs, .problem = problem, .line = 1};
    const char *header = find_header(text, &reader.line);
    bool ok = header && read_rows(&reader, header);
    free(text);

    if (!header)
        return problem_set(problem, "%s has no header: its first row should be " HEADER,
                           textfile_name(path).text);
    if (!ok)
        return problem_prefix(problem, "%s:%d", textfile_name(path).text, reader.line);
    return jobs->count ||
           problem_set(problem, "%s has a header and no jobs", textfile_name(path).text);
}

void jobs_free(struct jobs *jobs)
{
    for (size_t i = 0; i < jobs->user_count; i++)
        free(jobs->users[i]);
    free(jobs->users);
    free(jobs->items);
}
