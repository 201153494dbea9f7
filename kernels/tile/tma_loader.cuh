// Loaders whose steps TMA copies, from Hopper on. One thread calls `start(step, to, done)`.
#pragma once

#include "ptx/tma.cuh"
#include "tile/loader.cuh"

namespace vicino::kernels {

// Loads a row-major matrix from row `first`, or if it is transposed, from that column.
template <Tile tile, Operand operand, Order order = Order::along_k>
struct BoxLoader : Loads<tile, operand, order> {
  static constexpr bool by_tma = true;

  const TensorMap& map;
  int first;

  VICINO_DEVICE void start(int step, u32 to, Barrier done) const {
    if constexpr (order == Order::along_k) {
      load_box(to, map, {step * tile.k, first, 0, 0}, done);
    } else {
      VICINO_UNROLL
      for (int column = 0; column < tile.rows(operand); column += panel_bytes / 2) {
        load_box(to + column * tile.row_bytes(), map, {first + column, step * tile.k, 0, 0}, done);
      }
    }
  }
};

// Loads the pixels under a patch of windows. k runs over the taps and, within a tap, over
// `tap_steps` steps of channels; `start_at` takes them in any order.
template <Tile tile, Operand operand, PatchKind kind, Axis y, Axis x>
class PatchLoader : public Loads<tile, operand, Order::along_k> {
 public:
  static constexpr bool by_tma = true;

  // A halo's patch starts at the output pixel `first`. The others' start at window `first.x`.
  VICINO_DEVICE PatchLoader(const TensorMap& map, const Extent& extent, Pixel first, int tap_steps)
      : map_(&map), corner_(first), tap_steps_(tap_steps), reciprocal_((1U << 31) / tap_steps + 1) {
    if constexpr (kind == PatchKind::flat) return;
    if (kind == PatchKind::im2col)
      first = Pixel::numbered(first.x, extent.out_height, extent.out_width);
    corner_ = {first.image, first.y * y.stride - extent.pad_top,
               first.x * x.stride - extent.pad_left};
  }

  VICINO_DEVICE void start(u32 step, u32 to, Barrier done) const {
    static_assert(kind != PatchKind::halo,
                  "a halo serves all taps, so its loop is the kernel's own");
    const u32 tap = __umulhi(2 * step, reciprocal_);  // exact while step * tap_steps_ < 2^31
    start_at((step - tap * tap_steps_) * tile.k, tap, to, done);
  }

  // A halo serves the whole phase that starts at `tap`.
  VICINO_DEVICE void start_at(int channel, int tap, u32 to, Barrier done) const {
    const int dx = tap % x.taps * x.dilation, dy = tap / x.taps * y.dilation;
    if constexpr (kind == PatchKind::im2col) {
      load_im2col(to, *map_, {channel, corner_.x, corner_.y, corner_.image}, dx, dy, done);
    } else {
      load_box(to, *map_, {channel, corner_.x + dx, corner_.y + dy, corner_.image}, done);
    }
  }

  // In a halo, a tap only moves the start of the operand, and its rows of eight are further apart.
  VICINO_DEVICE static InShared<tile> under_tap(u32 patch, int tap) {
    if constexpr (kind != PatchKind::halo) return {patch};
    constexpr u32 line = x.lattice_span(strip_width) * tile.row_bytes();
    constexpr u32 down = y.shift() * line, across = x.shift() * tile.row_bytes();
    constexpr u32 y_period = y.period(), x_period = x.period();
    return {patch + tap / x.taps / y_period * down + tap % x.taps / x_period * across, line};
  }

 private:
  const TensorMap* map_;
  Pixel corner_;  // the input under the first tap of the first window
  u32 tap_steps_, reciprocal_;
};

}  // namespace vicino::kernels
