// A live card on loopback, a sender that never outruns it, and the application's side of CUDA.
// Programs take the card's command and the kernels' PTX as arguments.
#pragma once
#include <arpa/inet.h>
#include <clop.h>
#include <cuda.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <iterator>
#include <string>
#include <vector>

#define EXPECT(found, wanted) expect((long long)(found), (long long)(wanted), #found, __LINE__)
// CUDA_SUCCESS and CLOP_OK alike.
#define OK(call) EXPECT(call, 0)

using Bytes = std::vector<unsigned char>;
constexpr uint64_t WAIT_TIMEOUT_NS = 30'000'000'000;

inline void expect(long long found, long long wanted, const char *what, int line) {
    if (found == wanted) return;
    fprintf(stderr, "FAILED on line %d: %s is %lld, not %lld\n", line, what, found, wanted);
    fprintf(stderr, "clop's latest error: %s\n", clop_last_error());
    _exit(1); // Not `exit`, which would wait for a kernel at a closed gate.
}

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

    explicit Card(const char *command) {
        address.sin_family = AF_INET, address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
        socklen_t length = sizeof address;
        int probe = socket(AF_INET, SOCK_DGRAM, 0);
        OK(bind(probe, (sockaddr *)&address, length));
        OK(getsockname(probe, (sockaddr *)&address, &length));
        close(probe);

        EXPECT(mkdtemp(folder) != nullptr, true);
        std::string path = folder + std::string("/device");
        std::string channel = "udp:127.0.0.1:" + std::to_string(ntohs(address.sin_port));
        if ((process = fork()) == 0) {
            prctl(PR_SET_PDEATHSIG, SIGTERM);
            dup2(STDERR_FILENO, STDOUT_FILENO);
            execl(command, command, "run", "--device", path.c_str(), "--channel", channel.c_str(),
                  nullptr);
            perror(command);
            _exit(1);
        }
        while (access(path.c_str(), F_OK) != 0) {
            EXPECT(waitpid(process, nullptr, WNOHANG), 0);
            usleep(5000);
        }
        OK(clop_open(path.c_str(), &device));
        clop_config config = describe(4, 65536, 1);
        config.flags = CLOP_TAP;
        OK(clop_register(device, &config, &receipts));
    }

    ~Card() {
        OK(clop_deregister(receipts));
        OK(clop_close(device));
        kill(process, SIGTERM);
        waitpid(process, nullptr, 0);
        rmdir(folder);
    }

    clop_ring *on_gpu(const clop_config &config) {
        clop_ring *ring;
        OK(clop_register_gpu(device, &config, 0, &ring));
        return ring;
    }

    // `await_receipt` must follow before the next.
    void post(const Bytes &payload) {
        auto to = (const sockaddr *)&address;
        EXPECT(sendto(sender, payload.data(), payload.size(), 0, to, sizeof address), payload.size());
    }

    void await_receipt() { OK(clop_release(take(receipts).buffer)); }

    void send(const Bytes &payload) { post(payload), await_receipt(); }

  private:
    char folder[32] = "/tmp/clop-gpu-XXXXXX";
    sockaddr_in address{};
    int sender = socket(AF_INET, SOCK_DGRAM, 0);
    pid_t process;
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
