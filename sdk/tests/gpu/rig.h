// A sender that never outruns the card, and the application's side of CUDA.
// Programs run under a card with one channel on loopback, and take the kernels' PTX as an argument.
#pragma once
#include <cuda.h>
#include <sys/mman.h>

#include <fstream>
#include <iterator>
#include <string>
#include <vector>

#include "../check.h"

using Bytes = std::vector<unsigned char>;
constexpr uint64_t WAIT_TIMEOUT_NS = 30'000'000'000;

inline clop_config describe(size_t buffers, size_t size, size_t max_records) {
    clop_config config{};
    config.struct_size = sizeof config;
    config.buffers = buffers, config.size = size, config.max_records = max_records;
    config.timeout_ns = CLOP_FOREVER;
    return config;
}

inline int wait_for(clop_ring *ring, uint64_t timeout, clop_event *event) {
    event->struct_size = sizeof *event;
    return clop_wait(ring, timeout, event);
}

inline clop_event take(clop_ring *ring) {
    clop_event event{};
    OK(wait_for(ring, WAIT_TIMEOUT_NS, &event));
    return event;
}

class Card {
  public:
    clop_device *device;

    Card() {
        OK(clop_open(nullptr, &device));
        address = address_of(device, 0);
        clop_config config = describe(4, 65536, 1);
        config.flags = CLOP_TAP;
        OK(clop_register(device, &config, &receipts));
    }

    ~Card() {
        OK(clop_deregister(receipts));
        OK(clop_close(device));
    }

    clop_ring *on_gpu(const clop_config &config) {
        clop_ring *ring;
        OK(clop_register_gpu(device, &config, 0, &ring));
        return ring;
    }

    // `await_receipt` must follow before the next.
    void post(const Bytes &payload) { send_to(address, payload.data(), payload.size()); }

    void await_receipt() { OK(clop_release(take(receipts).buffer)); }

    void send(const Bytes &payload) { post(payload), await_receipt(); }

  private:
    sockaddr_in address{};
    clop_ring *receipts;
};

class Cuda {
  public:
    char name[128];
    CUcontext context;
    CUstream stream;
    // Room for a kernel's results.
    CUdeviceptr results;
    static constexpr size_t RESULTS = 1024;

    explicit Cuda(const char *ptx_path) {
        std::ifstream file(ptx_path);
        std::string ptx(std::istreambuf_iterator<char>(file), {});
        OK(cuInit(0));
        OK(cuDeviceGet(&device, 0));
        OK(cuDeviceGetName(name, sizeof name, device));
        OK(cuDevicePrimaryCtxRetain(&context, device));
        OK(cuCtxPushCurrent(context));
        OK(cuModuleLoadData(&module, ptx.c_str()));
        // All now: loading a kernel lazily could wait for the one at the gate.
        OK(cuModuleGetFunction(&digest_kernel, module, "digest"));
        OK(cuModuleGetFunction(&wait_kernel, module, "wait_at"));
        OK(cuModuleGetFunction(&work_kernel, module, "work"));
        OK(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
        OK(cuMemAlloc(&results, RESULTS * sizeof(unsigned)));
        OK(cuMemHostRegister(gate, 4096, CU_MEMHOSTREGISTER_DEVICEMAP));
        OK(cuMemHostGetDevicePointer(&gate_on_gpu, gate, 0));
    }

    ~Cuda() {
        OK(cuCtxSynchronize());
        OK(cuMemHostUnregister(gate));
        OK(cuMemFree(results));
        OK(cuStreamDestroy(stream));
        OK(cuModuleUnload(module));
        OK(cuCtxPopCurrent(&context));
        OK(cuDevicePrimaryCtxRelease(device));
    }

    // Hashes the buffer's records into `results`, from place `first` on.
    void digest(clop_event event, size_t first, CUstream on) {
        unsigned records = event.records;
        CUdeviceptr digests = results + first * sizeof(unsigned);
        void *arguments[] = {&event.gpu_data, &event.gpu_rows, &records, &digests};
        OK(cuLaunchKernel(digest_kernel, (records + 31) / 32, 1, 1, 32, 1, 1, 0, on, arguments, 0));
    }

    void work(unsigned rounds) {
        void *arguments[] = {&rounds, &results};
        OK(cuLaunchKernel(work_kernel, 1, 1, 1, 1, 1, 1, 0, stream, arguments, 0));
    }

    // Holds up all later work on a stream, until `open_gate`.
    void close_gate(CUstream on) {
        __atomic_store_n(gate, 0, __ATOMIC_SEQ_CST);
        void *arguments[] = {&gate_on_gpu};
        OK(cuLaunchKernel(wait_kernel, 1, 1, 1, 1, 1, 1, 0, on, arguments, 0));
    }

    void open_gate() { __atomic_store_n(gate, 1, __ATOMIC_SEQ_CST); }

  private:
    CUdevice device;
    CUmodule module;
    CUfunction digest_kernel, wait_kernel, work_kernel;
    unsigned *gate =
        (unsigned *)mmap(nullptr, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CUdeviceptr gate_on_gpu;
};
