// One ring after another. See src/find/search.rs.
//
// A block is one warp, which makes the guesses of all the CPU's rounds at once. It then leaves out
// the rounds that the CPU would not have come to.

static_assert(THREADS == ROUNDS * LANES, "a thread for each lane of each round");

struct Candidate {
    Ring ring;
    float score;
};

// Stores the best ring among the free hits, and returns whether its score is high enough.
template <class Algorithm> __device__ bool next_ring(Split split, Ring *ring) {
    __shared__ Candidate candidates[THREADS];
    Ring guess = Algorithm::guess(split.free, threadIdx.x / LANES, threadIdx.x % LANES);
    Ring circle = refit(guess, split.free, SCORING);
    candidates[threadIdx.x] = {circle, is_in_range(circle) ? score_of(circle, split, SCORING) : 0.0f};
    __syncthreads();

    float needed = LEAST_SCORE + SCORE_FOR_EACH_HIT * float(split.free.count + split.taken.count);
    Candidate best = candidates[0];
    for (unsigned round = 0; round < ROUNDS; round++) {
        for (unsigned at = round * LANES; at < (round + 1) * LANES; at++)
            if (candidates[at].score > best.score) best = candidates[at];
        if (best.score >= needed + Algorithm::margin(round, float(split.free.count))) break;
    }
    if (threadIdx.x == 0) *ring = best.ring;
    __syncthreads();
    return best.score >= needed;
}

// Finds more rings after the first `count`, and returns the new total.
template <class Algorithm> __device__ unsigned look(Hits hits, Ring *rings, unsigned count) {
    for (; count < MAX_RINGS; count++) {
        Split split = split_by(hits, rings, count);
        if (split.free.count < FEWEST_HITS || !next_ring<Algorithm>(split, rings + count)) break;
    }
    if (count) polish(hits, rings, count);
    return prune(hits, rings, count);
}

__device__ inline bool looks_like_noise(unsigned rings, Split split) {
    unsigned taken = split.taken.count;
    return taken < BRIGHT * rings && taken < split.free.count + (FEWEST_HITS - 1) * rings;
}

// `rings` is in shared memory.
template <class Algorithm> __device__ unsigned find_rings(Hits hits, Ring *rings) {
    unsigned count = look<Algorithm>(hits, rings, 0);
    if (count >= CROWDED) {
        remove_ring(rings, count, 0);
        count = look<Algorithm>(hits, rings, count - 1);
    }
    return looks_like_noise(count, split_by(hits, rings, count)) ? 0 : count;
}
