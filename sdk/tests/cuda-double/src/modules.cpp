// Modules and launches. A module is PTX or a cubin, of which only the architecture and the kernels'
// names are read: what runs is the source that `build` was given.
#include <elf.h>

#include <cstring>
#include <map>
#include <string>

#include "state.h"

struct CUmod_st {
    // A kernel's name stands between the last two.
    std::string text, before, after;
};

struct CUfunc_st {
    cuda_double::Binder binder;
};

namespace cuda_double {
static auto &kernels = immortal<std::map<std::string, CUfunc_st>>();

bool export_kernel(const char *name, Binder binder) {
    return kernels.emplace(name, CUfunc_st{std::move(binder)}).second;
}

CUresult launch(CUstream stream, std::function<void()> run) {
    CALL_IN_CONTEXT;
    return enqueue(stream, Kind::kernel, std::move(run));
}
} // namespace cuda_double

CUresult cuModuleLoadData(CUmodule *module, const void *image) {
    CALL_IN_CONTEXT;
    auto start = (const char *)image;
    if (strncmp(start, ELFMAG, SELFMAG)) {
        const char *target = strstr(start, ".target sm_");
        if (!strstr(start, ".version") || !target) return CUDA_ERROR_INVALID_IMAGE;
        if (atoi(strchr(target, '_') + 1) > architecture()) return CUDA_ERROR_NO_BINARY_FOR_GPU;
        *module = new CUmod_st{start, ".entry ", "("};
    } else {
        auto header = (const Elf64_Ehdr *)image;
        if (header->e_machine != EM_CUDA) return CUDA_ERROR_INVALID_IMAGE;
        int target = header->e_flags >> (header->e_ident[EI_ABIVERSION] < 8 ? 0 : 8) & 0xff;
        if (target != architecture()) return CUDA_ERROR_NO_BINARY_FOR_GPU;
        *module = new CUmod_st{{start, header->e_shoff}, ".text.", {'\0'}};
    }
    resources++;
    return CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
    CALL_IN_CONTEXT;
    if (module->text.find(module->before + name + module->after) == std::string::npos)
        return CUDA_ERROR_NOT_FOUND;
    if (!kernels.count(name)) misuse("a kernel's source was not given to `build`");
    *function = &kernels[name];
    return CUDA_SUCCESS;
}

CUresult cuModuleUnload(CUmodule module) {
    CALL_IN_CONTEXT;
    delete module, resources--;
    return CUDA_SUCCESS;
}

CUresult cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                        unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                        CUstream stream, void **arguments, void **extra) {
    CALL_IN_CONTEXT;
    size_t threads = size_t{block_x} * block_y * block_z;
    if (!grid_x || !grid_y || !grid_z || !threads || threads > 1024 || shared_bytes > 48 << 10)
        return CUDA_ERROR_INVALID_VALUE;
    if (extra) misuse("`extra` is not supported");
    auto run = function->binder({grid_x, grid_y, grid_z}, {block_x, block_y, block_z}, arguments);
    return enqueue(stream, Kind::kernel, run);
}
