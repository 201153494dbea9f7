// Convolution on Hopper: persistent blocks, in which two warps load by TMA and two warp groups
// multiply by wgmma. The groups never wait for each other, so one's epilogue overlaps the other's
// products.
#pragma once

#include "conv/hopper_epilogue.cuh"
#include "conv/split_epilogue.cuh"
#include "ptx/launch.cuh"

namespace vicino::kernels {

// One tile's sums. A step's slots are released once the next step has been issued.
template <HopperConv config, class Meanwhile>
VICINO_DEVICE void multiply_tile(HopperTiles<config>& tiles, int group,
                                 float (&sums)[max_wgmma_sums], Meanwhile meanwhile) {
  constexpr Layer layer = config.layer;
  constexpr int row = config.row_bytes;
  constexpr int slices = ceil_div(clamp(layer.channels, 1, config.step_channels), 16);
  // In a halo, a tap only moves the start of the operand, and its rows of eight are further apart.
  constexpr int line = config.has_halo() ? config.halo_width() * row : 0;
  constexpr int group_stride = config.has_halo() ? layer.y.stride * line : 8 * row;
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
      const u32 shift = tap / layer.x.taps * layer.y.dilation * line +
                        (config.has_halo() ? tap % layer.x.taps * layer.x.dilation * row : 0);
      const u64 a = matrix_descriptor(tiles.weights.take() + my_weights, 8 * row);
      const u64 b = matrix_descriptor(patch + shift, group_stride);
      wgmma_begin();
      VICINO_UNROLL
      for (int slice = 0; slice < slices; ++slice) {
        wgmma<Stored<layer.type>, config.pixels()>(sums, a + 2 * slice, b + 2 * slice,
                                                   !first || slice > 0);
      }
      wgmma_commit();
      wgmma_wait<1>();
      if (!first) release(new_patch);
    }
    if (block == 0) meanwhile();
  }
  wgmma_wait<0>();
  pin_sums<config.pixels()>(sums);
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
  float sums[max_wgmma_sums] = {};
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
