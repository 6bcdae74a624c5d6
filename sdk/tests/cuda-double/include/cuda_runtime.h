// Just enough of the CUDA runtime, over the double, to run the .cu example without nvcc.
// `kernel<<<grid, block, 0, stream>>>(...)` must be rewritten as `launch(kernel, grid, ...)(...)`.
#pragma once
#include "host_kernel.h"

using cudaError_t = CUresult;
using cudaStream_t = CUstream;
enum { cudaSuccess, cudaMemcpyHostToDevice, cudaMemcpyDeviceToHost };
inline cudaError_t launch_error;

inline cudaError_t cudaSetDevice(int ordinal) {
    CUcontext context;
    if (CUresult error = cuInit(0)) return error;
    if (CUresult error = cuDevicePrimaryCtxRetain(&context, ordinal)) return error;
    return cuCtxPushCurrent(context);
}
inline const char *cudaGetErrorString(cudaError_t error) {
    const char *name;
    return cuGetErrorName(error, &name) ? "unknown" : name;
}
inline cudaError_t cudaGetLastError() { return launch_error; }
inline cudaError_t cudaStreamCreate(cudaStream_t *stream) { return cuStreamCreate(stream, 0); }
inline cudaError_t cudaStreamDestroy(cudaStream_t stream) { return cuStreamDestroy(stream); }
inline cudaError_t cudaFree(void *address) { return cuMemFree((CUdeviceptr)address); }
template <class T> cudaError_t cudaMalloc(T **address, size_t bytes) {
    return cuMemAlloc((CUdeviceptr *)address, bytes);
}
inline cudaError_t cudaMemcpy(void *to, const void *from, size_t bytes, int direction) {
    if (direction == cudaMemcpyHostToDevice) return cuMemcpyHtoD((CUdeviceptr)to, from, bytes);
    return cuMemcpyDtoH(to, (CUdeviceptr)from, bytes);
}

template <class... P>
auto launch(void (*kernel)(P...), dim3 grid, dim3 block, int, cudaStream_t stream) {
    return [=](P... values) {
        void *arguments[] = {&values...};
        launch_error = cuda_double::launch(stream, cuda_double::bind(kernel, grid, block, arguments));
    };
}
