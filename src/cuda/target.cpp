#include "cuda/target.hpp"

#include <algorithm>

#include "cuda/library.hpp"

namespace vicino::cuda {

std::string Target::name() const {
  return ptx ? concat("compute_", arch) : concat("sm_", arch, arch == 90 ? "a" : "");
}

// A desktop GPU also runs the machine code of earlier desktop GPUs of its generation. No Tegra
// runs another's, and none other runs a Tegra's, so only first models and sm_86 pass theirs on.
bool Chip::runs_machine_code_of(int other) const {
  if (other > code_path) return false;
  return other == arch || (!tegra && other / 10 == arch / 10 && (other % 10 == 0 || other == 86));
}

int choose_code_path(int gpu_arch, const std::string& setting) {
  if (setting.empty() || setting == concat("sm_", gpu_arch) ||
      setting == Target{gpu_arch, false}.name()) {
    return gpu_arch;
  }
  for (const int arch : {75, 80, 86, 89}) {
    if (setting != concat("sm_", arch)) continue;
    if (arch > gpu_arch) {
      fail_value("VICINO_ARCH is ", setting, ", which is newer than this sm_", gpu_arch, " GPU");
    }
    return arch;
  }
  fail_value("VICINO_ARCH is '", setting, "'; use sm_75, sm_80, sm_86 or sm_89, or leave it unset");
}

void check_supported(const Chip& chip) {
  if (chip.arch < 75) {
    fail_runtime("this GPU is sm_", chip.arch, "; Vicino needs sm_75 (Turing) or later");
  }
}

Target choose_target(const Chip& chip, int driver_version, int nvrtc_version,
                     std::span<const int> nvrtc_archs) {
  check_supported(chip);
  int machine = 0;
  int portable = 0;
  for (const int arch : nvrtc_archs) {
    if (chip.runs_machine_code_of(arch)) machine = arch;
    if (arch <= chip.code_path) portable = arch;
  }
  // Machine code runs under any driver of its major version. PTX runs on all later GPUs, but only
  // under a driver that is at least as new as the compiler.
  if (machine != 0 && nvrtc_version / 1000 <= driver_version / 1000) return {machine, false};
  if (portable != 0 && nvrtc_version <= driver_version) return {portable, true};
  fail_runtime("NVRTC ", version_text(nvrtc_version), " cannot build sm_", chip.code_path,
               " code that this sm_", chip.arch, " GPU can run under its CUDA ",
               version_text(driver_version), " driver. Update the driver, or install NVRTC ",
               version_text(std::max(driver_version, 12010)), ".");
}

}  // namespace vicino::cuda
