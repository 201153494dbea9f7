// Warp-specialized convolution on Hopper. In each persistent block, two producer warps load by TMA,
// and two consumer warp groups multiply by wgmma. The groups never wait for each other, so one's
// epilogue overlaps the other's main loop.
#pragma once

#include "conv/element_epilogue.cuh"
#include "conv/gathered_patches.cuh"
#include "conv/hopper_epilogue.cuh"
#include "conv/split_epilogue.cuh"
#include "ptx/launch.cuh"
#include "tile/multiply.cuh"

namespace vicino::kernels {

template <HopperConv config>
VICINO_DEVICE void release_step(HopperTiles<config>& tiles, bool patch_too) {
  if constexpr (!config.keeps_weights()) tiles.weights.release();
  if (patch_too) tiles.patches.release();
}

// One block of channels. Where a step is still under way when the next is issued, its slots are
// released then.
template <HopperConv config, int slices>
VICINO_DEVICE void multiply_block(HopperTiles<config>& tiles, int group, HopperSums<config>& sums,
                                  bool first_block) {
  using Weights =
      InShared<config.tile(), config.transposed_weights ? Order::transposed : Order::along_k>;
  constexpr int taps = config.layer.taps();
  constexpr int unrolled =
      taps <= (config.block_patches() == taps || config.block_patches() == 1 ? 9 : 25) ? taps : 1;
  const u32 my_weights = config.patches() == 1 ? group * 64 * config.row_bytes : 0;
  const u32 my_patch = config.patches() == 1 ? 0 : group * config.parts() * config.patch_room();
  u32 patch = 0;
#pragma unroll unrolled
  for (int number = 0; number < taps; ++number) {
    const TapOrder::Step step = constant<config.tap_order()>().step(number);
    const bool first = first_block && number == 0;
    if (step.starts_patch) patch = tiles.patches.take() + my_patch;
    const Weights weights{tiles.weights.take() + my_weights};
    const auto pixels = [&](int part) {
      return HopperTiles<config>::Patch::under_tap(patch + part * config.patch_room(), step.tap);
    };
    if constexpr (config.in_parts) {
      multiply_by_parts<slices>(sums, weights, pixels(0), pixels(1));
      release_step(tiles, number == taps - 1 ||
                              constant<config.tap_order()>().step(number + 1).starts_patch);
    } else {
      multiply_by_wgmma<slices>(sums, weights, pixels(0), !first);
      wait_for_multiplies<1>(sums);
      if (!first) release_step(tiles, step.starts_patch);
    }
  }
}

template <HopperConv config, class Meanwhile>
VICINO_DEVICE void multiply_tile(HopperTiles<config>& tiles, int group, HopperSums<config>& sums,
                                 Meanwhile meanwhile) {
  constexpr int slices = config.tile().slices();
  constexpr int whole_blocks = config.channel_blocks() - (config.last_slices() < slices ? 1 : 0);
  if constexpr (config.keeps_weights()) tiles.weights.rewind();
  if constexpr (config.in_parts) sums.apply([](int, int, float) { return 0.0F; });
#pragma unroll 1
  for (int block = 0; block < whole_blocks; ++block) {
    multiply_block<config, slices>(tiles, group, sums, block == 0);
    if (block == 0) meanwhile();
  }
  if constexpr (config.last_slices() < slices) {
    multiply_block<config, config.last_slices()>(tiles, group, sums, whole_blocks == 0);
    if (whole_blocks == 0) meanwhile();
  }
  if constexpr (!config.in_parts) {
    wait_for_multiplies<0>(sums);
    release_step(tiles, true);
  }
}

template <HopperConv config>
VICINO_DEVICE void hopper_conv(const HopperParams& params) {
  constexpr int consumer_warps = 8;
  HopperTiles<config> tiles{params};
  const int warp = warp_id();
  if (warp == consumer_warps) {
    tiles.weights.init(consumer_warps);
    tiles.patches.init(consumer_warps, config.gathers ? config.gathering_threads : 1);
    if (lane_id() < 2) tiles.epilogue_barrier(lane_id()).init(1);
    publish_to_tma();
  } else if (threadIdx.x == 0) {
    if (!config.gathers) prefetch_map(params.x);
    prefetch_map(params.weight);
    if (config.splits == 1 && config.stores_by_tma()) prefetch_map(params.out);
  }
  __syncthreads();
  if constexpr (config.splits > 1) join_cluster();
  follow_previous_kernel();

  if constexpr (config.gathers) {
    if (warp > consumer_warps)
      return gather_patches(tiles, threadIdx.x - 32 * (consumer_warps + 1));
  }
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
    Choose<config.stages_outputs(), HopperEpilogue<config>, ElementEpilogue<config>> epilogue(
        params, group, first_filter);
    tiles.for_each([&](int tile) {
      const Pixel origin = tiles.origin(tile, patch);
      multiply_tile<config>(tiles, group, sums, [&] { epilogue.prepare(origin); });
      epilogue.store(origin, sums);
    });
    epilogue.drain();
  }
}

}  // namespace vicino::kernels
