// The shape of the Hopper kernel, and what the host tells it.
//
// Weights are wgmma's A and pixels its B, whose size can be any multiple of 8. Each of two warp
// groups computes 64 filters of one patch of pixels. They share either the patch or the filters.
// Where tiles are too few to fill the GPU, a cluster splits one tile's channels (split-K).
#pragma once

#include "conv/params.hpp"

namespace vicino::kernels {

// Within a block of channels, steps run over the taps of one patch, and then of the next. A patch
// serves the taps that are a period apart. Compilers do not fold `Axis::period` in a kernel's loop,
// so this holds its results.
struct TapOrder {
  int y_taps, x_taps;
  int y_period, x_period;  // no more than the taps

  struct Step {
    int tap;
    bool starts_patch;
  };

  VICINO_INLINE constexpr int first_tap(int patch) const {
    return patch / x_period * x_taps + patch % x_period;
  }

  VICINO_INLINE constexpr Step step(int number) const {
    if (y_period == y_taps && x_period == x_taps) return {number, true};
    if (y_period * x_period == 1) return {number, number == 0};
    Step found{};
    VICINO_UNROLL
    for (int patch = 0; patch < y_period * x_period; ++patch) {
      const int across = ceil_div(x_taps - patch % x_period, x_period);
      if (number >= 0) {
        found = {
            first_tap(patch) + number / across * y_period * x_taps + number % across * x_period,
            number == 0};
      }
      number -= ceil_div(y_taps - patch / x_period, y_period) * across;
    }
    return found;
  }
};

struct HopperConv {
  static constexpr int threads = 320;  // two warp groups, and a producer warp for each operand
  static constexpr int gathering_threads = 96;  // or three for the patches
  static constexpr int row_bytes = 128;
  static constexpr int sums_row_bytes = 128 * strip_width * sizeof(float);

  Layer layer;
  PatchKind loader;
  int filters;  // a block's: 128, or 64 with a patch for each warp group
  int rows;     // of a patch, in strips' widths; for each image
  int images;   // in a halo patch. Several need `rows` to cover an image's height.
  int weight_slots;
  int patch_slots;
  int splits;               // split-K blocks for each tile
  bool gathers;             // patches come by plain loads, from any strides
  bool transposed_weights;  // read in place, with filters adjacent and taps in reverse
  bool in_parts;            // for three TF32 products: see Packing
  VICINO_FIELDS(HopperConv, layer, loader, filters, rows, images, weight_slots, patch_slots, splits,
                gathers, transposed_weights, in_parts)

  VICINO_INLINE constexpr int block_threads() const {
    return gathers ? threads - 32 + gathering_threads : threads;
  }
  VICINO_INLINE static constexpr int resident_blocks() { return 1; }
  VICINO_INLINE constexpr bool has_halo() const { return loader == PatchKind::halo; }
  VICINO_INLINE constexpr int halo_width() const { return layer.x.lattice_span(strip_width); }
  VICINO_INLINE constexpr int halo_height() const { return layer.y.lattice_span(rows); }
  VICINO_INLINE constexpr int step_channels() const { return row_bytes / size_of(layer.type); }

  // Outputs in whole chunks pass through shared memory. The others go an element at a time.
  VICINO_INLINE constexpr bool stages_outputs() const {
    return size_of(layer.type) == 2 && layer.outputs != Outputs::strided && layer.filters % 8 == 0;
  }
  VICINO_INLINE constexpr bool stores_by_tma() const {
    return stages_outputs() && layer.outputs == Outputs::dense;
  }

