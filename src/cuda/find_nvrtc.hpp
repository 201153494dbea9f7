// Finding and loading NVRTC.
#pragma once

#include <filesystem>

namespace vicino::cuda {

struct LoadedLibrary {
  void* handle;
  std::filesystem::path file;
};

// Tries VICINO_NVRTC, a copy that is already loaded, NVIDIA's wheels, the toolkit and the system.
// A major version that the driver cannot run is taken only when there is no other.
LoadedLibrary load_nvrtc(int driver_version);

}  // namespace vicino::cuda
