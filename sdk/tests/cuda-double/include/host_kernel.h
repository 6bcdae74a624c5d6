// Lets a kernel's source run on the host. Only pointers that are arguments themselves are
// translated. Only an exported kernel has __syncthreads: see src/blocks.cpp.
#pragma once
#include <cmath>
#include <tuple>
#include <type_traits>

#include "cuda_double.h"

#define __global__
#define __device__
#define __host__
// A stream is a thread, which runs one block at a time.
#define __shared__ static thread_local
#define __syncthreads() cuda_double::barrier(__LINE__)

using dim3 = cuda_double::Dimensions;
inline thread_local dim3 gridDim, blockDim, blockIdx, threadIdx;

template <class T> T atomicAdd(T *sum, T term) {
    return __atomic_fetch_add(sum, term, __ATOMIC_RELAXED);
}

inline int __ffs(int bits) { return __builtin_ffs(bits); }
inline float __int_as_float(int bits) { return __builtin_bit_cast(float, bits); }

namespace cuda_double {
template <class T> T on_host(T argument) {
    if constexpr (std::is_pointer_v<T>) return (T)reach((const void *)argument);
    return argument;
}

template <class Visit> void sweep(dim3 &at, dim3 size, Visit visit) {
    for (at.z = 0; at.z < size.z; at.z++)
        for (at.y = 0; at.y < size.y; at.y++)
            for (at.x = 0; at.x < size.x; at.x++) visit();
}

// Two ways to run a grid's threads.
inline void one_by_one(const std::function<void()> &thread) {
    sweep(blockIdx, gridDim, [&] { sweep(threadIdx, blockDim, thread); });
}
void as_fibres(const std::function<void()> &thread);
void barrier(int line);

template <class... P>
std::function<void()> bind(void (*kernel)(P...), dim3 grid, dim3 block, void **arguments,
                           decltype(&one_by_one) run = one_by_one) {
    // Braces, because they evaluate from left to right.
    return [=, copied = std::tuple<P...>{*static_cast<P *>(*arguments++)...}] {
        auto values = std::apply([](P... each) { return std::tuple(on_host(each)...); }, copied);
        gridDim = grid, blockDim = block;
        run([&] { std::apply(kernel, values); });
    };
}
} // namespace cuda_double

#define EXPORT_KERNEL(name)                                                                    \
    [[maybe_unused]] static bool exported_##name =                                             \
        cuda_double::export_kernel(#name, [](dim3 grid, dim3 block, void **arguments) {        \
            return cuda_double::bind(name, grid, block, arguments, cuda_double::as_fibres);    \
        });
