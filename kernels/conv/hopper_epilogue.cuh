// A warp group's epilogue. Its sums have filters down and pixels across, so they are transposed
// into shared memory, and TMA stores them from there while the next tile is computed.
#pragma once

#include "conv/hopper_tiles.cuh"

namespace vicino::kernels {

template <HopperConv config>
class HopperEpilogue {
  using T = Stored<config.layer.type>;

 public:
  VICINO_DEVICE HopperEpilogue(const HopperParams& params, int group, int first_filter)
      : params_(params),
        group_(group),
        first_filter_(first_filter),
        patch_(dynamic_shared() + config.outputs_at() + group * config.output_room()) {
    VICINO_UNROLL
    for (int half = 0; half < 2; ++half) {
      const int filter = first_filter + HopperSums<config>::row(half);
      if (config.layer.bias && filter < config.layer.filters) {
        bias_[half] = widen(params.conv.bias.at<T>({}, filter));
      }
    }
  }

  // Call while the tile is being computed. The residual lands where the output will be.
  VICINO_DEVICE void prepare(const Pixel& origin) const {
    if (!config.layer.residual || !leads()) return;
    wait_for_stores();
    const Barrier arrived = HopperTiles<config>::epilogue_barrier(group_);
    arrived.arrive_expecting(config.output_bytes());
    load_box(patch_, params_.residual, box_at(origin), arrived);
  }

  VICINO_DEVICE void store(const Pixel& origin, const HopperSums<config>& sums) {
    if constexpr (config.layer.residual) {
      HopperTiles<config>::epilogue_barrier(group_).wait(parity_);
      parity_ ^= 1;
    } else {
      if (leads()) wait_for_stores();
      sync_warp_group(group_);
    }

    // Each store covers the warp's 16 filters of 16 pixels, as four 8x8 matrices.
    const u32 lane = lane_id();
    const u32 chunk = HopperSums<config>::first_row() / 8 + lane / 8 % 2;
    const u32 mine =
        patch_ + (lane / 16 * 8 + lane % 8) * config.row_bytes + (chunk ^ lane % 8) * 16;
    VICINO_UNROLL
    for (int pixel = 0; pixel < config.pixels(); pixel += 16) {
      u32 residual[4] = {};
      if constexpr (config.layer.residual)
        load_transposed(residual, mine + pixel * config.row_bytes);
      Pack<T, 2> pairs[4] = {};
      VICINO_UNROLL
      for (int m = 0; m < (pixel + 8 < config.pixels() ? 4 : 2); ++m) {
        const auto added = bit_cast<Pack<T, 2>>(residual[m]);
        const float* pair = &sums.fragments[0][pixel / 8 + m / 2][m % 2 * 2];
        pairs[m] = narrow_pair<T>(finish(pair[0], m % 2, added.at[0]),
                                  finish(pair[1], m % 2, added.at[1]));
      }
      store_transposed(mine + pixel * config.row_bytes, pairs);
    }

    publish_to_tma();
    sync_warp_group(group_);
    if (leads()) store_box(params_.out, box_at(origin), patch_);
  }

  // Shared memory must outlast the last store.
  VICINO_DEVICE void drain() const {
    if (leads()) wait_for_stores();
  }

 private:
  VICINO_DEVICE static bool leads() { return threadIdx.x % 128 == 0; }

  VICINO_DEVICE Coordinates box_at(const Pixel& origin) const {
    return {first_filter_, origin.x, origin.y, origin.image};
  }

  VICINO_DEVICE float finish(float sum, int half, T residual) const {
    return finish_sum<config.layer.finish()>(sum, bias_[half], widen(residual));
  }

  const HopperParams& params_;
  int group_;
  int first_filter_;
  u32 patch_;
  u32 parity_ = 0;
  float bias_[2] = {};
};

}  // namespace vicino::kernels
