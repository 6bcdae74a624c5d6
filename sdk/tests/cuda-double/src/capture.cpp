// Graph capture, as far as it restricts other calls. Captured work is dropped, so no graph can run.
#include <map>
#include <thread>

#include "state.h"

struct CUgraph_st {};

namespace cuda_double {
struct Capture {
    unsigned mode;
    std::thread::id thread;
    bool is_spoilt;
};

static auto &captures = immortal<std::map<CUstream, Capture>>();
static thread_local unsigned thread_mode;

// Spoils each capture for which `conflicts` holds, and answers `error` if there was any.
template <class Test> static CUresult spoil(CUresult error, Test conflicts) {
    CUresult result = CUDA_SUCCESS;
    for (auto &[stream, capture] : captures)
        if (conflicts(stream, capture)) capture.is_spoilt = true, result = error;
    return result;
}

// The legacy stream waits for every blocking one, which it cannot do for one that is capturing.
static bool is_implied(CUstream capturing, CUstream used) {
    return is_legacy(used) && resolve(capturing) && is_blocking(capturing);
}

bool is_capturing(CUstream stream) { return captures.count(stream); }

CUresult check_unsafe_call() {
    return spoil(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, [](CUstream, const Capture &capture) {
        if (thread_mode == CU_STREAM_CAPTURE_MODE_RELAXED) return false;
        if (capture.thread == std::this_thread::get_id())
            return capture.mode != CU_STREAM_CAPTURE_MODE_RELAXED;
        return capture.mode == CU_STREAM_CAPTURE_MODE_GLOBAL && capture.mode == thread_mode;
    });
}

CUresult check_use(CUstream used) {
    return spoil(CUDA_ERROR_STREAM_CAPTURE_IMPLICIT,
                 [&](CUstream stream, const Capture &) { return is_implied(stream, used); });
}

CUresult check_wait(CUstream awaited) {
    return spoil(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
                 [&](CUstream stream, const Capture &) { return stream == awaited; });
}

CUresult check_context_wait() {
    return spoil(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
                 [](CUstream stream, const Capture &) { return resolve(stream) != nullptr; });
}
} // namespace cuda_double

CUresult cuThreadExchangeStreamCaptureMode(unsigned *mode) {
    CALL;
    if (*mode > CU_STREAM_CAPTURE_MODE_RELAXED) return CUDA_ERROR_INVALID_VALUE;
    std::swap(thread_mode, *mode);
    return CUDA_SUCCESS;
}

CUresult cuStreamBeginCapture(CUstream handle, unsigned mode) {
    CALL_IN_CONTEXT;
    CUstream stream = resolve(handle);
    if (!stream) return CUDA_ERROR_INVALID_HANDLE;
    if (is_legacy(stream)) return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
    bool is_new = captures.emplace(stream, Capture{mode, std::this_thread::get_id(), false}).second;
    return is_new ? CUDA_SUCCESS : CUDA_ERROR_ILLEGAL_STATE;
}

CUresult cuStreamIsCapturing(CUstream handle, unsigned *status) {
    CALL_IN_CONTEXT;
    CUstream stream = resolve(handle);
    if (!stream) return CUDA_ERROR_INVALID_HANDLE;
    // Asking spoils nothing.
    for (auto &[other, capture] : captures)
        if (is_implied(other, stream)) return CUDA_ERROR_STREAM_CAPTURE_IMPLICIT;
    *status = is_capturing(stream) ? 1 + captures[stream].is_spoilt : 0;
    return CUDA_SUCCESS;
}

CUresult cuStreamEndCapture(CUstream handle, CUgraph *graph) {
    CALL_IN_CONTEXT;
    auto ended = captures.extract(resolve(handle));
    if (!ended) return CUDA_ERROR_ILLEGAL_STATE;
    if (ended.mapped().is_spoilt) return *graph = nullptr, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
    *graph = new CUgraph_st, resources++;
    return CUDA_SUCCESS;
}

CUresult cuGraphDestroy(CUgraph graph) {
    CALL;
    delete graph, resources--;
    return CUDA_SUCCESS;
}
