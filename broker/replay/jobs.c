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
#define SHORTEST_ROW "0,1,1,0"

enum column {
    SUBMIT,
    GPUS,
    MEM,
    RUN,
    USER, /* the columns before this one are numbers, and required */
    COLUMN_COUNT
};

static const struct {
    const char *name;
    double min, max;
    bool whole;
} columns[COLUMN_COUNT] = {
    [SUBMIT] = {"submit_s", 0, 1e11, false},
    [GPUS] = {"gpus", 1, 1e6, true},
    [MEM] = {"mem_mib", 1, (double)MAX_BYTES / MIB, false},
    [RUN] = {"run_s", 0, (double)MAX_DURATION_MS / SECOND_MS, false},
    [USER] = {"user", 0, 0, false},
};

struct reader {
    struct jobs *jobs;
    struct problem *problem;
    bool ok;
    int line;
    char separator;              /* 0 until the header is found */
    int width;                   /* the number of cells in the header; 0 until it is read */
    int positions[COLUMN_COUNT]; /* in a row, from 1; 0 for a column that the header lacks */

    /* The row being read. */
    int position, last_filled;
    char cells[COLUMN_COUNT][MAX_NAME_BYTES + 1];
};

static int find_column(const char *cell)
{
    for (int column = 0; column < COLUMN_COUNT; column++)
        if (strcasecmp(cell, columns[column].name) == 0)
            return column;
    return -1;
}

static bool store_cell(struct reader *reader, const char *cell)
{
    int named = reader->width ? -1 : find_column(cell);
    if (named >= 0 && reader->positions[named])
        return problem_set(reader->problem, "there are two columns %s: keep one",
                           columns[named].name);
    if (named >= 0)
        reader->positions[named] = reader->position;

    for (int column = 0; reader->width && column < COLUMN_COUNT; column++)
        if (reader->positions[column] == reader->position &&
            snprintf(reader->cells[column], sizeof(reader->cells[column]), "%s", cell) >
                MAX_NAME_BYTES)
            return problem_set(reader->problem, "%s is over %d bytes long: shorten it",
                               columns[column].name, MAX_NAME_BYTES);
    return true;
}

static void read_cell(void *text, size_t length, void *context)
{
    struct reader *reader = context;
    char *cell = text;
    while (length && strchr(" \t\n", cell[length - 1]))
        cell[--length] = '\0';
    cell += strspn(cell, " \t\n");

    reader->position++;
    if (*cell)
        reader->last_filled = reader->position;
    reader->ok =
        reader->ok && textfile_check_utf8(cell, reader->problem) && store_cell(reader, cell);
}

/* "8,192" may be thousands or a fraction, and so may "8.192" in a file that uses semicolons. */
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
    if (*number < columns[column].min || *number > columns[column].max ||
        (columns[column].whole && *number != floor(*number)))
        return problem_set(problem, "%s is %s: give a %snumber from %.0f to %.0f", name, shown.text,
                           columns[column].whole ? "whole " : "", columns[column].min,
                           columns[column].max);
    return true;
}

static bool find_or_add_user(struct jobs *jobs, const char *name, uint32_t *user)
{
    for (*user = 0; *user < jobs->user_count; ++*user)
        if (strcmp(jobs->users[*user], name) == 0)
            return true;
    jobs->users[jobs->user_count] = strdup(name);
    return jobs->users[jobs->user_count++];
}

static bool add_job(struct reader *reader)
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
    if (!find_or_add_user(jobs, reader->cells[USER], &job.user))
        return problem_set(reader->problem, "out of memory");
    jobs->items[jobs->count++] = job;
    return true;
}

static bool check_header(struct reader *reader)
{
    reader->width = reader->position;
    for (int column = 0; column < USER; column++)
        if (!reader->positions[column])
            return problem_set(reader->problem, "the header has no column %s: it needs " HEADER,
                               columns[column].name);
    return true;
}

