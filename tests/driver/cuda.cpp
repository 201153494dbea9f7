// The part of the CUDA driver API that Vicino calls, for one simulated GPU. Work runs to its end
// when it is queued, and GPU memory comes from malloc, where AddressSanitizer watches it.
#include <cuda.h>
#include <dlfcn.h>
#include <elf.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <bit>
#include <chrono>
#include <cstring>
#include <functional>
#include <list>
#include <mutex>
#include <numeric>
#include <optional>
#include <random>
#include <utility>

#include "base/environment.hpp"
#include "scheduler.hpp"

using vicino::driver::Launch;
using vicino::driver::Size;

struct CUctx_st {};

struct CUfunc_st {
  std::string name;
  const vicino::driver::Entry* entry;
  Size most_dynamic_bytes = 48 << 10;
};

struct CUmod_st {
  void* library;
  std::list<CUfunc_st> functions;
};

struct CUgraphNode_st {
  std::function<void()> work;
  std::vector<Size> after;
};

struct CUgraph_st {
  std::vector<CUgraphNode_st> nodes;  // a node's handle is its place, plus one
};

struct CUgraphExec_st : CUgraph_st {};

struct CUstream_st {
  std::optional<CUgraph_st> capture;
};

struct CUevent_st {
  std::chrono::steady_clock::time_point time;
};

namespace {

struct Model {
  const char* name;
  int arch;
  bool integrated;
  int multiprocessors;
  int threads_per_multiprocessor;
  int shared_bytes;  // of a block
};

// A GTX 1650 and the smallest Jetson Orin Nano.
constexpr std::array models{Model{"sm_75", 75, false, 14, 1024, 64 << 10},
                            Model{"sm_87", 87, true, 4, 1536, 163 << 10}};
constexpr Size memory_bytes = Size{4} << 30;

std::atomic<const Model*> started_gpu;  // null before cuInit
CUctx_st primary_context;
thread_local std::vector<CUcontext> context_stack;
std::mutex gpu_mutex;

const Model& gpu() { return *started_gpu; }

// The null, legacy and per-thread streams are small numbers, and are never captured.
bool is_capturing(CUstream stream) {
  return std::bit_cast<Size>(stream) > std::bit_cast<Size>(CU_STREAM_PER_THREAD) && stream->capture;
}

CUresult enqueue(CUstream stream, std::function<void()> work) {
  if (context_stack.empty()) return CUDA_ERROR_INVALID_CONTEXT;
  const std::lock_guard lock(gpu_mutex);
  if (is_capturing(stream)) {
    auto& nodes = stream->capture->nodes;
    nodes.push_back({std::move(work), std::vector(nodes.empty() ? 0 : 1, nodes.size() - 1)});
  } else {
    work();
  }
  return CUDA_SUCCESS;
}

template <class T>
CUresult give(T* result, std::type_identity_t<T> value) {
  *result = std::move(value);
  return CUDA_SUCCESS;
}

CUresult destroy(auto* object) {
  delete object;
  return CUDA_SUCCESS;
}

bool is_cooperative(const CUlaunchConfig& config) {
  return std::any_of(config.attrs, config.attrs + config.numAttrs, [](const auto& attribute) {
    return attribute.id == CU_LAUNCH_ATTRIBUTE_COOPERATIVE && attribute.value.cooperative != 0;
  });
}

// An upper bound, since registers are unknown.
Size most_resident_blocks(const CUlaunchConfig& config) {
  return gpu().multiprocessors * std::min(gpu().threads_per_multiprocessor / config.blockDimX,
                                          gpu().shared_bytes / std::max(config.sharedMemBytes, 1U));
}

}  // namespace

// The GPU and its context.

CUresult cuInit(unsigned) {
  const auto* model =
      std::ranges::find(models, vicino::environment("VICINO_DRIVER_GPU"), &Model::name);
  if (model == models.end()) return CUDA_ERROR_NO_DEVICE;
  started_gpu = model;
  return CUDA_SUCCESS;
}

CUresult cuDriverGetVersion(int* version) { return give(version, 13000); }

