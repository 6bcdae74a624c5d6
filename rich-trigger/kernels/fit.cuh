// One circle to a thread: how well hits lie on it, and Crawford's fit. See src/find/fit.rs.
//
// These files do the same operations in the same order as their namesakes there, so that they give
// the same bits. `rich-trigger kernels --source` prints them joined, after the constants.

struct Hit {
    float x, y;
};

// A fit that has failed gives NaN, on which no hit lies.
struct Ring {
    float x, y, radius;
};

// In shared memory. Threads walk it in step, so each read is one broadcast.
struct Hits {
    const Hit *first;
    unsigned count;

    __device__ const Hit *begin() const { return first; }
    __device__ const Hit *end() const { return first + count; }
};

// An event's hits, by whether a ring explains them.
struct Split {
    Hits free, taken;
};

// A hit's position relative to a circle.
struct Offset {
    float u, v, power;
};

__device__ inline Offset offset_of(Hit hit, Ring circle) {
    float u = hit.x - circle.x, v = hit.y - circle.y;
    return {u, v, u * u + v * v - circle.radius * circle.radius};
}

// NVRTC has no <math.h> to name them.
__device__ inline float infinity() { return __int_as_float(0x7F800000); }
__device__ inline float not_a_number() { return __int_as_float(0x7FC00000); }

struct Band {
    float scale;

    __device__ Band(Ring circle, float window) : scale(0.5f / window / circle.radius) {}

    __device__ float weight(Offset offset) const {
        float distance = offset.power * scale, weight = 1.0f - distance * distance;
        return weight > 0.0f ? weight : 0.0f;
    }
};

struct Fit {
    static constexpr unsigned SUMS = 9;

    Ring guess;
    float sums[SUMS] = {};

    __device__ explicit Fit(Ring around) : guess(around) {}

    __device__ void add(Offset offset, float weight) {
        auto &[n, su, sv, sp, suu, suv, svv, sup, svp] = sums;
        float wu = weight * offset.u, wv = weight * offset.v;
        n += weight;
        su += wu;
        sv += wv;
        sp += weight * offset.power;
        suu += wu * offset.u;
        suv += wu * offset.v;
        svv += wv * offset.v;
        sup += wu * offset.power;
        svp += wv * offset.power;
    }

    __device__ Ring solve() const {
        auto [n, su, sv, sp, suu, suv, svv, sup, svp] = sums;
        float u = su / n, v = sv / n, power = sp / n;
        float uu = suu - su * u, uv = suv - su * v, vv = svv - sv * v;
        float up = sup - su * power, vp = svp - sv * power;
        float determinant = (uu * vv - uv * uv) * 2.0f;
        float a = (up * vv - vp * uv) / determinant, b = (vp * uu - up * uv) / determinant;
        float square =
            guess.radius * guess.radius + power + a * (a - u * 2.0f) + b * (b - v * 2.0f);
        return {guess.x + a, guess.y + b, sqrtf(square)};
    }
};

__device__ inline Ring refit(Ring circle, Hits hits, float window) {
    Band band(circle, window);
    Fit fit(circle);
    for (Hit hit : hits) {
        Offset offset = offset_of(hit, circle);
        fit.add(offset, band.weight(offset));
    }
    return fit.solve();
}

__device__ inline float score_of(Ring circle, Split split, float window) {
    Band band(circle, window);
    float sum = 0, u = 0, v = 0;
    auto add = [&](Hits hits) {
        for (Hit hit : hits) {
            Offset offset = offset_of(hit, circle);
            float weight = band.weight(offset);
            sum += weight;
            u += weight * offset.u;
            v += weight * offset.v;
        }
    };
    add(split.taken);
    sum *= TAKEN_SHARE, u *= TAKEN_SHARE, v *= TAKEN_SHARE;
    add(split.free);
    float lopsided = (u * u + v * v) / (sum * sum * circle.radius * circle.radius);
    return lopsided < QUARTER_CIRCLE ? sum - sum * lopsided * LOPSIDED_COST : 0.0f;
}
