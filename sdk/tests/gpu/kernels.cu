// The kernels of checks.cpp and timings.cpp. They need no header, so clang alone makes their PTX.

// Hashes each record, which it finds by the side table: ten words to a row.
extern "C" __global__ void digest(const unsigned char *data, const unsigned *rows, unsigned records,
                                  unsigned *digests) {
    unsigned record = blockIdx.x * blockDim.x + threadIdx.x;
    if (record >= records) return;
    unsigned offset = rows[10 * record], length = rows[10 * record + 1], hash = length;
    for (unsigned at = 0; at < length; at++) hash = hash * 31 + data[offset + at];
    digests[record] = hash;
}

// Holds its stream until the host opens the gate.
extern "C" __global__ void wait_at(const volatile unsigned *gate) {
    while (!*gate) {}
}

// Takes a time that is in proportion to `rounds`.
extern "C" __global__ void work(unsigned rounds, unsigned *result) {
    unsigned state = rounds;
    for (unsigned round = 0; round < rounds; round++) state = (state ^ state >> 7) * 2654435761u;
    *result = state;
}
