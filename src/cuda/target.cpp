#include "cuda/target.hpp"

#include <algorithm>

#include "cuda/library.hpp"

namespace vicino::cuda {

std::string Target::name() const {
  return ptx ? concat("compute_", arch) : concat("sm_", arch, arch == 90 ? "a" : "");
}

int choose_code_path(int card_arch, const std::string& setting) {
  if (setting.empty() || setting == concat("sm_", card_arch) ||
      setting == Target{card_arch, false}.name()) {
    return card_arch;
  }
  for (const int arch : {75, 80, 86, 89}) {
    if (setting != concat("sm_", arch)) continue;
    if (arch > card_arch) {
      fail_value("VICINO_ARCH is ", setting, ", which is newer than this sm_", card_arch, " card");
    }
    return arch;
  }
  fail_value("VICINO_ARCH is '", setting, "'; use sm_75, sm_80, sm_86 or sm_89, or leave it unset");
}

Target choose_target(int card_arch, int code_path, int driver_version, int nvrtc_version,
                     std::span<const int> nvrtc_archs) {
  const auto above = std::upper_bound(nvrtc_archs.begin(), nvrtc_archs.end(), code_path);
  if (card_arch < 75 || above == nvrtc_archs.begin()) {
    fail_runtime("this card is sm_", card_arch, "; Vicino needs sm_75 (Turing) or later");
  }
  const int arch = *(above - 1);

  // Machine code runs on later cards of its generation, under any driver of its major version.
  // PTX runs on all later cards, but only under a driver that is at least as new as the compiler.
  if (arch / 10 == card_arch / 10 && nvrtc_version / 1000 <= driver_version / 1000) {
    return {arch, false};
  }
  if (nvrtc_version <= driver_version) return {arch, true};
  fail_runtime("NVRTC ", version_text(nvrtc_version), " cannot build sm_", arch,
               " code that this sm_", card_arch, " card can run under its CUDA ",
               version_text(driver_version), " driver. Update the driver, or install NVRTC ",
               version_text(driver_version), ".");
}

}  // namespace vicino::cuda
