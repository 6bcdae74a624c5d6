// A stand-in for the CUDA driver, for tests. Put its folder in LD_LIBRARY_PATH, or dlopen it before
// anything asks for libcuda.so.1. It has $CUDA_DOUBLE_GPUS GPUs, by default two.
//
// It is as strict as the real one may be. Each stream is a thread, and the default stream waits
// for the blocking ones. The host faults on a device pointer. Fresh memory is not zero.
// Freeing waits for nothing. What the driver would refuse gets its error code, and what it would
// let pass as a race or a slow path aborts, saying why.
//
// For a program that knows nothing of it: $CUDA_DOUBLE_FAIL is "SYMBOL SKIP CODE", as for
// cuda_double_fail. $CUDA_DOUBLE_ARCHITECTURE is the GPUs', by default 80. With
// $CUDA_DOUBLE_NO_LEAKS, ending with a resource left aborts.
// With $CUDA_DOUBLE_STATISTICS, it ends by printing how many asynchronous copies there were, and
// the most launches that had not been waited for at once.
//
// To add a call: declare it in cuda.h, and open its body with CALL, CALL_IN_CONTEXT or, if it
// allocates, frees or waits, UNSAFE_CALL.
#pragma once
#include <functional>

#include "cuda.h"

extern "C" {
// After `skip` more calls of `symbol`, the next fails with `code`. "*" fails every call from now
// on, as after a kernel's fault. Null cancels.
void cuda_double_fail(const char *symbol, int skip, CUresult code);
// While held, no asynchronous copy to the device proceeds.
void cuda_double_hold_copies(int held);
// While held, no work of this stream proceeds.
void cuda_double_hold_stream(CUstream stream, int held);
// How many threads are waiting in a call, for a stream, an event or a context.
int cuda_double_waiters();
// How many context references, allocations, registrations, streams, events and modules there are.
int cuda_double_resources();
}

namespace cuda_double {
// Where a kernel on the host finds what a device pointer points at.
void *reach(const void *pointer);
// Queues a kernel's run.
CUresult launch(CUstream stream, std::function<void()> run);

struct Dimensions {
    unsigned x, y, z;
    Dimensions(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
};
// Copies a launch's arguments, and returns its run.
using Binder = std::function<std::function<void()>(Dimensions grid, Dimensions block, void **)>;
bool export_kernel(const char *name, Binder binder);
} // namespace cuda_double
