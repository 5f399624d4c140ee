/*
 * gpulease_alloc and gpulease_free. test_library_blocks.py runs each test by its name. A call that
 * waited for the device would never return from most of them.
 */

#include <gpulease.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "proto/values/units.h"
#include "tests/unit/gate.h"

#define LEASE_BYTES (2 * MIB)
#define HALF (LEASE_BYTES / 2)
#define OK(call) assert_int_equal(call, 0)

static gpulease *lease;

static gpulease *acquired(void)
{
    gpulease_request request = GPULEASE_REQUEST_INIT;
    request.bytes = LEASE_BYTES;
    request.device = 0;
    gpulease *granted;
    OK(gpulease_acquire(&request, &granted));
    return granted;
}

static void enter_context(void)
{
    CUcontext context;
    OK(cuDevicePrimaryCtxRetain(&context, 0));
    OK(cuCtxSetCurrent(context));
}

static void *block_of(uint64_t bytes, CUstream stream)
{
    void *block;
    if (gpulease_alloc(lease, bytes, stream, &block) != GPULEASE_OK)
        fail_msg("%s", gpulease_last_error());
    return block;
}

static void assert_fails(gpulease_result result, gpulease_result expected, const char *words)
{
    assert_int_equal(result, expected);
    assert_contains(gpulease_last_error(), words);
}

static CUstream lone_stream(void)
{
    return new_stream(CU_STREAM_NON_BLOCKING);
}

TEST(wrong_frees_are_errors_and_change_nothing)
{
    assert_fails(gpulease_free(lease, gpulease_ptr(lease), NULL), GPULEASE_INVALID, "never alloc");
    char *block = block_of(1000, NULL), *kept = block_of(1, NULL);
    assert_ptr_equal(kept, block + 1024);
    gpulease *other = acquired();
    assert_fails(gpulease_free(other, block, NULL), GPULEASE_INVALID, "outside the lease");
    assert_fails(gpulease_free(lease, &other, NULL), GPULEASE_INVALID, "outside the lease");
    assert_fails(gpulease_free(lease, block + 512, NULL), GPULEASE_INVALID, "never allocated");
    assert_fails(gpulease_free(NULL, block, NULL), GPULEASE_INVALID, "the lease is NULL");
    OK(gpulease_release(other));

    CUcontext own;
    OK(cuCtxCreate(&own, NULL, 0, 0));
    assert_fails(gpulease_free(lease, block, lone_stream()), GPULEASE_DRIVER_ERROR, "EventRecord");
    OK(gpulease_free(lease, block, NULL));
    OK(cuCtxDestroy(own));

    assert_fails(gpulease_free(lease, block, NULL), GPULEASE_INVALID, "freed already");
    OK(gpulease_free(lease, block_of(HALF, NULL), NULL));
    assert_fails(gpulease_free(lease, block, NULL), GPULEASE_INVALID, "freed already");
    OK(gpulease_free(lease, NULL, NULL));
    assert_int_equal(gpulease_available(lease), LEASE_BYTES - 512);
}

TEST(no_space_comes_with_its_numbers)
{
    void *low = block_of(HALF, NULL), *middle = block_of(512, NULL), *none = low;
    assert_fails(gpulease_alloc(lease, HALF, NULL, &none), GPULEASE_NO_SPACE,
                 "the lease of 2 MiB has no room for 1 MiB");
    assert_null(none);
    const gpulease_reason *reason = gpulease_last_reason();
    assert_int_equal(reason->cause, GPULEASE_CAUSE_BUFFER);
    assert_int_equal(reason->requested, HALF);
    assert_int_equal(reason->limit, LEASE_BYTES);
    assert_int_equal(reason->available, HALF - 512);

    OK(gpulease_free(lease, low, NULL));
    assert_fails(gpulease_alloc(lease, HALF + 1, NULL, &none), GPULEASE_NO_SPACE, "in smaller pie");
    assert_fails(gpulease_alloc(lease, (uint64_t)-1, NULL, &none), GPULEASE_INVALID, "negative");
    assert_fails(gpulease_alloc(lease, 1, NULL, NULL), GPULEASE_INVALID, "given NULL");
    assert_null(block_of(0, NULL));
    OK(gpulease_free(lease, middle, NULL));
    assert_ptr_equal(block_of(LEASE_BYTES, NULL), gpulease_ptr(lease));
}