  // From one image's rows to the next one's. The rows between them are computed and dropped.
  VICINO_INLINE constexpr int pitch() const { return images > 1 ? halo_height() : rows; }
  VICINO_INLINE constexpr int pixels() const {
    return strip_width * ((images - 1) * pitch() + rows);
  }
  VICINO_INLINE constexpr int patches() const { return 128 / filters; }
  VICINO_INLINE constexpr int parts() const { return in_parts ? 2 : 1; }  // of each patch
  VICINO_INLINE constexpr MapElement element() const {
    if (layer.type == Type::float32) return in_parts ? MapElement::word : MapElement::tf32;
    return layer.type == Type::int8 ? MapElement::byte : MapElement::half;
  }
  // What one warp group multiplies.
  VICINO_INLINE constexpr Tile tile() const {
    return {layer.type,
            in_parts ? Multiplier::tf32x3_by_groups : Multiplier::wgmma,
            64,
            pixels(),
            step_channels(),
            weight_slots,
            128};
  }
  // The K range of one block, in 128-byte blocks of channels.
  VICINO_INLINE constexpr int channel_blocks() const {
    return ceil_div(layer.channels, step_channels()) / splits;
  }
  VICINO_INLINE constexpr int steps() const { return channel_blocks() * layer.taps(); }
  VICINO_INLINE constexpr int block_patches() const {
    return has_halo() ? layer.y.phases() * layer.x.phases() : layer.taps();
  }
  VICINO_INLINE constexpr int patch_loads() const { return channel_blocks() * block_patches(); }
  VICINO_INLINE constexpr bool keeps_weights() const { return weight_slots >= steps(); }

  VICINO_INLINE constexpr TapOrder tap_order() const {
    return {layer.y.taps, layer.x.taps, has_halo() ? layer.y.phases() : layer.y.taps,
            has_halo() ? layer.x.phases() : layer.x.taps};
  }

  // The slices of the last block that hold any channel. A split tile's blocks all take as many.
  VICINO_INLINE constexpr int last_slices() const {
    const int left = splits > 1 ? step_channels() : (layer.channels - 1) % step_channels() + 1;
    return ceil_div(left * size_of(layer.type), slice_bytes);
  }

  // The most rows of a split tile that one block finishes.
  VICINO_INLINE constexpr int finished_rows() const {
    return ceil_div(pixels() / strip_width, splits);
  }

  // Shared memory holds, in order: weight slots, patch slots, outputs and barriers. The outputs are
  // two patches, or every split's accumulators for the finished rows.
  VICINO_INLINE constexpr int weight_bytes() const { return filters * row_bytes; }
  VICINO_INLINE constexpr int patch_bytes() const {
    return row_bytes * (has_halo() ? halo_width() * halo_height() * images : pixels());
  }
  VICINO_INLINE constexpr int patch_room() const { return round_up(patch_bytes(), 1024); }
  VICINO_INLINE constexpr int patch_slot_bytes() const {
    return patches() * parts() * patch_room();
  }
  VICINO_INLINE constexpr int output_bytes() const {
    return row_bytes * strip_width * pitch() * images;
  }
  VICINO_INLINE constexpr int output_room() const {
    return stages_outputs() ? round_up(output_bytes(), 2048) : 0;
  }
  VICINO_INLINE constexpr int patches_at() const { return weight_slots * weight_bytes(); }
  VICINO_INLINE constexpr int outputs_at() const {
    return patches_at() + patch_slots * patch_slot_bytes();
  }
  VICINO_INLINE constexpr int barriers_at() const {
    return outputs_at() +
           (splits > 1 ? finished_rows() * splits * sums_row_bytes : 2 * output_room());
  }
  VICINO_INLINE constexpr int shared_bytes() const {
    return barriers_at() + 16 * (weight_slots + patch_slots + 1);
  }

  VICINO_INLINE constexpr int strips(const Extent& extent) const {
    return ceil_div(extent.out_width, strip_width);
  }
  VICINO_INLINE constexpr int bands(const Extent& extent) const {
    return ceil_div(extent.out_height, rows);
  }
  VICINO_INLINE constexpr int patch_count(const Extent& extent) const {
    return has_halo() ? strips(extent) * bands(extent) * ceil_div(extent.images, images)
                      : ceil_div(extent.out_pixels(), pixels());
  }
  VICINO_INLINE constexpr int tiles_across() const { return ceil_div(layer.filters, filters); }
  VICINO_INLINE constexpr int tiles_down(const Extent& extent) const {
    return ceil_div(patch_count(extent), patches());
  }

  // Where a patch starts in the output's map.
  VICINO_INLINE constexpr Pixel origin(const Extent& extent, int patch) const {
    if (!has_halo()) return {0, 0, patch * pixels()};
    const Pixel at = Pixel::numbered(patch, bands(extent), strips(extent));
    return {at.image * images, at.y * rows, at.x * strip_width};
  }

