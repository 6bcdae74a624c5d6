// What the double's parts share. One lock guards it all.
#pragma once
#include <condition_variable>
#include <cstdio>
#include <cstdlib>
#include <mutex>

#include "cuda_double.h"

struct CUctx_st {
    int ordinal, references;
};

namespace cuda_double {
using Lock = std::unique_lock<std::mutex>;

// Never destroyed, since streams may still run while the process exits.
template <class T> T &immortal() { return *new T; }
inline auto &mutex = immortal<std::mutex>();
inline auto &changed = immortal<std::condition_variable>();
inline int resources;

[[noreturn]] inline void misuse(const char *what) {
    fprintf(stderr, "CUDA double: %s\n", what);
    abort();
}

// The GPUs' compute capability, as 86 for 8.6.
int architecture();
// This thread's context, or null.
CUcontext current();
// The error that a call must return, if any: an injected one, or one for the driver's state.
CUresult admit(const char *symbol, bool needs_context);

// Null unless it is a live stream of the current context.
CUstream resolve(CUstream handle);
bool is_legacy(CUstream stream);
bool is_blocking(CUstream stream);

// These say what graph captures forbid. A refusal spoils the captures that it concerns.
bool is_capturing(CUstream stream);
CUresult check_unsafe_call();
CUresult check_use(CUstream stream);
CUresult check_wait(CUstream stream);
CUresult check_context_wait();

enum class Kind { copy_in, kernel, other };
// Queues work, which runs without the lock.
CUresult enqueue(CUstream stream, Kind kind, std::function<void()> run);
CUresult synchronize(Lock &lock, CUstream stream);
} // namespace cuda_double

#define ADMIT(needs_context)                    \
    using namespace cuda_double;                \
    Lock lock(mutex);                           \
    if (CUresult refusal = admit(__func__, needs_context)) return refusal
#define CALL ADMIT(false)
#define CALL_IN_CONTEXT ADMIT(true)
#define UNSAFE_CALL \
    ADMIT(true);    \
    if (CUresult refusal = check_unsafe_call()) return refusal
