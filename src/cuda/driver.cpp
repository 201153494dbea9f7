#include "cuda/driver.hpp"

namespace vicino::cuda {
namespace {

const Driver& loaded_driver() {
  static const Driver loaded = [] {
    void* library = dlopen("libcuda.so.1", RTLD_NOW);
    if (library == nullptr) fail_runtime("no NVIDIA driver was found (", dlerror(), ")");
    return Driver{library};
  }();
  return loaded;
}

}  // namespace

const Driver& driver() {
  static const Driver* const started = [] {
    check(loaded_driver().cuInit(0), "starting CUDA");
    return &loaded_driver();
  }();
  return *started;
}

bool has_driver() {
  static const bool found = dlopen("libcuda.so.1", RTLD_NOW) != nullptr;
  return found;
}

int driver_version() {
  int version = 0;
  try {
    loaded_driver().cuDriverGetVersion(&version);
  } catch (const Error&) {
    return 0;
  }
  return version;
}

void check(CUresult result, const char* action) {
  if (result == CUDA_SUCCESS) return;
  const char* name = nullptr;
  const char* text = nullptr;
  if (loaded_driver().cuGetErrorName(result, &name) != CUDA_SUCCESS ||
      loaded_driver().cuGetErrorString(result, &text) != CUDA_SUCCESS) {
    fail_runtime(action, " failed with CUDA error ", static_cast<int>(result));
  }
  const char* hint = result == CUDA_ERROR_NOT_INITIALIZED
                         ? ". A process forked after CUDA started cannot use it; spawn it instead."
                         : "";
  fail_runtime(action, " failed: ", text, " (", name, ")", hint);
}

}  // namespace vicino::cuda
