// What to compile for, given a GPU, a driver and a compiler. Needs none of them.
#pragma once

#include <span>
#include <string>

namespace vicino::cuda {

struct Target {
  int arch;
  bool ptx;  // for the driver to finish, rather than machine code

  // "sm_90a", "compute_75"
  std::string name() const;
};

// What decides which code a GPU runs.
struct Chip {
  int arch;       // 90 for sm_90
  int code_path;  // the architecture whose code runs: `arch`, or VICINO_ARCH
  bool tegra = false;

  bool runs_machine_code_of(int other) const;
};

// The architecture whose code runs on a GPU, given the value of VICINO_ARCH.
int choose_code_path(int gpu_arch, const std::string& setting);

// Throws for a GPU before Turing.
void check_supported(const Chip& chip);

// Versions are as in 13000 for CUDA 13.0. `nvrtc_archs` is ascending.
Target choose_target(const Chip& chip, int driver_version, int nvrtc_version,
                     std::span<const int> nvrtc_archs);

}  // namespace vicino::cuda
