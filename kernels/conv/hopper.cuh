// Convolution on Hopper: persistent blocks, in which two warps load by TMA and two warp groups
// multiply by wgmma. The groups never wait for each other, so one's epilogue overlaps the other's
// products.
#pragma once

#include "conv/hopper_epilogue.cuh"
#include "conv/split_epilogue.cuh"
#include "ptx/launch.cuh"
#include "tile/multiply.cuh"

namespace vicino::kernels {

// One tile's sums. A step's slots are released once the next step has been issued.
template <HopperConv config, class Meanwhile>
VICINO_DEVICE void multiply_tile(HopperTiles<config>& tiles, int group, HopperSums<config>& sums,
                                 Meanwhile meanwhile) {
  constexpr Layer layer = config.layer;
  constexpr int row = config.row_bytes;
  constexpr int slices = ceil_div(clamp(layer.channels, 1, config.step_channels), 16);
  const u32 my_weights = config.patches() == 1 ? group * 64 * row : 0;
  const u32 my_patch = config.patches() == 1 ? 0 : group * config.patch_room();
  const auto release = [&](bool patch_too) {
    if constexpr (!config.keeps_weights()) tiles.weights.release();
    if (patch_too) tiles.patches.release();
  };

  if constexpr (config.keeps_weights()) tiles.weights.rewind();
  constexpr int unrolled = layer.taps() <= 9 ? layer.taps() : 1;
#pragma unroll 1
  for (int block = 0; block < config.channel_blocks(); ++block) {
    u32 patch = 0;
#pragma unroll unrolled
    for (int tap = 0; tap < layer.taps(); ++tap) {
      const bool new_patch = !config.has_halo() || tap == 0;
      const bool first = block == 0 && tap == 0;
      if (new_patch) patch = tiles.patches.take() + my_patch;
      const InShared<config.tile()> weights{tiles.weights.take() + my_weights};
      multiply_by_wgmma<slices>(sums, weights, HopperTiles<config>::Patch::under_tap(patch, tap),
                                !first);
      wait_for_multiplies<1>(sums);
      if (!first) release(new_patch);
    }
    if (block == 0) meanwhile();
  }
  wait_for_multiplies<0>(sums);
  release(true);
}

template <HopperConv config>
VICINO_DEVICE void hopper_conv(const HopperParams& params) {
  constexpr int consumer_warps = 8;
  HopperTiles<config> tiles{params};
  const int warp = warp_id();
  if (warp == consumer_warps) {
    tiles.weights.init(consumer_warps);
    tiles.patches.init(consumer_warps);
    if (lane_id() < 2) tiles.epilogue_barrier(lane_id()).init(1);
    publish_to_tma();
  } else if (threadIdx.x == 0) {
    prefetch_map(params.x);
    prefetch_map(params.weight);
    if (config.splits == 1) prefetch_map(params.out);
  }
  __syncthreads();
  if constexpr (config.splits > 1) join_cluster();
  follow_previous_kernel();

  if (warp >= consumer_warps) {
    if (!elect_lane()) return;
    return warp == consumer_warps ? tiles.load_weights() : tiles.load_patches();
  }

  const int group = warp / 4;
  const bool shares_patch = config.patches() == 1;
  const int first_filter = tiles.first_filter() + (shares_patch ? 64 * group : 0);
  const int patch = shares_patch ? 0 : group;
  HopperSums<config> sums;
  if constexpr (config.splits > 1) {
    const SplitEpilogue<config> epilogue(params.conv, tiles.origin(tiles.first(), patch),
                                         first_filter);
    multiply_tile<config>(tiles, group, sums, [] {});
    epilogue.store(sums);
  } else {
    HopperEpilogue<config> epilogue(params, group, first_filter);
    tiles.for_each([&](int tile) {
      const Pixel origin = tiles.origin(tile, patch);
      multiply_tile<config>(tiles, group, sums, [&] { epilogue.prepare(origin); });
      epilogue.store(origin, sums);
    });
    epilogue.drain();
  }
}

}  // namespace vicino::kernels
