// Streams and events.
#include <signal.h>

#include <algorithm>
#include <deque>
#include <map>
#include <set>
#include <thread>
#include <utility>
#include <vector>

#include "state.h"

namespace cuda_double {
// The point that a stream reaches when it has done so many pieces of work.
struct Mark {
    CUstream stream;
    size_t count;
};
using Marks = std::vector<Mark>;

struct Work {
    Kind kind;
    Marks after;
    std::function<void()> run;
};
} // namespace cuda_double

// Never freed, since marks outlive it.
struct CUstream_st {
    CUcontext context;
    bool blocking, held = false, destroyed = false;
    size_t queued = 0, done = 0;
    // Launches since the latest wait for this stream.
    size_t unawaited = 0;
    std::deque<cuda_double::Work> work = {};
};

struct CUevent_st {
    CUcontext context;
    cuda_double::Marks captured;
    // The stream in whose graph capture it was last recorded, if any.
    CUstream in_graph_of = nullptr;
};

namespace cuda_double {
static auto &all_ever = immortal<std::deque<CUstream_st>>();
static auto &streams = immortal<std::set<CUstream>>();
static auto &legacy_streams = immortal<std::map<CUcontext, CUstream>>();
static auto &events = immortal<std::set<CUevent>>();
static bool copies_held;
static int waiters;
static size_t copies, unawaited, most_unawaited;

[[gnu::destructor]] static void print_statistics() {
    if (getenv("CUDA_DOUBLE_STATISTICS"))
        fprintf(stderr, "CUDA double: %zu copies, %zu launches at once\n", copies, most_unawaited);
}

static bool reached(const Marks &marks) {
    auto is_reached = [](Mark mark) { return mark.stream->done >= mark.count; };
    return std::all_of(marks.begin(), marks.end(), is_reached);
}

static CUresult await(Lock &lock, Marks marks) {
    waiters++;
    changed.wait(lock, [&] { return reached(marks); });
    waiters--;
    return CUDA_SUCCESS;
}

static void serve(CUstream stream) {
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, nullptr);
    Lock lock(mutex);
    for (;;) {
        changed.wait(lock, [&] {
            if (stream->work.empty()) return stream->destroyed;
            const Work &next = stream->work.front();
            bool held = stream->held || (copies_held && next.kind == Kind::copy_in);
            return !held && reached(next.after);
        });
        if (stream->work.empty()) return void(streams.erase(stream));
        auto run = std::move(stream->work.front().run);
        stream->work.pop_front();
        lock.unlock();
        run();
        lock.lock();
        stream->done++;
        changed.notify_all();
    }
}

static CUstream start_stream(bool blocking) {
    CUstream stream = &all_ever.emplace_back(CUstream_st{current(), blocking});
    streams.insert(stream);
    std::thread(serve, stream).detach();
    return stream;
}

CUstream resolve(CUstream handle) {
    static thread_local CUstream per_thread[2];
    if (handle > CU_STREAM_PER_THREAD) {
        bool live = streams.count(handle) && !handle->destroyed && handle->context == current();
        return live ? handle : nullptr;
    }
    CUstream &stream =
        handle == CU_STREAM_PER_THREAD ? per_thread[current()->ordinal] : legacy_streams[current()];
    return stream ? stream : stream = start_stream(true);
}

bool is_legacy(CUstream stream) { return stream == legacy_streams[stream->context]; }
bool is_blocking(CUstream stream) { return stream->blocking; }

// All that new work on this stream would follow.
static Marks pending(CUstream stream) {
    Marks marks;
    CUstream legacy = legacy_streams[stream->context];
    for (CUstream other : streams) {
        bool both_block = other->context == stream->context && other->blocking && stream->blocking;
        if (other == stream || (both_block && (stream == legacy || other == legacy)))
            marks.push_back({other, other->queued});
    }
    return marks;
}

