// Convolution of a few channels, from any strides, in one launch. See stem_params.hpp.
#pragma once

#include "conv/epilogue.cuh"
#include "conv/stem_params.hpp"
#include "ptx/launch.cuh"
#include "tile/multiply.cuh"

namespace vicino::kernels {

// One pixel's channels, or zeros. `whole` says that they can be read in one load.
template <StemConv config>
VICINO_DEVICE auto load_unit(const Image& image, const Pixel& at, bool exists, bool whole) {
  using T = Stored<config.layer.type>;
  using Unit = Pack<u32, config.unit() / 2>;
  const T* pixel = &image.at<T>(at, 0);
  if (whole) return exists ? *reinterpret_cast<const Unit*>(pixel) : Unit{};
  Unit unit{};
  VICINO_UNROLL
  for (int c = 0; c < config.layer.channels; ++c) {
    unit.at[c / 2] |= (exists ? u32{pixel[c * image.strides.channel].bits} : 0) << (c % 2 * 16);
  }
  return unit;
}

// Copies `count` units into shared memory, spread over the block. All of a thread's loads are
// under way before its first store.
template <StemConv config, int count>
class UnitCopy {
  static constexpr int passes = ceil_div(count, config.tile.threads);
  using Unit = Pack<u32, config.unit() / 2>;

 public:
  // `locate(number, pixel)` sets a unit's pixel, and says whether it exists.
  template <class Locate>
  VICINO_DEVICE void start(const Image& image, Locate locate) {
    const Strides& strides = image.strides;
    const auto load = [&](bool whole) {
      for_each([&](int pass, u32 number) {
        Pixel at;
        const bool exists = locate(number, at) && number < count;
        units_[pass] = load_unit<config>(image, at, exists, whole);
      });
    };
    const u64 bytes = bit_cast<u64>(image.data) | 2 * (strides.image | strides.y | strides.x);
    if (config.layer.channels == config.unit() && strides.channel == 1 &&
        bytes % sizeof(Unit) == 0) {
      load(true);
    } else {
      load(false);
    }
  }

  template <class AddressOf>
  VICINO_DEVICE void finish(AddressOf address_of) const {
    for_each([&](int pass, u32 number) {
      if (number < count) shared_at<Unit>(address_of(number)) = units_[pass];
    });
  }

 private:
  template <class Visit>
  VICINO_DEVICE static void for_each(Visit visit) {
    VICINO_UNROLL
    for (int pass = 0; pass < passes; ++pass) visit(pass, pass * config.tile.threads + threadIdx.x);
  }

  Unit units_[passes];
};

template <StemConv config>
VICINO_DEVICE void load_stem_weights(const Image& weight, int first_filter) {
  constexpr Layer layer = config.layer;
  constexpr u32 per_chunk = config.pixels_per_chunk();
  constexpr u32 per_row = config.row_chunks() * per_chunk;
  constexpr u32 per_filter = 2 * config.steps() * per_chunk;
  UnitCopy<config, config.tile.n * per_filter> copy;
  copy.start(weight, [&](u32 number, Pixel& at) {
    const u32 tap = number % per_filter;
    at = {first_filter + Tile::column_of(number / per_filter), static_cast<int>(tap / per_row),
          static_cast<int>(tap % per_row)};
    return at.image < layer.filters && at.y < layer.y.taps && at.x < layer.x.taps;
  });
  copy.finish([](u32 number) {
    const u32 chunk = number % per_filter / per_chunk;
    return dynamic_shared() + chunk / 2 * config.step_bytes() +
           constant<config>().tile.offset(number / per_filter, chunk % 2) + number % per_chunk * 8;
  });
}

// One step of the patch's overlapping windows as an operand, read in place.
template <StemConv config>
struct PatchWindows {
  static constexpr bool in_registers = false;

  int step;

  template <Operand>
  VICINO_DEVICE void load_fragment(u32 (&words)[4], u32 first, int more, int /*slice*/) const {
    constexpr StemConv shape = config;
    constexpr Layer layer = config.layer;
    const u32 lane = lane_id();
    const int second = min(2 * step + 1, shape.k_chunks() - 1);
    const u32 window =
        dynamic_shared() + shape.patch_at() +
        shape.bytes_to(first / shape.width * layer.y.stride, lane % 16 * layer.x.stride);
    const u32 chunk =
        window + (lane < 16 ? shape.chunk_offset(2 * step) : shape.chunk_offset(second));
    load_matrices(words, chunk + shape.bytes_to(more / shape.width * layer.y.stride, 0));
    // A pixel beside the window has zero weights, but a NaN in it would still spread.
    VICINO_UNROLL
    for (int w = 0; w < 4; ++w) {
      if (lane % 4 >= shape.words_in(2 * step + w / 2)) words[w] = 0;
    }
  }
};

template <StemConv config>
VICINO_DEVICE void stem_conv(const ConvParams& params) {
  constexpr Layer layer = config.layer;
  const Extent& extent = params.extent;
  const int first_filter = blockIdx.x % config.tiles_across() * config.tile.n;
  const int stride = gridDim.x / config.tiles_across();
  const int tiles = constant<config>().tiles_down(extent);

  // Starts loading a tile's patch, and returns where the tile is in the output.
  UnitCopy<config, config.patch_height() * config.patch_width()> patch;
  const auto fetch = [&](int tile) {
    const Pixel at =
        Pixel::numbered(tile, constant<config>().bands(extent), constant<config>().strips(extent));
    const Pixel out{at.image, at.y * config.rows(), at.x * config.width};
    const int top = out.y * layer.y.stride - extent.pad_top;
    const int left = out.x * layer.x.stride - extent.pad_left;
    const Image corner{&params.x.at<Stored<layer.type>>({at.image, top, left}, 0),
                       params.x.strides};
    patch.start(corner, [&](u32 number, Pixel& in) {
      in = {0, static_cast<int>(number / config.patch_width()),
            static_cast<int>(number % config.patch_width())};
      return static_cast<u32>(top + in.y) < extent.height &&
             static_cast<u32>(left + in.x) < extent.width;
    });
    return out;
  };

  int tile = blockIdx.x / config.tiles_across();
  follow_previous_kernel();
  Pixel next = fetch(tile);
  load_stem_weights<config>(params.weight, first_filter);
#pragma unroll 1
  while (tile < tiles) {
    const Pixel out = next;
    patch.finish([](u32 number) {
      return dynamic_shared() + config.patch_at() + constant<config>().bytes_to(0, number);
    });
    __syncthreads();
    tile += stride;
    if (tile < tiles) next = fetch(tile);
    Sums<config.tile> sums;
    VICINO_UNROLL
    for (int step = 0; step < config.steps(); ++step) {
      const InShared<config.tile> weights{dynamic_shared() + step * config.step_bytes()};
      multiply(sums, PatchWindows<config>{step}, weights);
    }
    __syncthreads();

    sums.for_each_run([&](int column) {
      const Epilogue<config.layer, 8> epilogue(params, 0, first_filter + column);
      return [&, epilogue](int row, const auto& values) {
        const int y = out.y + row / config.width;
        const int x = out.x + row % config.width;
        if (y >= extent.out_height || x >= extent.out_width) return;
        epilogue.store(Pixel{out.image, y, x}, values);
      };
    });
  }
}

}  // namespace vicino::kernels