CUresult cuGetErrorName(CUresult error, const char** name) {
#define VICINO_CASE(code) \
  case code: return give(name, #code)
  switch (error) {
    VICINO_CASE(CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE);
    VICINO_CASE(CUDA_ERROR_INVALID_CONTEXT);
    VICINO_CASE(CUDA_ERROR_INVALID_IMAGE);
    VICINO_CASE(CUDA_ERROR_INVALID_VALUE);
    VICINO_CASE(CUDA_ERROR_NO_DEVICE);
    VICINO_CASE(CUDA_ERROR_NOT_FOUND);
    VICINO_CASE(CUDA_ERROR_NOT_SUPPORTED);
    VICINO_CASE(CUDA_ERROR_OUT_OF_MEMORY);
    VICINO_CASE(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    default: return CUDA_ERROR_INVALID_VALUE;
  }
#undef VICINO_CASE
}

CUresult cuGetErrorString(CUresult error, const char** text) {
  return give(text, error == CUDA_ERROR_NO_DEVICE ? "the test driver has only sm_75 and sm_87"
                                                  : "the test driver refused it");
}

CUresult cuDeviceGetCount(int* count) {
  return started_gpu != nullptr ? give(count, 1) : CUDA_ERROR_NOT_INITIALIZED;
}

CUresult cuDeviceGet(CUdevice* device, int ordinal) {
  return ordinal == 0 ? give(device, 0) : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuDeviceGetName(char* name, int size, CUdevice) {
  std::snprintf(name, size, "Simulated %s", gpu().name);
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute which, CUdevice) {
  switch (which) {
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: return give(value, gpu().arch / 10);
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: return give(value, gpu().arch % 10);
    case CU_DEVICE_ATTRIBUTE_INTEGRATED: return give(value, gpu().integrated ? 1 : 0);
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: return give(value, gpu().multiprocessors);
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN:
      return give(value, gpu().shared_bytes);
    default: return CUDA_ERROR_NOT_SUPPORTED;
  }
}

CUresult cuDeviceTotalMem(Size* bytes, CUdevice) { return give(bytes, memory_bytes); }

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice) {
  return give(context, &primary_context);
}

CUresult cuCtxGetCurrent(CUcontext* context) {
  return give(context, context_stack.empty() ? nullptr : context_stack.back());
}

CUresult cuCtxGetDevice(CUdevice* device) {
  return context_stack.empty() ? CUDA_ERROR_INVALID_CONTEXT : give(device, 0);
}

CUresult cuCtxPushCurrent(CUcontext context) {
  context_stack.push_back(context);
  return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext* context) {
  if (context_stack.empty()) return CUDA_ERROR_INVALID_CONTEXT;
  if (context != nullptr) *context = context_stack.back();
  context_stack.pop_back();
  return CUDA_SUCCESS;
}

CUresult cuCtxSynchronize() { return cuStreamSynchronize(nullptr); }

// No stream has a green context, so there is none to ask.
CUresult cuGreenCtxGetDevResource(CUgreenCtx, CUdevResource*, CUdevResourceType) {
  return CUDA_ERROR_INVALID_CONTEXT;
}

// Memory.

CUresult cuMemAlloc(CUdeviceptr* address, Size size) {
  if (context_stack.empty()) return CUDA_ERROR_INVALID_CONTEXT;
  if (size == 0) return CUDA_ERROR_INVALID_VALUE;
  void* memory = nullptr;
  if (size > memory_bytes || posix_memalign(&memory, 256, size) != 0)
    return CUDA_ERROR_OUT_OF_MEMORY;
  const std::lock_guard lock(gpu_mutex);
  vicino::driver::fill_with_garbage(memory, size);
  return give(address, std::bit_cast<CUdeviceptr>(memory));
}

CUresult cuMemFree(CUdeviceptr address) {
  std::free(std::bit_cast<void*>(address));
  return CUDA_SUCCESS;
}

// Kernels can reach all of the host's memory, at the host's addresses.
CUresult cuMemHostRegister(void*, Size, unsigned) {
  return context_stack.empty() ? CUDA_ERROR_INVALID_CONTEXT : CUDA_SUCCESS;
}

CUresult cuMemHostGetDevicePointer(CUdeviceptr* address, void* memory, unsigned) {
  return give(address, std::bit_cast<CUdeviceptr>(memory));
}

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char byte, Size size, CUstream stream) {
  return enqueue(stream, [=] { std::memset(std::bit_cast<void*>(to), byte, size); });
}

CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, Size size, CUstream stream) {
  return enqueue(stream,
                 [=] { std::memcpy(std::bit_cast<void*>(to), std::bit_cast<void*>(from), size); });
}

// Kernels.