  // The window at a place in a patch. Its image is -1 if there is none.
  VICINO_INLINE constexpr Pixel window(const Extent& extent, const Pixel& origin, int row,
                                       int column) const {
    const int number = origin.x + row * strip_width + column;
    const Pixel at = has_halo() ? Pixel{origin.image + row / pitch(), origin.y + row % pitch(),
                                        origin.x + column}
                                : layer.window(extent, number);
    const bool exists =
        has_halo() ? at.image < extent.images && at.y < extent.out_height && at.x < extent.out_width
                   : number < extent.out_pixels();
    const bool is_inside = exists && row * strip_width < pixels();
    if (has_halo() && layer.outputs == Outputs::dense)
      return {is_inside ? 0 : -1, 0,
              (at.image * extent.out_height + at.y) * extent.out_width + at.x};
    return {is_inside ? at.image : -1, at.y, at.x};
  }

  // Blocks are persistent: each keeps its filters, and takes tiles of pixels in turn. With split-K,
  // a cluster takes only one tile.
  VICINO_INLINE constexpr i64 blocks(const Extent& extent, int multiprocessors) const {
    if (splits > 1) return i64{splits} * tiles_across() * tiles_down(extent);
    return tiles_across() * clamp(multiprocessors / tiles_across(), 1, tiles_down(extent));
  }
};

struct HopperParams {
  TensorMap x, weight, out, residual;
  ConvParams conv;
};

// With channels, taps and filters for axes or, if it is transposed, filters, x, y and channels.
VICINO_INLINE MapSpec weight_map(const HopperConv& config, const Image& weight) {
  const Layer& layer = config.layer;
  if (!config.transposed_weights) {
    return image_map(weight.data, layer.channels, layer.tap_chunks() * layer.chunk_channels(),
                     {1, layer.filters, layer.taps()}, config.step_channels(),
                     {1, config.filters, 1}, config.element());
  }
  MapSpec map = image_map(&weight.at<u16>({0, layer.y.taps - 1, layer.x.taps - 1}, 0),
                          layer.filters, round_up(layer.filters, 8),
                          {layer.channels, layer.y.taps, layer.x.taps}, 64, {64, 1, 1});
  if (layer.x.taps > 1) map.byte_strides[0] = -2 * weight.strides.x;
  if (layer.y.taps > 1) map.byte_strides[1] = -2 * weight.strides.y;
  map.byte_strides[2] = 2 * weight.strides.channel;
  return map;
}

// `encode` turns a MapSpec into a TensorMap.
template <class Encode>
HopperParams kernel_params(const HopperConv& config, const ConvParams& params, Encode encode) {
  const Layer& layer = config.layer;
  const Extent& extent = params.extent;
  const auto map = [&](const Image& image, int channels, Pixel sizes, Pixel box) {
    return image_map(image.data, channels, image.strides.x, sizes, config.step_channels(), box,
                     config.element());
  };

  // Without a halo, a patch is a run of one long row of pixels.
  const Pixel long_row{1, 1, extent.out_pixels()};
  const Pixel run{1, 1, config.pixels()};
  const auto output = [&](const Image& image) {
    if (!config.stores_by_tma()) return TensorMap{};
    const Pixel sizes{extent.images, extent.out_height, extent.out_width};
    const Pixel strip{config.images, config.pitch(), strip_width};
    return encode(map(image, layer.filters, config.has_halo() ? sizes : long_row,
                      config.has_halo() ? strip : run));
  };

  const Pixel halo{config.images, config.halo_height(), config.halo_width()};
  const Pixel whole{extent.images, extent.height, extent.width};
  const int channels = config.in_parts ? static_cast<int>(params.x.strides.x) : layer.channels;
  MapSpec x = map(params.x, channels, config.loader == PatchKind::flat ? long_row : whole,
                  config.has_halo() ? halo : run);
  if (config.loader == PatchKind::im2col) x = as_im2col(x, layer.y, layer.x, extent);
  if (config.has_halo()) x = as_lattice(x, layer.y, layer.x);
  return {config.gathers ? TensorMap{} : encode(x), encode(weight_map(config, params.weight)),
          output(params.out), layer.finish.residual ? output(params.residual) : TensorMap{},
          params};
}

}  // namespace vicino::kernels
