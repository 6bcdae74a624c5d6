// Devices, their primary contexts, and failures.
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <iterator>

#include "state.h"

namespace cuda_double {
static CUctx_st primaries[] = {{0, 0}, {1, 0}};
static thread_local CUcontext stack[16];
static thread_local int depth;
static pid_t initialised_in;
static struct {
    char symbol[64];
    int skip;
    CUresult code;
} planned;

static int gpus() {
    const char *count = getenv("CUDA_DOUBLE_GPUS");
    return count ? std::min(atoi(count), 2) : 2;
}

int architecture() {
    const char *number = getenv("CUDA_DOUBLE_ARCHITECTURE");
    return number ? atoi(number) : 80;
}

[[gnu::constructor]] static void plan_failure() {
    if (const char *plan = getenv("CUDA_DOUBLE_FAIL"))
        if (sscanf(plan, "%63s %d %d", planned.symbol, &planned.skip, &planned.code) != 3)
            misuse("CUDA_DOUBLE_FAIL is not SYMBOL SKIP CODE");
}

[[gnu::destructor]] static void check_leaks() {
    if (getenv("CUDA_DOUBLE_NO_LEAKS") && resources) misuse("a resource was never given back");
}

CUcontext current() { return depth ? stack[depth - 1] : nullptr; }

CUresult admit(const char *symbol, bool needs_context) {
    if (initialised_in && initialised_in != getpid()) misuse("a call from a forked child");
    if (!strcmp(planned.symbol, "*")) {
        // A faulted context can still be entered, left and given up.
        if (needs_context) return planned.code;
    } else if (!strcmp(planned.symbol, symbol) && planned.skip-- == 0) {
        return planned.code;
    }
    if (!initialised_in && strcmp(symbol, "cuInit")) return CUDA_ERROR_NOT_INITIALIZED;
    if (needs_context && !(current() && current()->references)) return CUDA_ERROR_INVALID_CONTEXT;
    return CUDA_SUCCESS;
}
} // namespace cuda_double

void cuda_double_fail(const char *symbol, int skip, CUresult code) {
    using namespace cuda_double;
    Lock lock(mutex);
    snprintf(planned.symbol, sizeof planned.symbol, "%s", symbol ? symbol : "");
    planned.skip = skip, planned.code = code;
}

int cuda_double_resources() {
    cuda_double::Lock lock(cuda_double::mutex);
    return cuda_double::resources;
}

CUresult cuGetErrorName(CUresult code, const char **name) {
#define NAME(known) \
    case known: return *name = #known, CUDA_SUCCESS
    switch (code) {
        NAME(CUDA_SUCCESS);
        NAME(CUDA_ERROR_INVALID_VALUE);
        NAME(CUDA_ERROR_OUT_OF_MEMORY);
        NAME(CUDA_ERROR_NOT_INITIALIZED);
        NAME(CUDA_ERROR_NO_DEVICE);
        NAME(CUDA_ERROR_INVALID_DEVICE);
        NAME(CUDA_ERROR_INVALID_IMAGE);
        NAME(CUDA_ERROR_INVALID_CONTEXT);
        NAME(CUDA_ERROR_NO_BINARY_FOR_GPU);
        NAME(CUDA_ERROR_INVALID_HANDLE);
        NAME(CUDA_ERROR_NOT_FOUND);
        NAME(CUDA_ERROR_NOT_READY);
        NAME(CUDA_ERROR_ILLEGAL_ADDRESS);
        NAME(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
        NAME(CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
        NAME(CUDA_ERROR_CAPTURED_EVENT);
    }
#undef NAME
    return *name = nullptr, CUDA_ERROR_INVALID_VALUE;
}

CUresult cuInit(unsigned flags) {
    CALL;
    if (flags) return CUDA_ERROR_INVALID_VALUE;
    if (!gpus()) return CUDA_ERROR_NO_DEVICE;
    initialised_in = getpid();
    return CUDA_SUCCESS;
}

CUresult cuDriverGetVersion(int *version) {
    CALL;
    *version = 12000;
    return CUDA_SUCCESS;
}

// Later NVRTCs call this in whichever driver they find, and crash if it is absent.
CUresult cuGetExportTable(const void **table, const void *) {
    return *table = nullptr, CUDA_ERROR_INVALID_VALUE;
}

CUresult cuDeviceGetCount(int *count) {
    CALL;
    *count = gpus();
    return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice *device, int ordinal) {
    CALL;
    if (ordinal < 0 || ordinal >= gpus()) return CUDA_ERROR_INVALID_DEVICE;
    *device = ordinal;
    return CUDA_SUCCESS;
}

// Only the compute capability's major and minor.
CUresult cuDeviceGetAttribute(int *value, int attribute, CUdevice device) {
    CALL;
    if (device < 0 || device >= gpus()) return CUDA_ERROR_INVALID_DEVICE;
    if (attribute != 75 && attribute != 76) return CUDA_ERROR_INVALID_VALUE;
    *value = attribute == 75 ? architecture() / 10 : architecture() % 10;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char *name, int room, CUdevice) {
    CALL;
    snprintf(name, room, "the test double, which is no GPU");
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) {
    CALL;
    if (device < 0 || device >= gpus()) return CUDA_ERROR_INVALID_DEVICE;
    *context = &primaries[device];
    primaries[device].references++, resources++;
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease(CUdevice device) {
    CALL;
    if (device < 0 || device >= gpus()) return CUDA_ERROR_INVALID_DEVICE;
    if (!primaries[device].references) misuse("a context is released more often than retained");
    primaries[device].references--, resources--;
    return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent(CUcontext context) {
    CALL;
    if (!context || !context->references) return CUDA_ERROR_INVALID_CONTEXT;
    if (depth == std::size(stack)) misuse("contexts are pushed and never popped");
    stack[depth++] = context;
    return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext *context) {
    CALL;
    if (!depth) return CUDA_ERROR_INVALID_CONTEXT;
    *context = stack[--depth];
    return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext *context) {
    CALL;
    *context = current();
    return CUDA_SUCCESS;
}
