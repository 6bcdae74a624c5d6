// What the copy to the GPU costs: `timings KERNELS.ptx ROUNDS`.
#include <algorithm>

#include "rig.h"

constexpr size_t BUFFERS = 16, LONGEST_RECORD = 32768;

static Card *card;
static Cuda *cuda;
static size_t rounds;

static double percentile(std::vector<double> samples, double share) {
    std::sort(samples.begin(), samples.end());
    return samples[(samples.size() - 1) * share];
}

static double microseconds_since(uint64_t start) { return (clop_now() - start) / 1e3; }

// Leaves the last datagram's receipt to the caller.
static void post_buffer(size_t size) {
    Bytes payload(std::min(size, LONGEST_RECORD), 1);
    for (size_t left = size; left > payload.size(); left -= payload.size()) card->send(payload);
    card->post(payload);
}

static clop_config spinning(size_t size) {
    clop_config config = describe(BUFFERS, size, (size + LONGEST_RECORD - 1) / LONGEST_RECORD);
    config.spin_ns = 1'000'000;
    return config;
}

// From each buffer's closing until the application has it. The ring is given up.
static std::vector<double> latencies(clop_ring *ring, size_t size) {
    std::vector<double> samples;
    for (size_t round = 0; round < rounds * BUFFERS; round++) {
        post_buffer(size);
        clop_event event = take(ring);
        samples.push_back(microseconds_since(event.closed_at));
        OK(clop_release(event.buffer));
        card->await_receipt();
    }
    OK(clop_deregister(ring));
    return samples;
}

// The median time for a buffer, with a kernel of `work` rounds on each, when a whole ring of them
// has piled up behind the gate. So neither the sender nor the card sets the pace.
static double backlog(size_t size, unsigned work) {
    clop_ring *ring = card->on_gpu(spinning(size));
    auto fill = [&] {
        for (size_t index = 0; index < BUFFERS; index++) post_buffer(size), card->await_receipt();
    };
    std::vector<double> samples;
    for (size_t round = 0; round < rounds; round++) {
        fill();
        cuda->close_gate(cuda->stream);
        for (size_t index = 0; index < BUFFERS; index++)
            OK(clop_release_after(take(ring).buffer, cuda->stream));
        fill();

        // From the first buffer's arrival, which leaves out waking the library's thread.
        cuda->open_gate();
        uint64_t start = 0;
        for (size_t index = 0; index < BUFFERS; index++) {
            clop_event event = take(ring);
            if (index == 0) start = clop_now();
            if (work && index < BUFFERS - 1) cuda->work(work);
            OK(clop_release_after(event.buffer, cuda->stream));
        }
        OK(cuStreamSynchronize(cuda->stream));
        samples.push_back(microseconds_since(start) / (BUFFERS - 1));
    }
    OK(clop_deregister(ring));
    return percentile(samples, 0.5);
}

static double kernel_time(unsigned work) {
    uint64_t start = clop_now();
    for (size_t index = 0; index < BUFFERS; index++) cuda->work(work);
    OK(cuStreamSynchronize(cuda->stream));
    return microseconds_since(start) / BUFFERS;
}

int main(int count, char **arguments) {
    EXPECT(count, 3);
    setbuf(stdout, nullptr);
    alarm(400);
    Card the_card;
    Cuda the_cuda(arguments[1]);
    card = &the_card, cuda = &the_cuda, rounds = std::max(atoi(arguments[2]), 1);

    printf("timings on %s, in us, of %zu buffers each\n", cuda->name, rounds * BUFFERS);
    puts("          closing to event: host | GPU            | with a backlog");
    puts("     KiB       median       p99 | median     p99 | a buffer    GB/s");
    constexpr size_t LARGEST = 4 << 20;
    double copy = 0;
    for (size_t size = 4096; size <= LARGEST; size *= 4) {
        clop_config config = spinning(size);
        clop_ring *shared;
        OK(clop_register(card->device, &config, &shared));
        auto host = latencies(shared, size), gpu = latencies(card->on_gpu(config), size);
        copy = backlog(size, 0);
        printf("%8zu %12.1f %9.1f | %6.1f %7.1f | %8.1f %7.2f\n", size >> 10, percentile(host, 0.5),
               percentile(host, 0.99), percentile(gpu, 0.5), percentile(gpu, 0.99), copy,
               size / copy / 1e3);
    }

    // A kernel that takes as long as the copy shows overlap best.
    constexpr unsigned TRIAL = 100'000;
    kernel_time(TRIAL);
    unsigned work = TRIAL * copy / kernel_time(TRIAL) + 1;
    double kernel = kernel_time(work), both = backlog(LARGEST, work);
    printf("overlap at %zu KiB: copy %.1f, kernel %.1f, both %.1f; in turn they would take %.1f\n",
           LARGEST >> 10, copy, kernel, both, copy + kernel);
}
