// Device memory, page-locked host memory, and copies between them.
#include <sys/mman.h>

#include <cstring>
#include <map>

#include "state.h"

namespace cuda_double {
struct Range {
    CUdeviceptr start;
    size_t bytes;
    // Where the bytes really are. A device pointer points at pages that nobody may touch.
    char *contents;
    CUcontext context;
};
using Ranges = std::map<CUdeviceptr, Range>;

static constexpr size_t CAPACITY = size_t{1} << 30;
// The driver promises no more than this.
static constexpr size_t ALIGNMENT = 256;
static auto &allocations = immortal<Ranges>(), &registrations = immortal<Ranges>();

static const Range *find(const Ranges &ranges, CUdeviceptr start, size_t bytes) {
    auto next = ranges.upper_bound(start);
    if (next == ranges.begin()) return nullptr;
    const Range &range = (--next)->second;
    size_t offset = start - range.start;
    return offset < range.bytes && bytes <= range.bytes - offset ? &range : nullptr;
}

static char *contents(const Ranges &ranges, CUdeviceptr start, size_t bytes) {
    const Range *range = find(ranges, start, bytes);
    return range ? range->contents + (start - range->start) : nullptr;
}

void *reach(const void *pointer) {
    Lock lock(mutex);
    for (const Ranges *ranges : {&allocations, &registrations})
        if (char *found = contents(*ranges, (CUdeviceptr)pointer, 1)) return found;
    if (pointer) misuse("a kernel was given memory that is freed, or that the GPU cannot reach");
    return nullptr;
}

enum Direction { IN, OUT };

static CUresult copy(Direction direction, CUdeviceptr device, const void *host, size_t bytes,
                     CUstream stream, bool asynchronous) {
    if (!find(allocations, device, bytes)) return CUDA_ERROR_INVALID_VALUE;
    return enqueue(stream, asynchronous ? Kind::copy_in : Kind::other, [=] {
        Lock lock(mutex);
        char *there = contents(allocations, device, bytes);
        if (!there) misuse("device memory was freed under a copy");
        if (asynchronous && !find(registrations, (CUdeviceptr)host, bytes))
            misuse("an asynchronous copy's host memory is not page-locked, or no longer");
        direction == IN ? memcpy(there, host, bytes) : memcpy((void *)host, there, bytes);
    });
}
} // namespace cuda_double

CUresult cuMemAlloc(CUdeviceptr *address, size_t bytes) {
    UNSAFE_CALL;
    if (!bytes) return CUDA_ERROR_INVALID_VALUE;
    if (bytes > CAPACITY) return CUDA_ERROR_OUT_OF_MEMORY;
    // Never unmapped, so that a stale pointer is never taken for a new one.
    void *pages = mmap(nullptr, ALIGNMENT + bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    void *contents = aligned_alloc(ALIGNMENT, (bytes + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT);
    if (pages == MAP_FAILED || !contents) misuse("the host is out of memory");
    *address = (CUdeviceptr)pages + ALIGNMENT;
    allocations[*address] = {*address, bytes, (char *)memset(contents, 0xa5, bytes), current()};
    resources++;
    return CUDA_SUCCESS;
}

CUresult cuMemFree(CUdeviceptr address) {
    UNSAFE_CALL;
    auto freed = allocations.extract(address);
    if (!freed) return CUDA_ERROR_INVALID_VALUE;
    free(freed.mapped().contents), resources--;
    return CUDA_SUCCESS;
}

CUresult cuMemHostAlloc(void **start, size_t bytes, unsigned flags) {
    UNSAFE_CALL;
    if (!bytes || flags > 7) return CUDA_ERROR_INVALID_VALUE;
    if (bytes > CAPACITY || posix_memalign(start, ALIGNMENT, bytes)) return CUDA_ERROR_OUT_OF_MEMORY;
    auto first = (CUdeviceptr)memset(*start, 0xa5, bytes);
    registrations[first] = {first, bytes, (char *)*start, current()}, resources++;
    return CUDA_SUCCESS;
}

CUresult cuMemFreeHost(void *start) {
    UNSAFE_CALL;
    if (!registrations.erase((CUdeviceptr)start)) return CUDA_ERROR_INVALID_VALUE;
    free(start), resources--;
    return CUDA_SUCCESS;
}

CUresult cuMemHostRegister(void *start, size_t bytes, unsigned flags) {
    UNSAFE_CALL;
    auto first = (CUdeviceptr)start;
    if (!bytes || flags > 3) return CUDA_ERROR_INVALID_VALUE;
    // The driver pins for writing, so every page must be mapped and writable.
    if (madvise((void *)(first & ~4095), bytes + first % 4096, MADV_POPULATE_WRITE))
        return CUDA_ERROR_INVALID_VALUE;
    for (auto &[other, range] : registrations)
        if (other < first + bytes && first < other + range.bytes) misuse("registered twice");
    registrations[first] = {first, bytes, (char *)start, current()}, resources++;
    return CUDA_SUCCESS;
}

CUresult cuMemHostUnregister(void *start) {
    UNSAFE_CALL;
    auto gone = registrations.extract((CUdeviceptr)start);
    if (!gone) return CUDA_ERROR_INVALID_VALUE;
    if (msync((void *)(gone.key() & ~4095), gone.mapped().bytes, MS_ASYNC))
        misuse("host memory was unmapped while page-locked");
    resources--;
    return CUDA_SUCCESS;
}

CUresult cuMemHostGetDevicePointer(CUdeviceptr *address, void *start, unsigned flags) {
    CALL_IN_CONTEXT;
    *address = (CUdeviceptr)start;
    return !flags && find(registrations, *address, 1) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuPointerGetAttributes(unsigned count, unsigned *which, void **values, CUdeviceptr at) {
    CALL;
    const Range *device = find(allocations, at, 1);
    const Range *range = device ? device : find(registrations, at, 1);
    for (unsigned i = 0; i < count; i++) {
        switch (which[i]) {
        case 2: *(unsigned *)values[i] = device ? 2 : range ? 1 : 0; break;
        case 9: *(int *)values[i] = range ? range->context->ordinal : -2; break;
        case 11: *(CUdeviceptr *)values[i] = range ? range->start : 0; break;
        case 12: *(size_t *)values[i] = range ? range->bytes : 0; break;
        default: return CUDA_ERROR_INVALID_VALUE;
        }
    }
    return CUDA_SUCCESS;
}

CUresult cuMemcpyHtoD(CUdeviceptr to, const void *from, size_t bytes) {
    UNSAFE_CALL;
    CUresult error = copy(IN, to, from, bytes, nullptr, false);
    return error ? error : synchronize(lock, nullptr);
}

CUresult cuMemcpyDtoH(void *to, CUdeviceptr from, size_t bytes) {
    UNSAFE_CALL;
    CUresult error = copy(OUT, from, to, bytes, nullptr, false);
    return error ? error : synchronize(lock, nullptr);
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void *from, size_t bytes, CUstream stream) {
    CALL_IN_CONTEXT;
    return copy(IN, to, from, bytes, stream, true);
}
