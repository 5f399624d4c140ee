/* Work that is still pending, on the simulator. */
#include "sim.h"
#include "tests/unit/gate.h"

static CUevent recorded_on(CUstream stream)
{
    CUevent event;
    OK(cuEventCreate(&event, CU_EVENT_DISABLE_TIMING));
    OK(cuEventRecord(event, stream));
    return event;
}

TEST(work_waits_behind_a_held_stream_and_outlives_it)
{
    CUdeviceptr block;
    OK(cuMemAlloc(&block, 4));
    OK(cuMemsetD32(block, 1, 1));
    CUstream held = new_stream(CU_STREAM_NON_BLOCKING);
    gate *shut = hold_up(held);
    OK(cuMemsetD32Async(block, 2, 1, held));
    FAILS(cuMemsetD32Async(block, 2, 2, held), INVALID_VALUE);
    CUevent written = recorded_on(held);
    FAILS(cuStreamQuery(held), NOT_READY);
    OK(cuStreamDestroy(held));

    OK(cuStreamQuery(new_stream(CU_STREAM_NON_BLOCKING)));
    FAILS(cuEventQuery(written), NOT_READY);
    assert_int_equal(word_at(block), 1);
    let_go(shut);
    OK(cuEventSynchronize(written));
    assert_int_equal(word_at(block), 2);
}

TEST(a_wait_is_for_the_event_as_it_was_recorded_then)
{
    CUstream held = new_stream(CU_STREAM_NON_BLOCKING), waiter = new_stream(CU_STREAM_NON_BLOCKING);
    gate *shut = hold_up(held);
    CUevent event = recorded_on(held);
    OK(cuStreamWaitEvent(waiter, event, 0));
    OK(cuEventRecord(event, NULL));
    OK(cuEventQuery(event));
    FAILS(cuStreamQuery(waiter), NOT_READY);
    let_go(shut);
    OK(cuStreamQuery(waiter));
}

TEST(the_legacy_stream_joins_the_blocking_ones)
{
    CUstream blocking = new_stream(0), non_blocking = new_stream(CU_STREAM_NON_BLOCKING);
    gate *shut = hold_up(CU_STREAM_PER_THREAD);
    OK(cuEventQuery(recorded_on(blocking)));
    FAILS(cuEventQuery(recorded_on(NULL)), NOT_READY);
    FAILS(cuEventQuery(recorded_on(blocking)), NOT_READY);
    OK(cuEventQuery(recorded_on(non_blocking)));
    let_go(shut);
    OK(cuCtxSynchronize());
    OK(cuStreamQuery(blocking));
}

TEST(a_capture_may_not_wait_for_an_event_from_outside)
{
    CUstream stream = new_stream(CU_STREAM_NON_BLOCKING);
    CUevent event = recorded_on(NULL);
    OK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    FAILS(cuStreamWaitEvent(stream, event, 0), STREAM_CAPTURE_ISOLATION);
    FAILS(cuStreamEndCapture(stream, &(CUgraph){0}), STREAM_CAPTURE_INVALIDATED);
}

static CUstreamCaptureStatus capture_status(CUstream stream)
{
    CUstreamCaptureStatus status;
    OK(cuStreamIsCapturing(stream, &status));
    return status;
}

/* Begins a capture in `origin`, and returns a second stream that has been drawn into it. */
static CUstream fork_capture(CUstream origin)
{
    CUstream forked = new_stream(CU_STREAM_NON_BLOCKING);
    OK(cuStreamBeginCapture(origin, CU_STREAM_CAPTURE_MODE_RELAXED));
    OK(cuStreamWaitEvent(forked, recorded_on(origin), 0));
    assert_int_equal(capture_status(forked), CU_STREAM_CAPTURE_STATUS_ACTIVE);
    return forked;
}