CUresult enqueue(CUstream handle, Kind kind, std::function<void()> run) {
    CUstream stream = resolve(handle);
    if (!stream) return CUDA_ERROR_INVALID_HANDLE;
    if (CUresult refusal = check_use(stream)) return refusal;
    if (is_capturing(stream)) return CUDA_SUCCESS;
    copies += kind == Kind::copy_in;
    if (kind == Kind::kernel) stream->unawaited++, most_unawaited = std::max(most_unawaited, ++unawaited);
    stream->work.push_back({kind, pending(stream), std::move(run)});
    stream->queued++;
    changed.notify_all();
    return CUDA_SUCCESS;
}

CUresult synchronize(Lock &lock, CUstream handle) {
    CUstream stream = resolve(handle);
    if (!stream) return CUDA_ERROR_INVALID_HANDLE;
    if (CUresult refusal = check_use(stream)) return refusal;
    if (CUresult refusal = check_wait(stream)) return refusal;
    unawaited -= std::exchange(stream->unawaited, 0);
    return await(lock, pending(stream));
}
} // namespace cuda_double

void cuda_double_hold_copies(int held) {
    using namespace cuda_double;
    Lock lock(mutex);
    copies_held = held;
    changed.notify_all();
}

void cuda_double_hold_stream(CUstream handle, int held) {
    using namespace cuda_double;
    Lock lock(mutex);
    CUstream stream = current() ? resolve(handle) : nullptr;
    if (!stream) misuse("only a stream of the current context can be held");
    stream->held = held;
    changed.notify_all();
}

int cuda_double_waiters() {
    cuda_double::Lock lock(cuda_double::mutex);
    return cuda_double::waiters;
}

CUresult cuCtxSynchronize() {
    UNSAFE_CALL;
    if (CUresult refusal = check_context_wait()) return refusal;
    Marks marks;
    for (CUstream stream : streams)
        if (stream->context == current()) marks.push_back({stream, stream->queued});
    return await(lock, marks);
}

CUresult cuStreamCreate(CUstream *stream, unsigned flags) {
    CALL_IN_CONTEXT;
    if (flags > CU_STREAM_NON_BLOCKING) return CUDA_ERROR_INVALID_VALUE;
    *stream = start_stream(flags == CU_STREAM_DEFAULT), resources++;
    return CUDA_SUCCESS;
}

CUresult cuStreamQuery(CUstream handle) {
    UNSAFE_CALL;
    CUstream stream = resolve(handle);
    if (!stream) return CUDA_ERROR_INVALID_HANDLE;
    return reached(pending(stream)) ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}

CUresult cuStreamSynchronize(CUstream stream) {
    UNSAFE_CALL;
    return synchronize(lock, stream);
}

CUresult cuStreamDestroy(CUstream stream) {
    CALL_IN_CONTEXT;
    if (stream <= CU_STREAM_PER_THREAD || !resolve(stream)) return CUDA_ERROR_INVALID_HANDLE;
    stream->destroyed = true, resources--;
    changed.notify_all();
    return CUDA_SUCCESS;
}

CUresult cuEventCreate(CUevent *event, unsigned flags) {
    CALL_IN_CONTEXT;
    if (flags > 3) return CUDA_ERROR_INVALID_VALUE;
    *event = *events.insert(new CUevent_st{current(), {}}).first, resources++;
    return CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent event, CUstream handle) {
    CALL_IN_CONTEXT;
    if (!events.count(event) || event->context != current()) return CUDA_ERROR_INVALID_HANDLE;
    if (CUresult error = enqueue(handle, Kind::other, [] {})) return error;
    CUstream stream = resolve(handle);
    event->captured = {{stream, stream->queued}};
    event->in_graph_of = is_capturing(stream) ? stream : nullptr;
    return CUDA_SUCCESS;
}

CUresult cuEventSynchronize(CUevent event) {
    UNSAFE_CALL;
    if (!events.count(event)) return CUDA_ERROR_INVALID_HANDLE;
    if (event->in_graph_of) return check_wait(event->in_graph_of), CUDA_ERROR_CAPTURED_EVENT;
    return await(lock, event->captured);
}

CUresult cuEventDestroy(CUevent event) {
    CALL_IN_CONTEXT;
    if (!events.erase(event)) return CUDA_ERROR_INVALID_HANDLE;
    delete event, resources--;
    return CUDA_SUCCESS;
}
