// What to compile for, given a card, a driver and a compiler. Needs none of them.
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

// The architecture whose code runs on a card, given the value of VICINO_ARCH.
int choose_code_path(int card_arch, const std::string& setting);

// Versions are as in 13000 for CUDA 13.0. `nvrtc_archs` is ascending.
Target choose_target(int card_arch, int code_path, int driver_version, int nvrtc_version,
                     std::span<const int> nvrtc_archs);

}  // namespace vicino::cuda
