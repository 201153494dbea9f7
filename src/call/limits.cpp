#include "call/limits.hpp"

#include <algorithm>
#include <array>

#include "base/environment.hpp"
#include "call/tunings.hpp"
#include "cuda/compiler.hpp"
#include "cuda/gpu.hpp"

namespace vicino {
namespace {

constexpr int kibibyte = 1024;

constexpr std::array<Limits, 11> known{{{75, 72, 64 * kibibyte, 56, 500},
                                        {80, 108, 163 * kibibyte, 56, 1000},
                                        {86, 82, 99 * kibibyte, 100, 500},
                                        {87, 16, 163 * kibibyte, 100, 500},
                                        {89, 128, 99 * kibibyte, 100, 500},
                                        {90, 132, 227 * kibibyte, 100, 1300},
                                        {100, 148, 227 * kibibyte, 100, 1300},
                                        {103, 148, 227 * kibibyte, 100, 1300},
                                        {110, 20, 227 * kibibyte, 100, 500},
                                        {120, 170, 99 * kibibyte, 100, 500},
                                        {121, 48, 99 * kibibyte, 100, 500}}};

// Any other architecture is taken for the most modest since Ampere.
Limits typical(int arch) {
  const auto* found = std::ranges::find(known, arch, &Limits::arch);
  return found != known.end() ? *found : Limits{arch, 82, 99 * kibibyte, 100, 500};
}

}  // namespace

std::ostream& operator<<(std::ostream& out, const TileConfig& tile) {
  return out << "tile " << tile.block_m << 'x' << tile.block_n << 'x' << tile.block_k << " with "
             << tile.stages << (tile.stages == 1 ? " stage and " : " stages and ") << tile.threads
             << " threads";
}

std::string Limits::lacks_shared(int bytes, const std::string& advice) const {
  if (bytes <= shared_bytes) return "";
  return concat("needs ", bytes, " bytes of shared memory; sm_", arch, " allows ", shared_bytes,
                ". Use ", advice, '.');
}

std::string Limits::lacks_room(const kernels::Tile& tile) const {
  if (const int fits = shared_bytes / tile.stage_bytes(); fits < tile.stages) {
    const std::string fewer =
        fits == 0 ? "" : concat(fits, fits == 1 ? " stage or " : " stages or ");
    return lacks_shared(tile.shared_bytes(), fewer + "a smaller tile");
  }
  const int registers = std::min(255, 65536 / tile.threads);
  if (tile.sums_per_thread() < registers) return "";
  return concat("needs ", tile.sums_per_thread(), " registers a thread for its sums alone; sm_",
                arch, " allows ", registers, " in all. Use a smaller tile.");
}

Limits limits_of(int arch) {
  if (arch < 75) fail_value("arch is sm_", arch, "; Vicino needs sm_75 (Turing) or later");
  if (std::ranges::count(known, arch, &Limits::arch) == 0) cuda::check_nvrtc_knows(arch);
  return typical(arch);
}

Limits limits_without_gpu(int otherwise) {
  const std::string setting = environment("VICINO_ARCH");
  return limits_of(setting.empty() ? otherwise : cuda::choose_code_path(90, setting));
}

Limits limits_of(const cuda::Gpu& gpu) {
  cuda::check_supported(gpu);
  Limits limits = typical(gpu.code_path);
  limits.multiprocessors = gpu.multiprocessors;
  limits.tunings = &Tunings::of(gpu);
  if (gpu.code_path == gpu.arch || gpu.shared_bytes < limits.shared_bytes) {
    limits.shared_bytes = gpu.shared_bytes;
  }
  return limits;
}

}  // namespace vicino
