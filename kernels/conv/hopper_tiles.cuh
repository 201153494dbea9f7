// Which tiles a block of the Hopper kernel computes, and how their operands are loaded.
#pragma once

#include "conv/hopper_params.hpp"
#include "tile/ring.cuh"
#include "tile/tma_loader.cuh"

namespace vicino::kernels {

template <HopperConv config>
using HopperSums = Sums<config.tile(), false>;

template <HopperConv config>
struct HopperTiles {
  using Patch =
      PatchLoader<config.tile(), Operand::b, config.loader, config.layer.y, config.layer.x>;

  const HopperParams& params;
  Ring<config.weight_slots, config.weight_bytes()> weights{dynamic_shared(), barriers()};
  Ring<config.patch_slots, config.patches() * config.patch_room()> patches{
      dynamic_shared() + config.patches_at(), barriers() + 16 * config.weight_slots};

  VICINO_DEVICE static u32 barriers() { return dynamic_shared() + config.barriers_at(); }
  VICINO_DEVICE static Barrier epilogue_barrier(int group) {
    return {barriers() + 16 * (config.weight_slots + config.patch_slots) + 8 * group};
  }
  VICINO_DEVICE static int part() { return blockIdx.x % config.splits; }  // its rank in the cluster
  VICINO_DEVICE static int first() { return blockIdx.x / (config.splits * config.tiles_across()); }
  VICINO_DEVICE static int first_filter() {
    return blockIdx.x / config.splits % config.tiles_across() * config.filters;
  }
  VICINO_DEVICE static int first_channel(int block) {
    return (part() * config.channel_blocks() + block) * config.step_channels;
  }

  template <class Visit>
  VICINO_DEVICE void for_each(Visit visit) const {
    if (config.splits > 1) return visit(first());
    const int count = constant<config>().tiles_down(params.conv.extent);
#pragma unroll 1
    for (int tile = first(); tile < count; tile += gridDim.x / config.tiles_across()) visit(tile);
  }

  // An odd last patch is computed twice.
  VICINO_DEVICE Pixel origin(int tile, int patch) const {
    const Extent& extent = params.conv.extent;
    return constant<config>().origin(
        extent, min(tile * config.patches() + patch, constant<config>().patch_count(extent) - 1));
  }

  // A producer's whole work. Steps run over the taps of one block of channels, then the next block.
  VICINO_DEVICE void load_weights() {
    const auto load_all = [&](int) {
#pragma unroll 1
      for (int step = 0; step < config.steps(); ++step) {
        weights.fill(config.weight_bytes(), [&](u32 to, Barrier done) {
          const int channel = first_channel(step / config.layer.taps());
          load_box(to, params.weight, {channel, step % config.layer.taps(), first_filter(), 0},
                   done);
        });
      }
    };
    config.keeps_weights() ? load_all(0) : for_each(load_all);
  }

  VICINO_DEVICE void load_patches() {
    constexpr int taps = config.has_halo() ? 1 : config.layer.taps();
    for_each([&](int tile) {
      const auto loader = [&](int patch) {
        return Patch(params.x, params.conv.extent, origin(tile, patch), config.channel_blocks());
      };
      const Patch loaders[2]{loader(0), loader(config.patches() - 1)};
#pragma unroll 1
      for (int load = 0; load < config.patch_loads(); ++load) {
        patches.fill(config.patches() * config.patch_bytes(), [&](u32 to, Barrier done) {
          VICINO_UNROLL
          for (int p = 0; p < config.patches(); ++p) {
            loaders[p].start_at(first_channel(load / taps), load % taps,
                                to + p * config.patch_room(), done);
          }
        });
      }
    });
  }
};

}  // namespace vicino::kernels
