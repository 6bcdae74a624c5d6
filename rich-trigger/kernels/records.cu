// The kernels: a block takes one record of a buffer, and reports on each M2EGP event in it.

// An event opens with this, and its hits' ids follow. Records must be aligned to its size.
struct alignas(HEADER) Header {
    unsigned char fine, coarse[4], hits;
    unsigned short marker;
};
static_assert(sizeof(Header) == HEADER, "");

// The event at byte `n` of the buffer has finding `n / HEADER`. See src/gpu/layout.rs.
struct Finding {
    // The event's bytes. Zero says that the rest of the record is no event.
    unsigned length;
    unsigned coarse, fine, unknown_hits, count;
    Ring rings[MAX_RINGS];
};
static_assert(sizeof(Finding) == FINDING_BYTES, "");

struct Located {
    Hits hits;
    unsigned unknown;
};

// Looks up the ids. A tube counts once, and the map has NaN for an id that is none.
__device__ inline Located locate(const unsigned short *event_ids, unsigned count, const Hit *map) {
    __shared__ unsigned short ids[MAX_HITS];
    __shared__ Hit tubes[MAX_HITS], room[MAX_HITS];
    for (unsigned at = threadIdx.x; at < count; at += THREADS) {
        unsigned id = event_ids[at];
        if (id < IDS) tubes[at] = map[id];
        ids[at] = id < IDS && tubes[at].x == tubes[at].x ? id : IDS;
    }
    __syncthreads();
    unsigned unknown = 0;
    for (unsigned at = 0; at < count; at++) unknown += ids[at] == IDS;
    Hits hits = keep({tubes, count}, room, [&](unsigned at) {
        bool is_new = ids[at] != IDS;
        for (unsigned earlier = 0; earlier < at; earlier++) is_new &= ids[earlier] != ids[at];
        return is_new;
    });
    return {hits, unknown};
}

// Zero unless the `room` bytes at `header` start with a whole event.
__device__ inline unsigned length_of(const Header *header, unsigned room) {
    if (room < HEADER || header->marker != 0xFFFF) return 0;
    unsigned length = HEADER + (2 * header->hits + HEADER - 1) / HEADER * HEADER;
    return length <= room ? length : 0;
}

template <class Algorithm>
__device__ void take_record(const Header *buffer, const unsigned *rows, const Hit *map,
                            Finding *findings) {
    __shared__ Ring rings[MAX_RINGS];
    const unsigned *row = rows + blockIdx.x * ROW_WORDS;
    for (unsigned at = row[0] / HEADER, room = row[1]; room;) {
        Finding &finding = findings[at];
        unsigned length = length_of(buffer + at, room);
        if (threadIdx.x == 0) finding.length = length;
        if (!length) return;

        Header header = buffer[at];
        Located located = locate((const unsigned short *)(buffer + at + 1), header.hits, map);
        unsigned count = find_rings<Algorithm>(located.hits, rings);
        if (threadIdx.x < count) finding.rings[threadIdx.x] = rings[threadIdx.x];
        if (threadIdx.x == 0) {
            unsigned coarse = 0;
            for (unsigned byte = 0; byte < 4; byte++)
                coarse |= unsigned(header.coarse[byte]) << 8 * byte;
            finding.coarse = coarse;
            finding.fine = header.fine;
            finding.unknown_hits = located.unknown;
            finding.count = count;
        }
        at += length / HEADER, room -= length;
    }
}

extern "C" __global__ void histogram(const Header *buffer, const unsigned *rows, const Hit *map,
                                     Finding *findings) {
    take_record<Histogram>(buffer, rows, map, findings);
}

extern "C" __global__ void almagest(const Header *buffer, const unsigned *rows, const Hit *map,
                                    Finding *findings) {
    take_record<Almagest>(buffer, rows, map, findings);
}
