// A warp group's epilogue. Filters are M and pixels are N, so stmatrix transposes the accumulators
// into shared memory. TMA stores a dense output from there while the next tile is computed. For
// other outputs, each lane copies the chunks whose addresses it gave to stmatrix.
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
        patch_(dynamic_shared() + config.outputs_at() + group * config.output_room()),
        terms_(load_terms<config>(params.conv, first_filter)) {}

  // Call while the tile is being computed. The residual lands where the output will be.
  VICINO_DEVICE void prepare(const Pixel& origin) const {
    if constexpr (config.layer.finish.residual && config.stores_by_tma()) {
      if (!leads()) return;
      wait_for_stores();
      const Barrier arrived = HopperTiles<config>::epilogue_barrier(group_);
      arrived.arrive_expecting(config.output_bytes());
      load_box(patch_, params_.residual, box_at(origin), arrived);
    } else if constexpr (config.layer.finish.residual) {
      for_each_chunk(params_.conv.residual, origin,
                     [](u32 staged, uint4* chunk) { copy_chunk(staged, chunk); });
      ChunkCopy::commit();
    }
  }

  VICINO_DEVICE void store(const Pixel& origin, const HopperSums<config>& sums) {
    if constexpr (!config.stores_by_tma()) {
      ChunkCopy::wait<0>();
      __syncwarp();
    } else if constexpr (config.layer.finish.residual) {
      HopperTiles<config>::epilogue_barrier(group_).wait(parity_);
      parity_ ^= 1;
    } else {
      if (leads()) wait_for_stores();
      sync_warp_group(group_);
    }

    // Each store covers the warp's 16 filters of 16 pixels, as four 8x8 matrices.
    const u32 mine = first_chunk();
    VICINO_UNROLL
    for (int pixel = 0; pixel < config.pixels(); pixel += 16) {
      u32 residual[4] = {};
      if constexpr (config.layer.finish.residual)
        load_transposed(residual, mine + pixel * config.row_bytes);
      Pack<T, 2> pairs[4] = {};
      VICINO_UNROLL
      for (int m = 0; m < (pixel + 8 < config.pixels() ? 4 : 2); ++m) {
        const auto added = bit_cast<Pack<T, 2>>(residual[m]);
        const float* pair = &sums.fragments[0][pixel / 8 + m / 2][m % 2 * 2];
        pairs[m] = narrow_pair<T>(terms_.finished(m % 2, pair[0], added.at[0]),
                                  terms_.finished(m % 2, pair[1], added.at[1]));
      }
      store_transposed(mine + pixel * config.row_bytes, pairs);
    }

    if constexpr (config.stores_by_tma()) {
      publish_to_tma();
      sync_warp_group(group_);
      if (leads()) store_box(params_.out, box_at(origin), patch_);
    } else {
      __syncwarp();
      for_each_chunk(params_.conv.out, origin, [](u32 staged, uint4* chunk) {
        store_chunk(chunk, shared_at<uint4>(staged));
      });
    }
  }

  // Shared memory must outlast the last store.
  VICINO_DEVICE void drain() const {
    if (config.stores_by_tma() && leads()) wait_for_stores();
  }

 private:
  VICINO_DEVICE static bool leads() { return threadIdx.x % 128 == 0; }

  VICINO_DEVICE static u32 lane_filter() {
    return HopperSums<config>::first_row() + lane_id() / 8 % 2 * 8;
  }
  VICINO_DEVICE u32 first_chunk() const {
    const u32 lane = lane_id();
    return patch_ + swizzled(lane / 16 * 8 + lane % 8, lane_filter() / 8, 8);
  }

  // Calls `visit(address in shared memory, address in the image)` for this lane's chunks.
  template <class Visit>
  VICINO_DEVICE void for_each_chunk(const Image& image, const Pixel& origin, Visit visit) const {
    const int filter = first_filter_ + lane_filter();
#pragma unroll 2
    for (int pixel = 0; pixel < config.pixels(); pixel += 16) {
      const Pixel window = constant<config>().window(params_.conv.extent, origin,
                                                     pixel / 8 + lane_id() / 16, lane_id() % 8);
      if (window.image < 0 || filter >= config.layer.filters) continue;
      T* result = &constant<config>().layer.template result<T>(image, window, filter);
      visit(first_chunk() + pixel * config.row_bytes, reinterpret_cast<uint4*>(result));
    }
  }

  VICINO_DEVICE Coordinates box_at(const Pixel& origin) const {
    return {first_filter_, origin.x, origin.y, origin.image};
  }

  const HopperParams& params_;
  int group_;
  int first_filter_;
  u32 patch_;
  u32 parity_ = 0;
  HopperTerms<config> terms_;
};

}  // namespace vicino::kernels
