// Almagest. See src/find/almagest.rs. A thread looks from one side, with or without its first hit.

struct Almagest {
    __device__ static float dot(Hit a, Hit b) { return a.x * b.x + a.y * b.y; }

    __device__ static float square_distance(Hit a, Hit b) {
        float x = a.x - b.x, y = a.y - b.y;
        return x * x + y * y;
    }

    __device__ static float distance(Hit a, Hit b) { return sqrtf(square_distance(a, b)); }

    // The hit furthest towards `side`, of those that lie short of `rim` and qualify.
    template <class Test>
    __device__ static Hit outermost(Hits hits, Hit side, float rim, Test qualifies) {
        Hit best = {not_a_number(), not_a_number()};
        float furthest = -infinity();
        for (Hit hit : hits) {
            float reach = dot(hit, side);
            if (reach > furthest && reach < rim && qualifies(hit)) furthest = reach, best = hit;
        }
        return best;
    }

    __device__ static Ring guess(Hits hits, unsigned round, unsigned lane) {
        Hit side = {SIDES[lane], SIDES[(lane + 6) % 8]};
        float apart = SPACINGS[round / 2] * SPACINGS[round / 2];
        auto any = [](Hit) { return true; };
        float rim = round % 2 == 0 ? infinity() : dot(outermost(hits, side, infinity(), any), side);

        Hit a = outermost(hits, side, rim, any);
        Hit b = outermost(hits, side, rim, [&](Hit b) { return square_distance(b, a) > apart; });
        Hit c = outermost(hits, side, rim, [&](Hit c) {
            float bc = square_distance(b, c), ca = square_distance(c, a);
            float cross = (b.x - a.x) * (c.y - a.y) - (b.y - a.y) * (c.x - a.x);
            float limit = cross * cross * (4.0f * LARGEST_RADIUS * LARGEST_RADIUS);
            return bc > apart && ca > apart && square_distance(a, b) * bc * ca <= limit;
        });

        float ab = distance(a, b), bc = distance(b, c), ca = distance(c, a);
        Fit fit(Ring{a.x, a.y, 0.0f});
        for (Hit d : hits) {
            float p = distance(a, d) * bc, q = distance(b, d) * ca, r = distance(c, d) * ab;
            float excess = p + q + r - fmaxf(fmaxf(p, q), r) * 2.0f;
            fit.add(offset_of(d, fit.guess), excess < PTOLEMY ? 1.0f : 0.0f);
        }
        return refit(fit.solve(), hits, LEFTOVER);
    }

    __device__ static float margin(unsigned round, float hits) {
        float among_many = MARGIN - float(round) + MARGIN_FOR_EACH_HIT * hits;
        return fmaxf(fminf(among_many, MARGIN_AMONG_FEW * (hits - FEW_HITS)), 0.0f);
    }
};