TEST(a_busy_block_is_passed_over_and_hides_no_idle_one)
{
    CUstream slow = lone_stream(), quick = lone_stream();
    gate *shut = hold_up(slow);
    void *busy = block_of(HALF, slow);
    OK(gpulease_free(lease, busy, slow));
    for (int i = 0; i < 100; i++) {
        void *block = block_of(HALF, quick);
        assert_ptr_not_equal(block, busy);
        OK(gpulease_free(lease, block, quick));
    }
    OK(cuStreamQuery(quick));
    let_go(shut);
}

/* Leaves the whole lease free, with a write to it that is pending. */
static gate *free_all_while_busy(CUstream stream)
{
    gate *shut = hold_up(stream);
    void *block = block_of(LEASE_BYTES, stream);
    OK(cuMemsetD32Async((uintptr_t)block, 1, 1, stream));
    OK(gpulease_free(lease, block, stream));
    return shut;
}

static void assert_reuse_waits(CUstream stream, gate *shut)
{
    CUdeviceptr block = (uintptr_t)block_of(HALF, stream);
    OK(cuMemsetD32Async(block, 2, 1, stream));
    assert_int_equal(cuStreamQuery(stream), CUDA_ERROR_NOT_READY);
    CUstream third = lone_stream();
    block_of(HALF, third);
    assert_int_equal(cuStreamQuery(third), CUDA_ERROR_NOT_READY);

    let_go(shut);
    OK(cuCtxSynchronize());
    uint32_t word;
    OK(cuMemcpyDtoH(&word, block, sizeof(word)));
    assert_int_equal(word, 2);
}

TEST(a_full_lease_makes_streams_wait_and_not_the_host)
{
    assert_reuse_waits(lone_stream(), free_all_while_busy(NULL));
}

/* Outside the sanitizers, the new stream usually has the old one's handle. */
TEST(a_new_stream_waits_for_a_destroyed_one)
{
    CUstream old = lone_stream();
    gate *shut = free_all_while_busy(old);
    OK(cuStreamDestroy(old));
    assert_reuse_waits(lone_stream(), shut);
}

static void *free_on_this_thread(void *unused __attribute__((unused)))
{
    enter_context();
    return free_all_while_busy(CU_STREAM_PER_THREAD);
}

TEST(each_threads_default_stream_is_another_stream)
{
    pthread_t thread;
    void *shut;
    OK(pthread_create(&thread, NULL, free_on_this_thread, NULL));
    OK(pthread_join(thread, &shut));
    assert_reuse_waits(CU_STREAM_PER_THREAD, shut);
}

TEST(a_capture_gets_idle_blocks_keeps_them_and_is_not_spoiled)
{
    CUstream slow = lone_stream(), captured = new_stream(0);
    gate *shut = hold_up(slow);
    void *busy = block_of(HALF, slow), *none;
    OK(gpulease_free(lease, busy, slow));

    OK(cuStreamBeginCapture(captured, CU_STREAM_CAPTURE_MODE_GLOBAL));
    void *block = block_of(HALF, captured);
    assert_ptr_not_equal(block, busy);
    assert_fails(gpulease_alloc(lease, HALF, captured, &none), GPULEASE_NO_SPACE, "synchronise");
    assert_fails(gpulease_free(lease, block, captured), GPULEASE_INVALID, "during a capture");
    assert_fails(gpulease_free(lease, block, NULL), GPULEASE_INVALID, "during a capture");
    assert_ptr_equal(block_of(512, slow), busy);
    assert_fails(gpulease_alloc(lease, 512, captured, &none), GPULEASE_NO_SPACE, "synchronise");
    let_go(shut);
    block_of(512, captured);
    OK(cuStreamEndCapture(captured, &(CUgraph){0}));

    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
    OK(cuThreadExchangeStreamCaptureMode(&mode));
    assert_int_equal(mode, CU_STREAM_CAPTURE_MODE_GLOBAL);
    OK(gpulease_free(lease, block, captured));
}

enum {
    STREAMS = 20, /* more than the allocator has lanes */
    LIVE = 4,
    ROUNDS = 500,
    THREADS = 3,
};

struct tagged {
    char *ptr;
    size_t words;
    size_t stream;
    uint32_t tag;
};

/* Both of its ends are copied out in stream order, so a write that came too early would show. */
static void read_and_free(const struct tagged *block, CUstream stream, uint32_t (*seen)[2])
{
    CUdeviceptr first = (uintptr_t)block->ptr, last = first + 4 * (block->words - 1);
    OK(cuMemcpyDtoHAsync(&seen[block->tag % ROUNDS][0], first, 4, stream));
    OK(cuMemcpyDtoHAsync(&seen[block->tag % ROUNDS][1], last, 4, stream));
    OK(gpulease_free(lease, block->ptr, stream));
}

