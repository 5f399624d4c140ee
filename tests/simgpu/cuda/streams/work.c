#include "work.h"

#include <stdlib.h>

struct work {
    TAILQ_ENTRY(work) link;
    ticket ticket;
    struct stream stream; /* a copy, since work outlives its stream */
    ticket after;
    CUdeviceptr gate; /* or 0: a word that must reach `gate_value` */
    uint32_t gate_value;
    struct transfer transfer;
};

static TAILQ_HEAD(, work) queue = TAILQ_HEAD_INITIALIZER(queue);
static ticket last_ticket;

static bool are_ordered(const struct stream *one, const struct stream *other)
{
    return one->id == other->id ||
           (one->context == other->context && one->flags != CU_STREAM_NON_BLOCKING &&
            other->flags != CU_STREAM_NON_BLOCKING &&
            (one->role == STREAM_LEGACY || other->role == STREAM_LEGACY));
}

static CUresult read_word(CUdeviceptr address, int card, uint32_t *word)
{
    struct transfer read = {.to = {(CUdeviceptr)word, SIDE_HOST},
                            .from = {address, SIDE_DEVICE},
                            .bytes = sizeof(*word)};
    return transfer_run(&read, card);
}

static bool can_run(const struct work *work)
{
    for (struct work *earlier = TAILQ_FIRST(&queue); earlier != work;
         earlier = TAILQ_NEXT(earlier, link))
        if (earlier->ticket == work->after || are_ordered(&earlier->stream, &work->stream))
            return false;
    uint32_t word = 0;
    return !work->gate || read_word(work->gate, work->stream.context->card, &word) ||
           (int32_t)(word - work->gate_value) >= 0;
}

static void drop(struct work *work)
{
    TAILQ_REMOVE(&queue, work, link);
    free(work);
}

static void advance(void)
{
    /* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): it misses that TAILQ_REMOVE moves the head. */
    for (struct work *work = TAILQ_FIRST(&queue), *next; work; work = next) {
        next = TAILQ_NEXT(work, link);
        if (can_run(work)) {
            transfer_run(&work->transfer, work->stream.context->card);
            drop(work);
        }
    }
}

static CUresult submit(const struct stream *stream, struct work like, ticket *submitted)
{
    struct work *work = malloc(sizeof(*work));
    if (!work)
        return CUDA_ERROR_OUT_OF_MEMORY;
    *work = like;
    work->stream = *stream;
    *submitted = work->ticket = ++last_ticket;
    TAILQ_INSERT_TAIL(&queue, work, link);
    advance();
    return CUDA_SUCCESS;
}

CUresult work_mark(const struct stream *stream, ticket after, ticket *mark)
{
    *mark = 0;
    return TAILQ_EMPTY(&queue) ? CUDA_SUCCESS : submit(stream, (struct work){.after = after}, mark);
}

CUresult work_transfer(const struct stream *stream, const struct transfer *transfer, bool blocks)
{
    int card = context_current_card();
    bool pageable = !transfer->pattern_bytes &&
                    !(region_at(transfer->to.address) && region_at(transfer->from.address));
    if (TAILQ_EMPTY(&queue) || blocks || pageable) {
        CUresult result = work_await_stream(stream);
        return result ? result : transfer_run(transfer, card);
    }
    CUresult result = transfer_check(transfer, card);
    return result ? result : submit(stream, (struct work){.transfer = *transfer}, &(ticket){0});
}

bool work_is_done(ticket work)
{
    advance();
    for (struct work *queued = TAILQ_FIRST(&queue); queued; queued = TAILQ_NEXT(queued, link))
        if (queued->ticket == work)
            return false;
    return true;
}

void work_await(ticket work)
{
    while (!work_is_done(work))
        call_pause();
}

CUresult work_await_stream(const struct stream *stream)
{
    ticket mark;
    CUresult result = work_mark(stream, 0, &mark);
    work_await(mark);
    return result;
}

static struct work *oldest_of(const struct context *context)
{
    struct work *work = TAILQ_FIRST(&queue);
    /* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): what is freed has left the queue. */
    while (work && work->stream.context != context)
        work = TAILQ_NEXT(work, link);
    return work;
}

void work_await_context(const struct context *context)
{
    ticket newest = last_ticket;
    for (const struct work *work; (work = oldest_of(context)) && work->ticket <= newest;)
        work_await(work->ticket);
}

void work_abandon(const struct context *context)
{
    for (struct work *work; (work = oldest_of(context));)
        drop(work);
}

DRIVER_CALLS(cuStreamWaitValue32_v2, _ptsz, card_of_stream(handle), (CUstream, handle),
             (CUdeviceptr, address), (cuuint32_t, value), (unsigned, flags))
{
    struct stream *stream;
    CUresult result = stream_find_for_work(handle, &stream);
    if (result)
        return result;
    if (flags != CU_STREAM_WAIT_VALUE_GEQ || stream->capture.graph)
        return CUDA_ERROR_NOT_SUPPORTED;
    if (address % sizeof(value) || read_word(address, stream->context->card, &(uint32_t){0}))
        return CUDA_ERROR_INVALID_VALUE;
    return submit(stream, (struct work){.gate = address, .gate_value = value}, &(ticket){0});
}
