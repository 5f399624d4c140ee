/*
 * A plain CUDA driver program that knows nothing of the broker: an outsider, or an unmodified job.
 *
 * Each argument is a command, and the first that fails ends the program with status 1. With no
 * arguments, each line of stdin is a command. Each gets one line: "ok", with any values after it,
 * or "error CUDA_ERROR_...".
 *
 *   devices        ok UUID...      the visible cards, in CUDA's order
 *   context [N]    ok              makes the primary context of device N, or 0, the current one
 *   destroy        ok              releases that context, and forgets every block
 *   alloc SIZE     ok
 *   free           ok              frees the newest block
 *   fill BYTE      ok              writes BYTE to the start of the newest block
 *   peek           ok BYTE         reads it back
 *   info           ok FREE TOTAL
 *   launch         ok              runs an empty kernel
 *   grab           ok HELD         allocates all that it can; HELD is the bytes of all its blocks
 *   hog            ok HELD         the same, and then goes on trying until stdin has more to read
 *   held           ok HELD
 *   pid            ok PID
 *   fail                           exits with status 1
 *   wait           ok              reads a line of stdin, or its end, first
 */

#include <cuda.h>
#include <dlfcn.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "proto/values/units.h"

enum {
    MAX_BLOCKS = 1 << 16,
    PAGE_BYTES = 2 << 20,
};

static void *driver;
static CUdevice device;
static struct block {
    CUdeviceptr pointer;
    size_t bytes;
} blocks[MAX_BLOCKS];
static size_t block_count, held_bytes;
static char values[4096];

static _Noreturn void quit(const char *what, const char *detail)
{
    fprintf(stderr, "cuda-client: %s: %s\n", what, detail);
    exit(2);
}

static void *find(const char *name)
{
    void *function = dlsym(driver, name);
    if (!function)
        quit("the driver has no such call", name);
    return function;
}

/* cuda.h renames calls to their versions, as cuMemAlloc to cuMemAlloc_v2, before this quotes them.
 */
#define QUOTE(name) #name
#define CALL(name, ...) ((__typeof__(name) *)find(QUOTE(name)))(__VA_ARGS__)

static bool read_line(char *line, int size)
{
    if (!fgets(line, size, stdin))
        return false;
    line[strcspn(line, "\n")] = '\0';
    return true;
}

static int number(const char *text)
{
    int64_t value = 0;
    struct problem problem;
    if (*text && !parse_integer(text, 0, 255, &value, &problem))
        quit("bad number", problem.text);
    return (int)value;
}

static struct block *newest_block(void)
{
    if (block_count == 0)
        quit("there is no block", "alloc one first");
    return &blocks[block_count - 1];
}

static CUresult list_devices(void)
{
    int count = 0;
    CUresult result = CALL(cuDeviceGetCount, &count);
    char *end = values;
    for (int i = 0; i < count && result == CUDA_SUCCESS; i++) {
        CUuuid uuid = {0};
        /* By its first name, since the one in cuda.h needs CUDA 11.4. */
        result = ((__typeof__(cuDeviceGetUuid) *)find("cuDeviceGetUuid"))(&uuid, i);
        end = stpcpy(end, " GPU");
        for (int at = 0; at < 16; at++) {
            bool dash = at == 0 || (at >= 4 && at <= 10 && at % 2 == 0);
            end += sprintf(end, "%s%02x", dash ? "-" : "", (unsigned char)uuid.bytes[at]);
        }
    }
    return result;
}

static CUresult make_context(const char *ordinal)
{
    CUcontext context;
    CUresult result = CALL(cuDeviceGet, &device, number(ordinal));
    if (result == CUDA_SUCCESS)
        result = CALL(cuDevicePrimaryCtxRetain, &context, device);
    return result == CUDA_SUCCESS ? CALL(cuCtxSetCurrent, context) : result;
}

static CUresult destroy_context(void)
{
    block_count = held_bytes = 0;
    return CALL(cuDevicePrimaryCtxRelease, device);
}

static CUresult allocate(size_t bytes)
{
    if (block_count == MAX_BLOCKS)
        quit("too many blocks", "free some");
    CUresult result = CALL(cuMemAlloc, &blocks[block_count].pointer, bytes);
    if (result == CUDA_SUCCESS) {
        blocks[block_count++].bytes = bytes;
        held_bytes += bytes;
    }
    return result;
}

static CUresult allocate_size(const char *size)
{
    int64_t bytes;
    struct problem problem;
    if (!parse_size(size, &bytes, &problem))
        quit("bad size", problem.text);
    return allocate((size_t)bytes);
}

static CUresult free_block(void)
{
    const struct block *block = newest_block();
    held_bytes -= block->bytes;
    block_count--;
    return CALL(cuMemFree, block->pointer);
}