// The image is a shared library from nvrtc.cpp. Its file stays open, for symbols in stack traces.
CUresult cuModuleLoadData(CUmodule* module, const void* image) {
  Elf64_Ehdr header;
  std::memcpy(&header, image, sizeof(header));
  const auto size = static_cast<ssize_t>(header.e_shoff + header.e_shnum * sizeof(Elf64_Shdr));
  const int file = memfd_create("kernel", MFD_CLOEXEC);
  if (write(file, image, size) != size) return CUDA_ERROR_OUT_OF_MEMORY;
  const std::string path = "/proc/" + std::to_string(getpid()) + "/fd/" + std::to_string(file);
  if (void* library = dlopen(path.c_str(), RTLD_NOW))
    return give(module, new CUmod_st{library, {}});
  std::fprintf(stderr, "%s\n", dlerror());
  return CUDA_ERROR_INVALID_IMAGE;
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
  const auto* entry = static_cast<const vicino::driver::Entry*>(
      dlsym(module->library, (name + std::string("_entry")).c_str()));
  if (entry == nullptr) return CUDA_ERROR_NOT_FOUND;
  return give(function, &module->functions.emplace_back(CUfunc_st{name, entry}));
}

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute which, int value) {
  if (which != CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES) return CUDA_ERROR_NOT_SUPPORTED;
  if (value > gpu().shared_bytes) return CUDA_ERROR_INVALID_VALUE;
  return give(&function->most_dynamic_bytes, value);
}

namespace {

CUresult check_launch(const CUlaunchConfig* config, CUfunction function, void** arguments,
                      std::function<void()>* work) {
  if (config->blockDimY != 1 || config->blockDimZ != 1) return CUDA_ERROR_NOT_SUPPORTED;
  const Size blocks = Size{config->gridDimX} * config->gridDimY * config->gridDimZ;
  if (blocks == 0 || config->gridDimX >= 1U << 31 || config->gridDimY > 65535 ||
      config->gridDimZ > 65535 || config->blockDimX == 0 || config->blockDimX > 1024 ||
      config->sharedMemBytes > function->most_dynamic_bytes) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  const bool cooperative = is_cooperative(*config);
  if (cooperative && blocks > most_resident_blocks(*config)) {
    return CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE;
  }
  Launch launch{.name = function->name,
                .entry = function->entry,
                .blocks = {config->gridDimX, config->gridDimY, config->gridDimZ},
                .threads = config->blockDimX,
                .dynamic_bytes = config->sharedMemBytes,
                .shared_limit = static_cast<Size>(gpu().shared_bytes),
                .resident_blocks = cooperative ? blocks : gpu().multiprocessors,
                .arguments = {}};
  for (const Size* size = function->entry->argument_sizes; *size != 0; ++size) {
    auto& copy = launch.arguments.emplace_back(*size / sizeof(Launch::Chunk) + 1);
    std::memcpy(copy.data(), *arguments++, *size);
  }
  return give(work, [launch = std::move(launch)] { run(launch); });
}

// A node becomes cooperative only later. With a block for each multiprocessor at most, all its
// blocks are resident anyway.
CUresult set_kernel(CUgraphNode_st& node, const CUDA_KERNEL_NODE_PARAMS& params) {
  const CUlaunchConfig config{
      params.gridDimX,  params.gridDimY,       params.gridDimZ, params.blockDimX, params.blockDimY,
      params.blockDimZ, params.sharedMemBytes, nullptr,         nullptr,          0};
  return check_launch(&config, params.func, params.kernelParams, &node.work);
}

}  // namespace

CUresult cuLaunchKernelEx(const CUlaunchConfig* config, CUfunction function, void** arguments,
                          void**) {
  std::function<void()> work;
  const CUresult result = check_launch(config, function, arguments, &work);
  return result == CUDA_SUCCESS ? enqueue(config->hStream, std::move(work)) : result;
}

CUresult cuTensorMapEncodeTiled(CUtensorMap*, CUtensorMapDataType, cuuint32_t, void*,
                                const cuuint64_t*, const cuuint64_t*, const cuuint32_t*,
                                const cuuint32_t*, CUtensorMapInterleave, CUtensorMapSwizzle,
                                CUtensorMapL2promotion, CUtensorMapFloatOOBfill) {
  return CUDA_ERROR_NOT_SUPPORTED;
}

CUresult cuTensorMapEncodeIm2col(CUtensorMap*, CUtensorMapDataType, cuuint32_t, void*,
                                 const cuuint64_t*, const cuuint64_t*, const int*, const int*,
                                 cuuint32_t, cuuint32_t, const cuuint32_t*, CUtensorMapInterleave,
                                 CUtensorMapSwizzle, CUtensorMapL2promotion,
                                 CUtensorMapFloatOOBfill) {
  return CUDA_ERROR_NOT_SUPPORTED;
}

