// An event's chosen rings, taken together. See src/find/joint.rs.
//
// All of a block's threads call these functions together and get the same answers, so that all
// reach the same barriers. A sum over hits is taken in the parts that the CPU's lanes have.

// Copies the hits whose indices pass the test, in their order.
template <class Test> __device__ Hits keep(Hits hits, Hit *into, Test is_wanted) {
    __shared__ bool wanted[MAX_HITS];
    for (unsigned at = threadIdx.x; at < hits.count; at += THREADS) wanted[at] = is_wanted(at);
    __syncthreads();
    unsigned kept = 0;
    for (unsigned at = 0; at < hits.count; at++) {
        if (wanted[at] && at % THREADS == threadIdx.x) into[kept] = hits.first[at];
        kept += wanted[at];
    }
    __syncthreads();
    return {into, kept};
}

__device__ inline Split split_by(Hits hits, const Ring *rings, unsigned count) {
    __shared__ Hit free[MAX_HITS], taken[MAX_HITS];
    auto is_taken = [&](unsigned at) {
        for (const Ring *ring = rings; ring < rings + count; ring++) {
            float power = offset_of(hits.first[at], *ring).power;
            if (fabsf(power) < 2.0f * EXPLAINED * ring->radius) return true;
        }
        return false;
    };
    Hits others = keep(hits, free, [&](unsigned at) { return !is_taken(at); });
    return {others, keep(hits, taken, is_taken)};
}

__device__ inline bool is_in_range(Ring ring) {
    return ring.radius >= SMALLEST_RADIUS && ring.radius <= LARGEST_RADIUS;
}

__device__ inline float total(const float *lanes) {
    static_assert(LANES == 8, "this is the order in which the CPU adds them");
    return ((lanes[0] + lanes[4]) + (lanes[2] + lanes[6])) +
           ((lanes[1] + lanes[5]) + (lanes[3] + lanes[7]));
}

__device__ inline float weight_on(Ring ring, Hit hit, float window) {
    return Band(ring, window).weight(offset_of(hit, ring));
}

__device__ inline float claim_of(float weight) { return (weight * weight) * (weight * weight); }

// The factor that normalises the circles' claims on a hit.
__device__ inline float share_of(Hit hit, const Ring *circles, unsigned count) {
    float most = 0, sum = 0;
    for (unsigned ring = 0; ring < count; ring++) {
        float weight = weight_on(circles[ring], hit, POLISHING);
        most = fmaxf(most, weight);
        sum += claim_of(weight);
    }
    return most / (sum + NO_CLAIM);
}

// The joint fit. Threads take a hit each for its share, then a lane of a ring, and then a ring.
__device__ inline void polish(Hits hits, Ring *rings, unsigned count) {
    __shared__ Ring circles[MAX_RINGS];
    __shared__ float shares[MAX_HITS], sums[MAX_RINGS][Fit::SUMS][LANES];
    unsigned own = threadIdx.x;
    if (own < count) circles[own] = rings[own];
    for (unsigned step = 0; step < POLISHING_STEPS; step++) {
        __syncthreads();
        for (unsigned at = own; at < hits.count; at += THREADS)
            shares[at] = share_of(hits.first[at], circles, count);
        __syncthreads();
        for (unsigned ring = own / LANES; ring < count; ring += THREADS / LANES) {
            Fit fit(circles[ring]);
            Band band(fit.guess, POLISHING);
            for (unsigned at = own % LANES; at < hits.count; at += LANES) {
                Offset offset = offset_of(hits.first[at], fit.guess);
                fit.add(offset, claim_of(band.weight(offset)) * shares[at]);
            }
            for (unsigned sum = 0; sum < Fit::SUMS; sum++)
                sums[ring][sum][own % LANES] = fit.sums[sum];
        }
        __syncthreads();
        if (own < count) {
            Fit fit(circles[own]);
            for (unsigned sum = 0; sum < Fit::SUMS; sum++) fit.sums[sum] = total(sums[own][sum]);
            circles[own] = fit.solve();
        }
    }
    if (own < count && fabsf(circles[own].radius - rings[own].radius) < POLISHING &&
        is_in_range(circles[own]))
        rings[own] = circles[own];
    __syncthreads();
}

__device__ inline void remove_ring(Ring *rings, unsigned count, unsigned index) {
    if (threadIdx.x == 0)
        for (unsigned at = index + 1; at < count; at++) rings[at - 1] = rings[at];
    __syncthreads();
}

// Drops the rings with too little evidence, and returns how many are left. A thread takes the hits
// of one of the CPU's lanes.
__device__ inline unsigned prune(Hits hits, Ring *rings, unsigned count) {
    __shared__ float evidence[MAX_RINGS][LANES];
    __shared__ unsigned strays[LANES];
    for (unsigned own = threadIdx.x; count > CROWDED; count--) {
        if (own < LANES) {
            strays[own] = 0;
            for (unsigned ring = 0; ring < count; ring++) evidence[ring][own] = 0;
            for (unsigned at = own; at < hits.count; at += LANES) {
                float weights[MAX_RINGS], sum = 0;
                for (unsigned ring = 0; ring < count; ring++)
                    sum += weights[ring] = weight_on(rings[ring], hits.first[at], SCORING);
                strays[own] += !(sum > 0.0f);
                for (unsigned ring = 0; ring < count; ring++)
                    evidence[ring][own] += weights[ring] * weights[ring] / (sum + NO_CLAIM);
            }
        }
        __syncthreads();
        unsigned all_strays = 0, weakest = 0;
        for (unsigned lane = 0; lane < LANES; lane++) all_strays += strays[lane];
        float least = infinity();
        for (unsigned ring = 0; ring < count; ring++)
            if (total(evidence[ring]) < least) least = total(evidence[ring]), weakest = ring;
        __syncthreads();
        float needed = LEAST_EVIDENCE + EVIDENCE_FOR_EACH_HIT * float(hits.count) +
                       EVIDENCE_FOR_EACH_STRAY * float(all_strays);
        if (least >= needed) break;
        remove_ring(rings, count, weakest);
    }
    return count;
}