static CUresult fill(const char *text)
{
    unsigned char byte = (unsigned char)number(text);
    return CALL(cuMemcpyHtoD, newest_block()->pointer, &byte, 1);
}

static CUresult peek(void)
{
    unsigned char byte = 0;
    CUresult result = CALL(cuMemcpyDtoH, &byte, newest_block()->pointer, 1);
    sprintf(values, " %d", byte);
    return result;
}

static CUresult report_memory(void)
{
    size_t free_bytes = 0, total_bytes = 0;
    CUresult result = CALL(cuMemGetInfo, &free_bytes, &total_bytes);
    sprintf(values, " %zu %zu", free_bytes, total_bytes);
    return result;
}

static CUresult launch(void)
{
    static const char ptx[] = ".version 7.0\n.target sm_52\n.address_size 64\n"
                              ".visible .entry nothing() { ret; }\n";
    CUmodule module;
    CUfunction kernel;
    CUresult result = CALL(cuModuleLoadData, &module, ptx);
    if (result == CUDA_SUCCESS)
        result = CALL(cuModuleGetFunction, &kernel, module, "nothing");
    if (result == CUDA_SUCCESS)
        result = CALL(cuLaunchKernel, kernel, 1, 1, 1, 1, 1, 1, 0, NULL, NULL, NULL);
    return result;
}

static CUresult report_number(size_t value)
{
    sprintf(values, " %zu", value);
    return CUDA_SUCCESS;
}

static CUresult grab(void)
{
    /* While nothing is free, one small call a round makes the loop as tight as it can be. */
    CUresult result = allocate(PAGE_BYTES);
    for (size_t bytes = result == CUDA_SUCCESS ? 64 * GIB : 0; bytes >= PAGE_BYTES;) {
        result = allocate(bytes);
        if (result != CUDA_SUCCESS)
            bytes /= 2;
    }
    return result == CUDA_ERROR_OUT_OF_MEMORY ? report_number(held_bytes) : result;
}

static void grab_until_input(void)
{
    struct pollfd input = {.fd = STDIN_FILENO, .events = POLLIN};
    while (poll(&input, 1, 0) == 0)
        grab();
}

static CUresult wait_for_line(void)
{
    char line[256];
    read_line(line, sizeof(line));
    return CUDA_SUCCESS;
}

static CUresult dispatch(const char *name, const char *argument)
{
    if (strcmp(name, "pid") == 0)
        return report_number((size_t)getpid());
    if (strcmp(name, "wait") == 0)
        return wait_for_line();
    if (strcmp(name, "held") == 0)
        return report_number(held_bytes);

    CUresult result = CALL(cuInit, 0);
    if (result != CUDA_SUCCESS)
        return result;
    if (strcmp(name, "devices") == 0)
        return list_devices();
    if (strcmp(name, "context") == 0)
        return make_context(argument);
    if (strcmp(name, "destroy") == 0)
        return destroy_context();
    if (strcmp(name, "alloc") == 0)
        return allocate_size(argument);
    if (strcmp(name, "free") == 0)
        return free_block();
    if (strcmp(name, "fill") == 0)
        return fill(argument);
    if (strcmp(name, "peek") == 0)
        return peek();
    if (strcmp(name, "info") == 0)
        return report_memory();
    if (strcmp(name, "launch") == 0)
        return launch();
    if (strcmp(name, "grab") == 0 || strcmp(name, "hog") == 0)
        return grab();
    if (strcmp(name, "fail") == 0)
        exit(1);
    quit("unknown command", name);
}

static bool carry_out(char *command)
{
    const char *name = strsep(&command, " ");
    values[0] = '\0';
    CUresult result = dispatch(name, command ? command : "");
    if (result != CUDA_SUCCESS) {
        const char *error;
        bool named = CALL(cuGetErrorName, result, &error) == CUDA_SUCCESS;
        printf("error %s\n", named ? error : "unknown");
        return false;
    }
    printf("ok%s\n", values);
    if (strcmp(name, "hog") == 0)
        grab_until_input();
    return true;
}

int main(int argc, char **argv)
{
    /* Unbuffered, so that poll() sees every command that has not been read. */
    setvbuf(stdin, NULL, _IONBF, 0);
    setvbuf(stdout, NULL, _IOLBF, 0);
    driver = dlopen("libcuda.so.1", RTLD_NOW);
    if (!driver)
        quit("no driver", dlerror());

    for (int i = 1; i < argc; i++)
        if (!carry_out(argv[i]))
            return 1;
    for (char line[256]; argc == 1 && read_line(line, sizeof(line));)
        carry_out(line);
    return 0;
}