// Streams, graphs and events.

CUresult cuStreamCreate(CUstream* stream, unsigned) { return give(stream, new CUstream_st); }
CUresult cuStreamDestroy(CUstream stream) { return destroy(stream); }
CUresult cuStreamGetCtx(CUstream, CUcontext* context) { return give(context, &primary_context); }
CUresult cuStreamGetGreenCtx(CUstream, CUgreenCtx* context) { return give(context, nullptr); }

CUresult cuStreamGetPriority(CUstream, int* priority) { return give(priority, 0); }

CUresult cuStreamSynchronize(CUstream stream) {
  return is_capturing(stream) ? CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED : enqueue(stream, [] {});
}

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus* status) {
  return give(status, is_capturing(stream) ? CU_STREAM_CAPTURE_STATUS_ACTIVE
                                           : CU_STREAM_CAPTURE_STATUS_NONE);
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode* mode) {
  thread_local CUstreamCaptureMode own = CU_STREAM_CAPTURE_MODE_GLOBAL;
  return give(mode, std::exchange(own, *mode));
}

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode) {
  if (stream == nullptr) return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
  return give(&stream->capture, CUgraph_st{});
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph* graph) {
  if (!is_capturing(stream)) return CUDA_ERROR_INVALID_VALUE;
  return give(graph, new CUgraph_st(*std::exchange(stream->capture, std::nullopt)));
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec* executable, CUgraph graph, unsigned long long) {
  return give(executable, new CUgraphExec_st{*graph});
}

CUresult cuGraphCreate(CUgraph* graph, unsigned) { return give(graph, new CUgraph_st); }

CUresult cuGraphExecKernelNodeSetParams(CUgraphExec executable, CUgraphNode node,
                                        const CUDA_KERNEL_NODE_PARAMS* params) {
  return set_kernel(executable->nodes.at(std::bit_cast<Size>(node) - 1), *params);
}

CUresult cuGraphAddKernelNode(CUgraphNode* node, CUgraph graph, const CUgraphNode* after,
                              Size count, const CUDA_KERNEL_NODE_PARAMS* params) {
  CUgraphNode_st& added = graph->nodes.emplace_back();
  for (Size i = 0; i < count; ++i) added.after.push_back(std::bit_cast<Size>(after[i]) - 1);
  *node = std::bit_cast<CUgraphNode>(graph->nodes.size());
  return set_kernel(added, *params);
}

CUresult cuGraphKernelNodeSetAttribute(CUgraphNode, CUkernelNodeAttrID which,
                                       const CUkernelNodeAttrValue*) {
  return which == CU_LAUNCH_ATTRIBUTE_COOPERATIVE || which == CU_LAUNCH_ATTRIBUTE_PRIORITY
             ? CUDA_SUCCESS
             : CUDA_ERROR_NOT_SUPPORTED;
}

// The nodes run in a random order among those that their edges allow, so a missing edge shows.
CUresult cuGraphLaunch(CUgraphExec executable, CUstream stream) {
  return enqueue(stream, [nodes = executable->nodes] {
    static std::minstd_rand random(
        1);  // NOLINT(cert-msc32-c,cert-msc51-cpp): every run is the same
    std::vector<bool> is_done(nodes.size());
    std::vector<Size> waiting(nodes.size());
    std::iota(waiting.begin(), waiting.end(), 0);
    while (!waiting.empty()) {
      std::ranges::shuffle(waiting, random);
      const auto next = std::ranges::find_if(waiting, [&](Size node) {
        return std::ranges::all_of(nodes[node].after,
                                   [&](Size source) -> bool { return is_done[source]; });
      });
      nodes[*next].work();
      is_done[*next] = true;
      waiting.erase(next);
    }
  });
}

CUresult cuGraphDestroy(CUgraph graph) { return destroy(graph); }
CUresult cuGraphExecDestroy(CUgraphExec executable) { return destroy(executable); }

CUresult cuEventCreate(CUevent* event, unsigned) { return give(event, new CUevent_st); }
CUresult cuEventDestroy(CUevent event) { return destroy(event); }

CUresult cuEventRecord(CUevent event, CUstream stream) {
  return enqueue(stream, [=] { event->time = std::chrono::steady_clock::now(); });
}

// Vicino looks it up by its first name, which newer headers redefine.
#undef cuEventElapsedTime
extern "C" CUresult cuEventElapsedTime(float* milliseconds, CUevent start, CUevent end) {
  return give(milliseconds,
              std::chrono::duration<float, std::milli>(end->time - start->time).count());
}
