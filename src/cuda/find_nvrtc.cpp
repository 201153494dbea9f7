#include "cuda/find_nvrtc.hpp"

#include <dlfcn.h>
#include <link.h>

#include "base/environment.hpp"
#include "base/fail.hpp"
#include "base/packages.hpp"

namespace vicino::cuda {
namespace {

namespace fs = std::filesystem;

void* open_one_of(const std::vector<int>& majors) {
  const auto file_name = [](int major) { return concat("libnvrtc.so.", major); };
  for (const int major : majors) {
    if (void* handle = dlopen(file_name(major).c_str(), RTLD_NOW | RTLD_NOLOAD)) return handle;
  }

  std::vector<fs::path> folders;
  for (const fs::path& packages : package_folders()) {
    folders.push_back(packages / "nvidia/cu13/lib");
    folders.push_back(packages / "nvidia/cuda_nvrtc/lib");
  }
  for (const fs::path toolkit : {environment("CUDA_HOME"), environment("CUDA_PATH")}) {
    if (!toolkit.empty()) folders.push_back(toolkit / "lib64");
  }
  folders.emplace_back("/usr/local/cuda/lib64");
  folders.emplace_back();  // the system's own search

  for (const fs::path& folder : folders) {
    for (const int major : majors) {
      if (void* handle = dlopen((folder / file_name(major)).c_str(), RTLD_NOW)) return handle;
    }
  }
  return nullptr;
}

void* open_nvrtc(int driver_version) {
  if (const std::string setting = environment("VICINO_NVRTC"); !setting.empty()) {
    void* handle = dlopen(setting.c_str(), RTLD_NOW);
    if (handle == nullptr) fail_runtime("VICINO_NVRTC must name libnvrtc's file: ", dlerror());
    return handle;
  }
  const bool driver_is_12 = driver_version / 1000 == 12;
  void* handle = driver_is_12 ? open_one_of({12}) : nullptr;
  if (handle == nullptr) handle = open_one_of({13, 12});
  if (handle == nullptr) {
    fail_runtime("NVRTC, which compiles the GPU kernels, was not found. Run `pip install ",
                 driver_is_12 ? "nvidia-cuda-nvrtc-cu12" : "nvidia-cuda-nvrtc",
                 "`, or set VICINO_NVRTC to libnvrtc's file.");
  }
  return handle;
}

}  // namespace

LoadedLibrary load_nvrtc(int driver_version) {
  void* handle = open_nvrtc(driver_version);
  link_map* map = nullptr;
  dlinfo(handle, RTLD_DI_LINKMAP, static_cast<void*>(&map));
  return {handle, fs::weakly_canonical(map->l_name)};
}

}  // namespace vicino::cuda
