#include "fuzz.h"

#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "proto/values/text.h"

static FILE *real_stdout;
static char *output;
static size_t output_length;

const char *input_file(const uint8_t *data, size_t size)
{
    static char path[32];
    static int fd;
    if (!*path) {
        fd = memfd_create("input", 0);
        snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);
    }
    REQUIRE(ftruncate(fd, (off_t)size) == 0 && pwrite(fd, data, size, 0) == (ssize_t)size);
    return path;
}

static bool has_controls(const char *text, size_t length)
{
    for (size_t i = 0; i < length; i++)
        if ((unsigned char)text[i] < ' ' && text[i] != '\n')
            return true;
    return false;
}

void require_plain_problem(const struct problem *problem)
{
    REQUIRE(*problem->text && !strchr(problem->text, '\n'));
    REQUIRE(!has_controls(problem->text, strlen(problem->text)));
}

void capture_output(void)
{
    real_stdout = stdout;
    stdout = open_memstream(&output, &output_length);
    REQUIRE(stdout);
}

void require_plain_output(void)
{
    fclose(stdout);
    stdout = real_stdout;
    REQUIRE(!has_controls(output, output_length) && is_utf8(output));
    free(output);
}
