// Runs a grid's blocks one after another. Each thread is a fibre, which runs until a barrier.
//
// Blocks cycle through three orders of their threads: rising, falling, and shuffled afresh at each
// barrier. So a missing barrier gives wrong results, and one that some threads miss aborts.
#include <setjmp.h>
#include <ucontext.h>

#include <algorithm>
#include <memory>
#include <random>
#include <vector>

#include "host_kernel.h"
#include "state.h"

namespace cuda_double {
constexpr size_t STACK = 64 << 10;
// Values of `waits_at` that are not a barrier's line.
constexpr int UNSTARTED = -1, KERNEL_ENDED = 0;

struct Fibre {
    dim3 place;
    std::unique_ptr<char[]> stack{new char[STACK]};
    int waits_at = UNSTARTED;
    jmp_buf resumption = {};
};

static thread_local const std::function<void()> *body;
static thread_local Fibre *running;
static thread_local jmp_buf scheduler;

// Unlike swapcontext, these jumps make no system call.
void barrier(int line) {
    running->waits_at = line;
    if (!_setjmp(running->resumption)) _longjmp(scheduler, 1);
}

static void live() {
    for (;;) (*body)(), barrier(KERNEL_ENDED);
}

static void resume(Fibre *fibre) {
    running = fibre, threadIdx = fibre->place;
    if (_setjmp(scheduler)) return;
    if (fibre->waits_at != UNSTARTED) _longjmp(fibre->resumption, 1);
    ucontext_t start;
    getcontext(&start);
    start.uc_stack.ss_sp = fibre->stack.get(), start.uc_stack.ss_size = STACK;
    start.uc_link = nullptr;
    makecontext(&start, live, 0);
    setcontext(&start);
}

void as_fibres(const std::function<void()> &thread) {
    std::vector<Fibre> fibres;
    sweep(threadIdx, blockDim, [&] { fibres.push_back({threadIdx}); });
    std::vector<Fibre *> order;
    for (Fibre &fibre : fibres) order.push_back(&fibre);
    std::minstd_rand rng;
    unsigned blocks = 0;
    body = &thread;
    sweep(blockIdx, gridDim, [&] {
        unsigned turn = blocks++ % 3;
        std::sort(order.begin(), order.end());
        if (turn == 1) std::reverse(order.begin(), order.end());
        do {
            if (turn == 2) std::shuffle(order.begin(), order.end(), rng);
            for (Fibre *fibre : order) resume(fibre);
            for (Fibre &fibre : fibres)
                if (fibre.waits_at != fibres[0].waits_at)
                    misuse("a block's threads have not reached the same barrier");
        } while (fibres[0].waits_at != KERNEL_ENDED);
    });
}
} // namespace cuda_double
