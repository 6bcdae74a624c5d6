// Lets a kernel's source run on the host, one thread after another. So there is no __syncthreads
// and no __shared__. Only pointers that are arguments themselves are translated.
#pragma once
#include <tuple>
#include <type_traits>

#include "cuda_double.h"

#define __global__
#define __device__
#define __host__

using dim3 = cuda_double::Dimensions;
inline thread_local dim3 gridDim, blockDim, blockIdx, threadIdx;

template <class T> T atomicAdd(T *sum, T term) {
    return __atomic_fetch_add(sum, term, __ATOMIC_RELAXED);
}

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

template <class... P>
std::function<void()> bind(void (*kernel)(P...), dim3 grid, dim3 block, void **arguments) {
    // Braces, because they evaluate from left to right.
    return [=, copied = std::tuple<P...>{*static_cast<P *>(*arguments++)...}] {
        auto values = std::apply([](P... each) { return std::tuple(on_host(each)...); }, copied);
        gridDim = grid, blockDim = block;
        sweep(blockIdx, grid, [&] { sweep(threadIdx, block, [&] { std::apply(kernel, values); }); });
    };
}
} // namespace cuda_double

#define EXPORT_KERNEL(name)                                                                    \
    [[maybe_unused]] static bool exported_##name =                                             \
        cuda_double::export_kernel(#name, [](dim3 grid, dim3 block, void **arguments) {        \
            return cuda_double::bind(name, grid, block, arguments);                            \
        });
