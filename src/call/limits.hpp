// What a GPU can do. Planners read this, and never an architecture's number.
#pragma once

#include <ostream>
#include <string>

#include "tile/tile.hpp"
#include "vicino/kernel.hpp"

namespace vicino::cuda {
class Gpu;
}

namespace vicino {

// "tile 128x64x32 with 3 stages and 128 threads"
std::ostream& operator<<(std::ostream& out, const TileConfig& tile);

class Tunings;

struct Limits {
  int arch;  // 90 for sm_90
  int multiprocessors;
  int shared_bytes;  // a block
  int fma_rate;      // multiply-adds in one cycle of a multiprocessor
  int mma_rate;      // the same for float16 on tensor cores, through mma
  // Only a real GPU has tuning records. Without them, planners use their cost models.
  const Tunings* tunings = nullptr;
  const Limits* recording_on = nullptr;  // for a bundle: those of the GPU that the program runs on

  bool has_async_copies() const { return arch >= 80; }
  bool has_mma(kernels::Type type) const {
    return type != kernels::Type::float32 && (type != kernels::Type::bfloat16 || arch >= 80);
  }
  bool has_tf32() const { return arch >= 80; }
  // For products that must keep the type's accuracy. Three TF32 products cost six of float16, and
  // splitting the operands some more, so they pay only where tensor cores are far ahead of FMA.
  kernels::Multiplier exact_multiplier(kernels::Type type) const {
    using enum kernels::Multiplier;
    if (has_mma(type)) return mma;
    return type == kernels::Type::float32 && has_tf32() && mma_rate >= 10 * fma_rate ? tf32x3 : fma;
  }
  bool has_wgmma() const { return arch == 90; }
  // For a kernel that has a form on wgmma.
  kernels::Multiplier on_wgmma_if_any(kernels::Multiplier multiplier) const {
    using enum kernels::Multiplier;
    if (!has_wgmma() || multiplier == fma) return multiplier;
    return multiplier == tf32x3 ? tf32x3_by_groups : wgmma;
  }

  // Each is empty, or the rest of a sentence that starts with a tile and says what it lacks.
  std::string lacks_shared(int bytes, const std::string& advice) const;
  std::string lacks_room(const kernels::Tile& tile) const;  // shared memory or registers
};

// Of a typical GPU of an architecture that Vicino or NVRTC knows.
Limits limits_of(int arch);

// Of the architecture in VICINO_ARCH, if that is set.
Limits limits_without_gpu(int otherwise);

// As the GPU reports them, or under VICINO_ARCH as far as that architecture has them too.
Limits limits_of(const cuda::Gpu& gpu);

}  // namespace vicino
