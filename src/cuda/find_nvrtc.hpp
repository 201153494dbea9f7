// Finding and loading NVRTC.
#pragma once

#include <filesystem>
#include <vector>

namespace vicino::cuda {

// Folders that may hold NVIDIA's wheels, such as Python's site-packages.
void set_package_folders(std::vector<std::filesystem::path> folders);

struct LoadedLibrary {
  void* handle;
  std::filesystem::path file;
};

// Tries VICINO_NVRTC, a copy that is already loaded, NVIDIA's wheels, the toolkit and the system.
// A major version that the driver cannot run is taken only when there is no other.
LoadedLibrary load_nvrtc(int driver_version);

}  // namespace vicino::cuda