TEST(a_capture_takes_in_the_streams_that_wait_for_it)
{
    CUdeviceptr block;
    CUgraph graph;
    CUgraphExec executable;
    OK(cuMemAlloc(&block, 4));
    OK(cuMemsetD32(block, 1, 1));
    CUstream origin = new_stream(CU_STREAM_NON_BLOCKING), forked = fork_capture(origin);
    OK(cuMemsetD32Async(block, 2, 1, forked));
    CUevent done = recorded_on(forked);
    FAILS(cuEventQuery(done), CAPTURED_EVENT);
    OK(cuStreamWaitEvent(origin, done, 0));
    OK(cuStreamEndCapture(origin, &graph));
    assert_int_equal(capture_status(forked), CU_STREAM_CAPTURE_STATUS_NONE);

    assert_int_equal(word_at(block), 1);
    OK(cuGraphInstantiate(&executable, graph, 0));
    OK(cuGraphLaunch(executable, origin));
    assert_int_equal(word_at(block), 2);
    OK(cuGraphExecDestroy(executable));
    OK(cuGraphDestroy(graph));
}

TEST(a_capture_ends_only_where_it_began_and_with_every_stream_joined)
{
    CUgraph graph;
    CUstream origin = new_stream(CU_STREAM_NON_BLOCKING);
    fork_capture(origin);
    FAILS(cuStreamEndCapture(origin, &graph), STREAM_CAPTURE_UNJOINED);

    FAILS(cuStreamEndCapture(fork_capture(origin), &graph), STREAM_CAPTURE_UNMATCHED);
    FAILS(cuStreamEndCapture(origin, &graph), STREAM_CAPTURE_INVALIDATED);

    CUstream other = new_stream(CU_STREAM_NON_BLOCKING);
    OK(cuStreamBeginCapture(other, CU_STREAM_CAPTURE_MODE_RELAXED));
    FAILS(cuStreamWaitEvent(fork_capture(origin), recorded_on(other), 0), STREAM_CAPTURE_MERGE);
    FAILS(cuStreamEndCapture(origin, &graph), STREAM_CAPTURE_INVALIDATED);
    OK(cuStreamEndCapture(other, &graph));
    OK(cuGraphDestroy(graph));
}

TEST(only_an_untimed_interprocess_event_has_an_ipc_handle)
{
    CUevent event;
    CUipcEventHandle handle;
    FAILS(cuEventCreate(&event, CU_EVENT_INTERPROCESS), INVALID_VALUE);
    FAILS(cuIpcGetEventHandle(&handle, recorded_on(NULL)), INVALID_HANDLE);
    OK(cuEventCreate(&event, CU_EVENT_INTERPROCESS | CU_EVENT_DISABLE_TIMING));
    OK(cuIpcGetEventHandle(&handle, event));
    FAILS(cuIpcOpenEventHandle(&event, (CUipcEventHandle){{0}}), INVALID_HANDLE);
}

TEST(a_copy_of_memory_that_was_never_written_still_overwrites)
{
    CUdeviceptr written, blank;
    OK(cuMemAlloc(&written, 2 * PAGE));
    OK(cuMemAlloc(&blank, 2 * PAGE));
    OK(cuMemsetD32(written + PAGE, 7, 1));
    OK(cuMemcpyDtoD(blank + 4, written, 2 * PAGE - 4));
    assert_int_equal(word_at(blank + 4 + PAGE), 7);
    OK(cuMemcpyDtoD(written + PAGE, written, PAGE));
    assert_int_equal(word_at(written + PAGE), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        IN_CONTEXT(work_waits_behind_a_held_stream_and_outlives_it),
        IN_CONTEXT(a_wait_is_for_the_event_as_it_was_recorded_then),
        IN_CONTEXT(the_legacy_stream_joins_the_blocking_ones),
        IN_CONTEXT(a_capture_may_not_wait_for_an_event_from_outside),
        IN_CONTEXT(a_capture_takes_in_the_streams_that_wait_for_it),
        IN_CONTEXT(a_capture_ends_only_where_it_began_and_with_every_stream_joined),
        IN_CONTEXT(only_an_untimed_interprocess_event_has_an_ipc_handle),
        IN_CONTEXT(a_copy_of_memory_that_was_never_written_still_overwrites),
    };
    return nvmlInit() || cmocka_run_group_tests(tests, NULL, NULL);
}