static void *play(void *number)
{
    enter_context();
    uint32_t first_tag = (uint32_t)(uintptr_t)number * ROUNDS, (*seen)[2];
    unsigned seed = first_tag;
    OK(cuMemAllocHost((void **)&seen, ROUNDS * sizeof(*seen)));
    CUstream streams[STREAMS];
    gate *gates[STREAMS];
    for (size_t i = 0; i < STREAMS; i++)
        gates[i] = hold_up(streams[i] = lone_stream());

    struct tagged live[LIVE];
    for (uint32_t round = 0; round < ROUNDS + LIVE; round++) {
        struct tagged *block = &live[round % LIVE];
        if (round >= LIVE)
            read_and_free(block, streams[block->stream], seen);
        size_t stream = (size_t)rand_r(&seed) % STREAMS;
        let_go(gates[round % STREAMS]);
        if (round < ROUNDS && rand_r(&seed) % 2)
            gates[round % STREAMS] = hold_up(streams[round % STREAMS]);
        if (round >= ROUNDS)
            continue;
        size_t words = 1 + (size_t)rand_r(&seed) % (LEASE_BYTES / 4 / (2 * THREADS * LIVE + 2));
        *block =
            (struct tagged){block_of(4 * words, streams[stream]), words, stream, first_tag + round};
        OK(cuMemsetD32Async((uintptr_t)block->ptr, block->tag, words, streams[stream]));
    }

    for (size_t i = 0; i < STREAMS; i++)
        let_go(gates[i]);
    OK(cuCtxSynchronize());
    for (uint32_t round = 0; round < ROUNDS; round++)
        assert_true(seen[round][0] == first_tag + round && seen[round][1] == first_tag + round);
    return NULL;
}

TEST(random_work_on_stalling_streams_reads_what_it_wrote)
{
    play((void *)1);
    assert_ptr_equal(block_of(LEASE_BYTES, NULL), gpulease_ptr(lease));
}

TEST(threads_share_a_lease)
{
    pthread_t threads[THREADS];
    for (uintptr_t i = 0; i < THREADS; i++)
        OK(pthread_create(&threads[i], NULL, play, (void *)(i + 1)));
    for (size_t i = 0; i < THREADS; i++)
        OK(pthread_join(threads[i], NULL));
    assert_ptr_equal(block_of(LEASE_BYTES, NULL), gpulease_ptr(lease));
}

TEST(a_forked_child_and_a_reset_device_are_told_so)
{
    void *block = block_of(1, NULL);
    OK(gpulease_free(lease, block_of(1, NULL), NULL));
    pid_t child = fork();
    if (child == 0)
        _exit(!gpulease_free(lease, block, NULL) || !strstr(gpulease_last_error(), "forked"));
    int status;
    assert_int_equal(waitpid(child, &status, 0), child);
    OK(status);

    OK(cuDevicePrimaryCtxReset(0));
    enter_context();
    assert_fails(gpulease_free(lease, block, NULL), GPULEASE_INVALID, "has been reset");
}

static int set_up(void **state __attribute__((unused)))
{
    lease = acquired();
    enter_context();
    return 0;
}

static int tear_down(void **state __attribute__((unused)))
{
    return (int)gpulease_release(lease);
}

#define IN_LEASE(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        IN_LEASE(wrong_frees_are_errors_and_change_nothing),
        IN_LEASE(no_space_comes_with_its_numbers),
        IN_LEASE(a_busy_block_is_passed_over_and_hides_no_idle_one),
        IN_LEASE(a_full_lease_makes_streams_wait_and_not_the_host),
        IN_LEASE(a_new_stream_waits_for_a_destroyed_one),
        IN_LEASE(each_threads_default_stream_is_another_stream),
        IN_LEASE(a_capture_gets_idle_blocks_keeps_them_and_is_not_spoiled),
        IN_LEASE(random_work_on_stalling_streams_reads_what_it_wrote),
        IN_LEASE(threads_share_a_lease),
        IN_LEASE(a_forked_child_and_a_reset_device_are_told_so),
    };
    cmocka_set_test_filter(argc > 1 ? argv[1] : "");
    return cmocka_run_group_tests(tests, NULL, NULL);
}
