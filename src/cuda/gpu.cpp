#include "cuda/gpu.hpp"

#include <array>
#include <memory>
#include <vector>

#include "base/environment.hpp"
#include "base/tensor.hpp"

namespace vicino::cuda {
namespace {

const std::vector<std::unique_ptr<Gpu>>& all_gpus() {
  static const auto gpus = [] {
    int count = 0;
    check(driver().cuDeviceGetCount(&count), "counting the GPUs");
    std::vector<std::unique_ptr<Gpu>> found(count);
    for (int ordinal = 0; ordinal < count; ++ordinal) {
      found[ordinal] = std::make_unique<Gpu>(ordinal);
    }
    return found;
  }();
  return gpus;
}

// Null for a stream of any other context.
CUgreenCtx green_context_of(void* stream) {
  CUgreenCtx context = nullptr;
  const auto find = driver().green_context_of;
  return find != nullptr && find(static_cast<CUstream>(stream), &context) == CUDA_SUCCESS ? context
                                                                                          : nullptr;
}

}  // namespace

Gpu::Gpu(int ordinal) : Chip{}, ordinal(ordinal) {
  const Driver& api = driver();
  const char* action = "reading a GPU's properties";
  check(api.cuDeviceGet(&handle_, ordinal), action);
  const auto attribute = [&](CUdevice_attribute which) {
    int value = 0;
    check(api.cuDeviceGetAttribute(&value, which, handle_), action);
    return value;
  };
  std::array<char, 256> text{};
  check(api.cuDeviceGetName(text.data(), text.size(), handle_), action);
  check(api.cuDeviceTotalMem(&memory, handle_), action);
  name = text.data();
  arch = attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) * 10 +
         attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
  code_path = choose_code_path(arch, environment("VICINO_ARCH"));
  // Spark shares the CPU's memory as a Tegra does, but runs the desktop's code.
  tegra = attribute(CU_DEVICE_ATTRIBUTE_INTEGRATED) != 0 && arch != 121;
  multiprocessors = attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
  shared_bytes = attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN);
  overlaps_launches = code_path >= 90 && driver_version() >= 12030;
}

CUcontext Gpu::context() const {
  CUcontext context = context_.load();
  if (context == nullptr) {
    // Threads that race here all get the same context.
    check(driver().cuDevicePrimaryCtxRetain(&context, handle_), "opening the GPU");
    context_.store(context);
  }
  return context;
}

int Gpu::multiprocessors_of(void* stream) const {
  CUgreenCtx context = green_context_of(stream);
  if (context == nullptr) return multiprocessors;
  CUdevResource resource{};
  check(driver().green_resource(context, &resource, CU_DEV_RESOURCE_TYPE_SM),
        "reading a green context's size");
  return static_cast<int>(resource.sm.smCount);
}

bool Gpu::has_current_green_context() const {
  CUdevice current = 0;
  return green_context_of(nullptr) != nullptr &&
         driver().cuCtxGetDevice(&current) == CUDA_SUCCESS && current == handle_;
}

int gpu_count() { return static_cast<int>(all_gpus().size()); }

const Gpu& gpu(Device device) {
  if (!device.is_cuda() || device.ordinal >= gpu_count()) {
    fail_value("there is no CUDA GPU ", device, "; this machine has ", gpu_count());
  }
  return *all_gpus()[device.ordinal];
}

ContextScope::ContextScope(const Gpu& gpu, Green green) {
  CUcontext current = nullptr;
  check(driver().cuCtxGetCurrent(&current), "reading the CUDA context");
  if (current == gpu.context()) return;
  if (green == Green::kept && current != nullptr && gpu.has_current_green_context()) return;
  check(driver().cuCtxPushCurrent(gpu.context()), "entering the GPU's context");
  pushed_ = true;
}

ContextScope::~ContextScope() {
  if (pushed_) driver().cuCtxPopCurrent(nullptr);
}

}  // namespace vicino::cuda