/* A file that was joined from several has the header of each. */
static bool repeats_header(const struct reader *reader)
{
    return find_column(reader->cells[SUBMIT]) == SUBMIT && find_column(reader->cells[RUN]) == RUN;
}

static void read_row(int ending, void *context)
{
    struct reader *reader = context;
    (void)ending;
    if (reader->ok && !reader->width)
        reader->ok = check_header(reader);
    else if (reader->ok && reader->last_filled && !repeats_header(reader))
        reader->ok = add_job(reader);
    reader->position = reader->last_filled = 0;
    memset(reader->cells, 0, sizeof(reader->cells));
}

/* Titles and notes may come before the header, which is the first line that names two columns. */
static bool is_header(const char *line)
{
    int named = 0;
    for (int column = 0; column < USER; column++)
        named += strcasestr(line, columns[column].name) != NULL;
    return named >= 2 && *line != '#';
}

/* A row may start with a user "#1" or a spreadsheet's "#N/A", but then it has numbers too. */
static bool is_comment(const char *line, char separator)
{
    int numbers = 0;
    for (const char *at = line; (at = strchr(at, separator)); at++)
        numbers += strspn(at + 1 + strspn(at + 1, " \""), DIGITS) > 0;
    return *line == '#' && numbers < USER - 1;
}

/* By default libcsv skips tabs too, but a tab may be the separator. */
static int is_blank(unsigned char character)
{
    return character == ' ';
}

/* libcsv knows nothing of titles, comments or line numbers, so it gets one line at a time. */
static bool read_rows(struct reader *reader, char *text)
{
    struct csv_parser parser;
    csv_init(&parser, CSV_STRICT | CSV_STRICT_FINI | CSV_APPEND_NULL);
    csv_set_space_func(&parser, is_blank);

    bool parsed = true;
    while (parsed && reader->ok && text && *text) {
        char *line = strsep(&text, "\n");
        reader->line++;
        if (!reader->separator && is_header(line)) {
            reader->separator = *(strpbrk(line, ",;\t|") ?: ",");
            csv_set_delim(&parser, (unsigned char)reader->separator);
        }
        if (!reader->separator || is_comment(line, reader->separator))
            continue;
        size_t length = strlen(line);
        line[length++] = '\n';
        parsed = csv_parse(&parser, line, length, read_cell, read_row, reader) == length;
    }
    parsed = parsed && csv_fini(&parser, NULL, NULL, NULL) == 0;
    csv_free(&parser);
    return reader->ok &&
           (parsed ||
            problem_set(reader->problem, "a quote is out of place or never closed: put quotes "
                                         "around a whole cell, and double those inside it"));
}

bool jobs_read(const char *path, struct jobs *jobs, struct problem *problem)
{
    *jobs = (struct jobs){0};
    char *text = textfile_read(path, problem);
    if (!text)
        return false;

    size_t max_jobs = strlen(text) / sizeof(SHORTEST_ROW) + 1;
    jobs->items = calloc(max_jobs, sizeof(*jobs->items));
    jobs->users = calloc(max_jobs, sizeof(*jobs->users));
    struct reader reader = {.jobs = jobs, .problem = problem, .ok = true};
    bool ok = jobs->items && jobs->users ? read_rows(&reader, text)
                                         : problem_set(problem, "out of memory");
    free(text);

    struct shown_text name = textfile_name(path);
    if (!ok)
        return problem_prefix(problem, "%s:%d", name.text, reader.line);
    if (!reader.separator)
        return problem_set(problem, "%s has no header: its first row should be " HEADER, name.text);
    return jobs->count || problem_set(problem, "%s has a header and no jobs", name.text);
}

void jobs_free(struct jobs *jobs)
{
    for (size_t i = 0; i < jobs->user_count; i++)
        free(jobs->users[i]);
    free(jobs->users);
    free(jobs->items);
}
