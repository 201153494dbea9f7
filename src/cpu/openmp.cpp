#include "cpu/openmp.hpp"

#include <dlfcn.h>

#include "base/fail.hpp"
#include "base/packages.hpp"

namespace vicino::cpu {
namespace {

namespace fs = std::filesystem;

// One that is loaded, else the one that torch would load, else the system's.
void* open_runtime() {
  if (dlsym(RTLD_DEFAULT, "GOMP_parallel") != nullptr) return RTLD_DEFAULT;
  if (void* handle = dlopen("libgomp.so.1", RTLD_NOW | RTLD_NOLOAD)) return handle;
  for (const fs::path& packages : package_folders()) {
    for (const char* folder : {"torch/lib", "torch.libs"}) {
      std::error_code missing;
      for (const fs::path& file : fs::directory_iterator(packages / folder, missing)) {
        if (!file.filename().string().starts_with("libgomp")) continue;
        if (void* handle = dlopen(file.c_str(), RTLD_NOW)) return handle;
      }
    }
  }
  if (void* handle = dlopen("libgomp.so.1", RTLD_NOW)) return handle;
  fail_runtime("OpenMP, which runs the CPU's threads, was not found (", dlerror(),
               "). Install libgomp1 with apt, or libgomp with dnf or conda.");
}

}  // namespace

const OpenMp& openmp() {
  static const OpenMp api = [] {
    void* runtime = open_runtime();
    const auto find = [&]<class Function>(Function*& function, const char* name) {
      function = reinterpret_cast<Function*>(dlsym(runtime, name));
      if (function == nullptr) fail_runtime("the OpenMP runtime lacks ", name);
    };
    OpenMp found{};
    find(found.parallel, "GOMP_parallel");
    find(found.thread_number, "omp_get_thread_num");
    find(found.max_threads, "omp_get_max_threads");
    return found;
  }();
  return api;
}

}  // namespace vicino::cpu
