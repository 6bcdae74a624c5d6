// What GPU CLOPs promise, checked with real kernels: `checks KERNELS.ptx CHECK`.
// Each check has a process of its own, so that one failure hides no other.
#include <dlfcn.h>
#include <poll.h>

#include "rig.h"

constexpr size_t BUFFERS = 4, SIZE = 16384, RECORDS = 8;
// How long a buffer that must not come is waited for.
constexpr uint64_t QUIET_PERIOD_NS = 100'000'000;

static Card *card;
static Cuda *cuda;

// The first buffer's worth are all empty.
static Bytes record(size_t number) {
    Bytes bytes(number < RECORDS ? 0 : number * 37 % 1400);
    for (size_t at = 0; at < bytes.size(); at++) bytes[at] = number + at * 7;
    return bytes;
}

static void send_buffer(size_t sequence) {
    for (size_t row = 0; row < RECORDS; row++) card->send(record(sequence * RECORDS + row));
}

static void digest(const clop_event &event, CUstream stream) {
    cuda->digest(event, event.sequence * RECORDS, stream);
}

static void clear_digests() {
    std::vector<unsigned> ones(Cuda::RESULTS, ~0u);
    OK(cuMemcpyHtoD(cuda->results, ones.data(), ones.size() * sizeof ones[0]));
    OK(cuCtxSynchronize());
}

static void expect_digests(size_t buffers) {
    std::vector<unsigned> found(buffers * RECORDS);
    OK(cuCtxSynchronize());
    OK(cuMemcpyDtoH(found.data(), cuda->results, found.size() * sizeof found[0]));
    for (size_t number = 0; number < found.size(); number++) {
        Bytes bytes = record(number);
        unsigned hash = bytes.size();
        for (unsigned char byte : bytes) hash = hash * 31 + byte;
        EXPECT(found[number], hash);
    }
}

// Goes round the ring many times, with every buffer in use at once.
static void stream_through(const clop_config &config) {
    constexpr size_t LAPS = 16;
    clop_ring *ring = card->on_gpu(config);
    for (size_t first = 0; first < LAPS * BUFFERS; first += BUFFERS) {
        for (size_t index = 0; index < BUFFERS; index++) send_buffer(first + index);
        for (size_t index = 0; index < BUFFERS; index++) {
            clop_event event = take(ring);
            EXPECT(event.sequence, first + index);
            EXPECT(event.records, RECORDS);
            EXPECT(event.lost, 0);
            EXPECT(event.data, nullptr);
            if (config.memory) EXPECT(event.gpu_data, config.memory[index]);
            else EXPECT((uintptr_t)event.gpu_data % (config.align ? config.align : 256), 0);
            digest(event, cuda->stream);
            OK(clop_release_after(event.buffer, cuda->stream));
        }
    }
    OK(clop_deregister(ring));
    expect_digests(LAPS * BUFFERS);
}

static void kernels_find_every_record() { stream_through(describe(BUFFERS, SIZE, RECORDS)); }

static void records_keep_their_alignment() {
    clop_config config = describe(BUFFERS, 4 * SIZE, RECORDS);
    config.align = 4096;
    stream_through(config);
}

static void own_memory_is_filled_and_nothing_around_it() {
    constexpr size_t GAP = 3, STRIDE = GAP + SIZE;
    Bytes all(BUFFERS * STRIDE, 0x5a);
    CUdeviceptr start;
    OK(cuMemAlloc(&start, all.size()));
    OK(cuMemcpyHtoD(start, all.data(), all.size()));
    void *memory[BUFFERS];
    for (size_t index = 0; index < BUFFERS; index++)
        memory[BUFFERS - 1 - index] = (void *)(start + index * STRIDE + GAP);
    clop_config config = describe(BUFFERS, SIZE, RECORDS);
    config.memory = memory;
    stream_through(config);

    OK(cuMemcpyDtoH(all.data(), start, all.size()));
    for (size_t at = 0; at < all.size(); at++)
        if (at % STRIDE < GAP) EXPECT(all[at], 0x5a);
    OK(cuMemFree(start));
}

static void wrong_memory_is_refused() {
    Bytes host(SIZE);
    CUdeviceptr start;
    OK(cuMemAlloc(&start, 2 << 20));
    clop_ring *ring;
    for (void *wrong : {(void *)host.data(), (void *)(start + (2 << 20) - 1), (void *)nullptr}) {
        clop_config config = describe(1, SIZE, RECORDS);
        config.memory = &wrong;
        EXPECT(clop_register_gpu(card->device, &config, 0, &ring), CLOP_ERROR_REFUSED);
    }
    clop_config config = describe(1, SIZE, RECORDS);
    EXPECT(clop_register_gpu(card->device, &config, 1000, &ring), CLOP_ERROR_NO_GPU);
    OK(cuMemFree(start));
}

