// Which tiles a block of the Hopper kernel computes, and how their operands are loaded.
#pragma once

#include "conv/hopper_params.hpp"
#include "ptx/shared.cuh"
#include "ptx/tma.cuh"
#include "tile/ring.cuh"

namespace vicino::kernels {

template <HopperConv config>
struct HopperTiles {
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
    constexpr Layer layer = config.layer;
    constexpr int taps = config.has_halo() ? 1 : layer.taps();
    for_each([&](int tile) {
      Pixel corners[config.patches()];
      VICINO_UNROLL
      for (int p = 0; p < config.patches(); ++p) corners[p] = input_corner(origin(tile, p));
#pragma unroll 1
      for (int load = 0; load < config.patch_loads(); ++load) {
        const int channel = first_channel(load / taps);
        const int dx = load % taps % layer.x.taps * layer.x.dilation;
        const int dy = load % taps / layer.x.taps * layer.y.dilation;
        patches.fill(config.patches() * config.patch_bytes(), [&](u32 to, Barrier done) {
          VICINO_UNROLL
          for (const Pixel& corner : corners) {
            const Coordinates at{channel, corner.x, corner.y, corner.image};
            if constexpr (config.loader == PatchLoader::im2col) {
              load_im2col(to, params.x, at, dx, dy, done);
            } else {
              load_box(to, params.x, at, done);
            }
            to += config.patch_room();
          }
        });
      }
    });
  }

  // The input under the first tap of a patch's first pixel.
  VICINO_DEVICE Pixel input_corner(Pixel out) const {
    const Extent& extent = params.conv.extent;
    if constexpr (config.loader == PatchLoader::flat) return out;
    if constexpr (!config.has_halo())
      out = Pixel::numbered(out.x, extent.out_height, extent.out_width);
    return {out.image, out.y * config.layer.y.stride - extent.pad_top,
            out.x * config.layer.x.stride - extent.pad_left};
  }
};

}  // namespace vicino::kernels
