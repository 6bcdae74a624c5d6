// Receives into GPU memory, and counts how often each byte value occurs in the records.
//
//     lib=$(pkg-config --variable=libdir clop)
//     nvcc histogram.cu -o histogram $(pkg-config --cflags clop) -L$lib -lclop -Xlinker -rpath=$lib
#include <clop.h>
#include <cuda_runtime.h>

#include <cstdio>
#include <cstdlib>

// A block for each record, which the side table finds.
__global__ void count(const uint8_t *data, const clop_row *rows, unsigned long long *counts) {
    const clop_row &row = rows[blockIdx.x];
    for (unsigned at = threadIdx.x; at < row.length; at += blockDim.x)
        atomicAdd(&counts[data[row.offset + at]], 1ull);
}

[[noreturn]] static void fail(const char *why) {
    fprintf(stderr, "error: %s\n", why);
    exit(1);
}

static int check_clop(int result) {
    if (result < 0) fail(clop_last_error());
    return result;
}

static void check_cuda(cudaError_t result) {
    if (result != cudaSuccess) fail(cudaGetErrorString(result));
}

int main() {
    clop_device *device;
    clop_ring *ring;
    clop_config config{};
    config.struct_size = sizeof config;
    check_clop(clop_open(nullptr, &device));
    check_clop(clop_register_gpu(device, &config, 0, &ring));

    cudaStream_t stream;
    unsigned long long counts[256] = {}, *gpu_counts;
    check_cuda(cudaSetDevice(0));
    check_cuda(cudaStreamCreate(&stream));
    check_cuda(cudaMalloc(&gpu_counts, sizeof counts));
    check_cuda(cudaMemcpy(gpu_counts, counts, sizeof counts, cudaMemcpyHostToDevice));

    // This loop never waits for the GPU, and the next buffer is copied while the kernel runs.
    clop_event event{};
    event.struct_size = sizeof event;
    while (check_clop(clop_wait(ring, CLOP_FOREVER, &event)) == CLOP_OK) {
        count<<<event.records, 128, 0, stream>>>(event.gpu_data, event.gpu_rows, gpu_counts);
        check_cuda(cudaGetLastError());
        check_clop(clop_release_after(event.buffer, stream));
    }

    check_cuda(cudaMemcpy(counts, gpu_counts, sizeof counts, cudaMemcpyDeviceToHost));
    for (int value = 0; value < 256; value++) printf("%d %llu\n", value, counts[value]);
    if (fflush(stdout) != 0 || ferror(stdout)) fail("cannot write to stdout");

    check_clop(clop_deregister(ring));
    check_clop(clop_close(device));
    check_cuda(cudaFree(gpu_counts));
    check_cuda(cudaStreamDestroy(stream));
}
