// Which tiles a block of the Hopper kernel computes, and how their operands are loaded.
#pragma once

#include "conv/hopper_params.hpp"
#include "tile/ring.cuh"
#include "tile/tma_loader.cuh"

namespace vicino::kernels {

template <HopperConv config>
using HopperSums = Sums<config.tile(), false>;

template <HopperConv config>
using HopperTerms = FilterTerms<config.layer.finish, Stored<config.layer.output_type()>, 2>;

// Of this thread's two filters.
template <HopperConv config>
VICINO_DEVICE HopperTerms<config> load_terms(const ConvParams& params, int first_filter) {
  HopperTerms<config> terms;
  VICINO_UNROLL
  for (int half = 0; half < 2; ++half) {
    const int filter = first_filter + HopperSums<config>::row(half);
    if (filter < config.layer.filters)
      terms.load(half, params.filter_terms(), constant<config>().layer.channel_of(filter));
  }
  return terms;
}

template <HopperConv config>
struct HopperTiles {
  using Patch =
      PatchLoader<config.tile(), Operand::b, config.loader, config.layer.y, config.layer.x>;

  const HopperParams& params;
  Ring<config.weight_slots, config.weight_bytes()> weights{dynamic_shared(), barriers()};
  Ring<config.patch_slots, config.patch_slot_bytes()> patches{
      dynamic_shared() + config.patches_at(), barriers() + 16 * config.weight_slots};

  VICINO_DEVICE static u32 barriers() { return dynamic_shared() + config.barriers_at(); }
  VICINO_DEVICE static Barrier epilogue_barrier(int group) {
    return {barriers() + 16 * (config.weight_slots + config.patch_slots) + 8 * group};
  }
  VICINO_DEVICE static int split() { return blockIdx.x % config.splits; }  // the cluster rank
  VICINO_DEVICE static int first() { return blockIdx.x / (config.splits * config.tiles_across()); }
  VICINO_DEVICE static int first_filter() {
    return blockIdx.x / config.splits % config.tiles_across() * config.filters;
  }
  VICINO_DEVICE static int first_channel(int block) {
    return (split() * config.channel_blocks() + block) * config.step_channels();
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

  // The whole loop of the weights' producer warp.
  VICINO_DEVICE void load_weights() {
    constexpr Layer layer = config.layer;
    const auto load_all = [&](int) {
#pragma unroll 1
      for (int step = 0; step < config.steps(); ++step) {
        const int channel = first_channel(step / layer.taps());
        const int tap = constant<config.tap_order()>().step(step % layer.taps()).tap;
        weights.fill(config.weight_bytes(), [&](u32 to, Barrier done) {
          if (!config.transposed_weights)
            return load_box(to, params.weight, {channel, tap, first_filter(), 0}, done);
          const int mirrored = layer.taps() - 1 - tap;
          for (int filter = 0; filter < config.filters; filter += 64) {
            load_box(to + filter * config.row_bytes, params.weight,
                     {first_filter() + filter, mirrored % layer.x.taps, mirrored / layer.x.taps,
                      channel},
                     done);
          }
        });
      }
    };
    config.keeps_weights() ? load_all(0) : for_each(load_all);
  }

  VICINO_DEVICE void load_patches() {
    constexpr int each = config.block_patches();
    constexpr int parts = config.parts();
    for_each([&](int tile) {
      const auto loader = [&](int patch) {
        return Patch(params.x, params.conv.extent, origin(tile, patch), config.channel_blocks());
      };
      const Patch loaders[2]{loader(0), loader(config.patches() - 1)};
#pragma unroll 1
      for (int load = 0; load < config.patch_loads(); ++load) {
        patches.fill(config.patches() * parts * config.patch_bytes(), [&](u32 to, Barrier done) {
          VICINO_UNROLL
          for (int p = 0; p < config.patches() * parts; ++p) {
            loaders[p / parts].start_at(
                first_channel(load / each + p % parts * config.channel_blocks()),
                constant<config.tap_order()>().first_tap(load % each), to + p * config.patch_room(),
                done);
          }
        });
      }
    });
  }
};

}  // namespace vicino::kernels
