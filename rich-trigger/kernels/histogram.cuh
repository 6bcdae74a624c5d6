// The histogram method. See src/find/histogram.rs.
//
// A thread takes one column of a grid. Bit-sliced, its histogram fits five registers, and so
// needs neither shared memory nor atomics.

struct Histogram {
    // The highest count about a centre, and the set of bins that have it.
    struct Peak {
        unsigned count, bins;
    };

    __device__ static Peak peak_about(float x, float y, Hits hits) {
        unsigned planes[PLANES] = {};
        for (Hit hit : hits) {
            float u = x - hit.x, v = y - hit.y;
            float bin = (sqrtf(u * u + v * v) - NEAREST) * (1.0f / BIN);
            unsigned carry = FOUR_BINS << int(fminf(fmaxf(bin, 0.0f), 31.0f));
            for (unsigned plane = 0; plane < PLANES - 1; plane++) {
                unsigned before = planes[plane];
                planes[plane] = before ^ carry;
                carry &= before;
            }
            planes[PLANES - 1] |= carry;
        }
        Peak peak = {0, USABLE_BINS};
        for (int plane = PLANES - 1; plane >= 0; plane--) {
            unsigned set = peak.bins & planes[plane];
            peak = {2 * peak.count + (set != 0), set ? set : peak.bins};
        }
        return peak;
    }

    __device__ static float radius_of(unsigned bins) {
        int first = bins ? __ffs(bins) - 1 : 32, run = bins ? __ffs(~(bins >> first)) - 1 : 0;
        return NEAREST + BIN * (float(first) + float(run) / 2.0f - 1.5f);
    }

    __device__ static Ring guess(Hits hits, unsigned round, unsigned lane) {
        float sum_x = 0, sum_y = 0, step = GRID_STEPS[round / 2];
        for (Hit hit : hits) sum_x += hit.x, sum_y += hit.y;
        auto line = [&](float sum, unsigned place) {
            return sum / float(hits.count) + (float(place) - float(GRID - 1) / 2.0f) * step;
        };
        float x = line(sum_x, round % 2 * LANES + lane), best_y = 0;
        Peak best = {0, 0};
        for (unsigned row = 0; row < GRID; row++) {
            float y = line(sum_y, row);
            Peak peak = peak_about(x, y, hits);
            if (peak.count > best.count) best = peak, best_y = y;
        }
        return refit({x, best_y, radius_of(best.bins)}, hits, FIRST_WINDOW);
    }

    __device__ static float margin(unsigned round, float) { return round % 2 ? 0.0f : infinity(); }
};
