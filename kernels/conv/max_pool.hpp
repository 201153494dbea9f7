// The maximum over windows of a channels-last image, for whole networks. Both back ends run this.
#pragma once

#include "ptx/convert.hpp"
#include "tile/tile.hpp"
#include "tile/window.hpp"

namespace vicino::kernels {

inline constexpr int max_pool_threads = 256;

struct MaxPool {
  Type type;
  Axis y, x;
  VICINO_FIELDS(MaxPool, type, y, x)
};

struct MaxPoolParams {
  Extent extent;
  u32 chunks;  // in a pixel
  u32 pitch;   // the input's, in chunks
  const void* x;
  void* out;

  VICINO_INLINE u32 all_chunks() const { return extent.out_pixels() * chunks; }

  // Taps in the padding move onto the edge, which is in the window too, so no load is conditional.
  template <class T>
  VICINO_INLINE void pool(const MaxPool& window, u32 number) const {
    constexpr int count = chunk_bytes / sizeof(T);
    using Chunk = Pack<T, count>;
    const Pixel at = Pixel::numbered(number / chunks, extent.out_height, extent.out_width);
    float best[count] = {};
    for (int tap = 0; tap < window.y.taps * window.x.taps; ++tap) {
      const int row = clamp(at.y * window.y.stride - extent.pad_top + tap / window.x.taps, 0,
                            extent.height - 1);
      const int column = clamp(at.x * window.x.stride - extent.pad_left + tap % window.x.taps, 0,
                               extent.width - 1);
      const u32 pixel = (at.image * extent.height + row) * extent.width + column;
      const Chunk values = static_cast<const Chunk*>(x)[u64{pixel} * pitch + number % chunks];
      for (int i = 0; i < count; ++i) {
        const float value = widen(values.at[i]);
        best[i] = tap == 0 || value > best[i] || value != value ? value : best[i];
      }
    }
    Pack<Pack<T, 2>, count / 2> pairs;
    for (int i = 0; i < count; i += 2) pairs.at[i / 2] = narrow_pair<T>(best[i], best[i + 1]);
    static_cast<decltype(pairs)*>(out)[number] = pairs;
  }
};

}  // namespace vicino::kernels