// While a kernel is stuck on buffer 0, the others arrive, and its own place is left alone.
static void overlap_on(CUstream stream) {
    clop_ring *ring = card->on_gpu(describe(BUFFERS, SIZE, RECORDS));
    cuda->close_gate(stream);
    for (size_t sequence = 0; sequence < BUFFERS; sequence++) {
        send_buffer(sequence);
        clop_event event = take(ring);
        digest(event, stream);
        OK(clop_release_after(event.buffer, stream));
    }
    send_buffer(BUFFERS);
    clop_event event{};
    EXPECT(wait_for(ring, QUIET_PERIOD_NS, &event), CLOP_PENDING);
    EXPECT(cuStreamQuery(stream), CUDA_ERROR_NOT_READY);

    cuda->open_gate();
    event = take(ring);
    digest(event, stream);
    OK(clop_release_after(event.buffer, stream));
    OK(clop_deregister(ring));
    expect_digests(BUFFERS + 1);
}

static void copies_overlap_a_kernel_and_spare_its_buffer() { overlap_on(cuda->stream); }
static void likewise_on_the_default_stream() { overlap_on(nullptr); }
static void likewise_on_the_per_thread_stream() { overlap_on(CU_STREAM_PER_THREAD); }

static void host_and_gpu_rings_work_side_by_side() {
    clop_config config = describe(BUFFERS, SIZE, RECORDS);
    clop_ring *rings[2] = {card->on_gpu(config)};
    config.flags = CLOP_TAP;
    OK(clop_register(card->device, &config, &rings[1]));

    pollfd news = {clop_fd(rings[0]), POLLIN, 0};
    EXPECT(poll(&news, 1, 0), 0);
    send_buffer(1);
    EXPECT(poll(&news, 1, WAIT_TIMEOUT_NS / 1'000'000), 1);

    clop_event events[2]{}, event{};
    event.struct_size = sizeof event;
    for (int turn = 0; turn < 2; turn++) {
        OK(clop_wait_any(rings, 2, WAIT_TIMEOUT_NS, &event));
        events[event.position] = event;
    }
    auto &[gpu, host] = events;
    EXPECT(host.gpu_data, nullptr);
    EXPECT(clop_release_after(host.buffer, nullptr), CLOP_ERROR_HANDLE);

    // Held buffers outlive their rings.
    for (clop_ring *ring : rings) OK(clop_deregister(ring));
    Bytes data(gpu.bytes), rows(RECORDS * sizeof(clop_row));
    OK(cuMemcpyDtoH(data.data(), (CUdeviceptr)gpu.gpu_data, data.size()));
    OK(cuMemcpyDtoH(rows.data(), (CUdeviceptr)gpu.gpu_rows, rows.size()));
    EXPECT(data == Bytes(host.data, host.data + host.bytes), true);
    OK(memcmp(rows.data(), host.rows, rows.size()));
    OK(memcmp(rows.data(), gpu.rows, rows.size()));
    for (clop_event &each : events) OK(clop_release(each.buffer));
    EXPECT(clop_release(gpu.buffer), CLOP_ERROR_HANDLE);
}

static void a_thread_needs_no_context_and_is_left_with_none() {
    CUcontext context;
    OK(cuCtxPopCurrent(&context));
    clop_ring *ring = card->on_gpu(describe(BUFFERS, SIZE, RECORDS));
    send_buffer(1);
    OK(clop_release_after(take(ring).buffer, cuda->stream));
    OK(clop_deregister(ring));
    OK(cuCtxGetCurrent(&context));
    EXPECT(context, nullptr);
    OK(cuCtxPushCurrent(cuda->context));
}

static void a_graph_capture_survives_a_rings_whole_life() {
    OK(cuStreamBeginCapture(cuda->stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    cuda->work(1);
    clop_ring *ring = card->on_gpu(describe(BUFFERS, SIZE, RECORDS));
    for (size_t sequence = 0; sequence < 2 * BUFFERS; sequence++) {
        send_buffer(sequence);
        OK(clop_release_after(take(ring).buffer, nullptr));
    }
    send_buffer(0);
    EXPECT(clop_release_after(take(ring).buffer, cuda->stream), CLOP_ERROR_GPU);
    OK(clop_deregister(ring));
    CUgraph graph;
    OK(cuStreamEndCapture(cuda->stream, &graph));
    OK(cuGraphDestroy(graph));
}

#define RUN(check) \
    if (!strcmp(arguments[2], #check)) clear_digests(), check(), ran++

int main(int count, char **arguments) {
    EXPECT(count, 3);
    setbuf(stdout, nullptr);
    alarm(200);
    {
        Card the_card;
        Cuda the_cuda(arguments[1]);
        card = &the_card, cuda = &the_cuda;
        int ran = 0;
        RUN(kernels_find_every_record);
        RUN(records_keep_their_alignment);
        RUN(own_memory_is_filled_and_nothing_around_it);
        RUN(wrong_memory_is_refused);
        RUN(copies_overlap_a_kernel_and_spare_its_buffer);
        RUN(likewise_on_the_default_stream);
        RUN(likewise_on_the_per_thread_stream);
        RUN(host_and_gpu_rings_work_side_by_side);
        RUN(a_thread_needs_no_context_and_is_left_with_none);
        RUN(a_graph_capture_survives_a_rings_whole_life);
        EXPECT(ran, 1);
        printf("ok on %s\n", cuda->name);
    }
    if (auto leaked = (int (*)())dlsym(RTLD_DEFAULT, "cuda_double_resources")) EXPECT(leaked(), 0);
}
