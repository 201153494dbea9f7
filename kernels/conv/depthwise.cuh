// Depthwise convolution. See depthwise_params.hpp.
#pragma once

#include "conv/depthwise_params.hpp"
#include "conv/epilogue.cuh"
#include "ptx/launch.cuh"
#include "ptx/math.cuh"
#include "ptx/shared.cuh"

namespace vicino::kernels {

// The inputs under a thread's outputs. Every index is a constant once the loops are unrolled, so a
// pixel has a register only from its load to its last use, and one under no tap is never loaded.
template <DepthwiseConv config>
class InputRows {
  using T = Stored<config.layer.type>;
  using Loaded = Pack<T, config.width>;
  using Word = Choose<sizeof(Loaded) % 4 == 0, u32, T>;
  using Words = Pack<Word, sizeof(Loaded) / sizeof(Word)>;

 public:
  VICINO_DEVICE InputRows(const ConvParams& params, const Pixel& out, int channel, bool exists)
      : params_(params),
        top_(out.y * config.layer.y.stride - params.extent.pad_top),
        left_(out.x * config.layer.x.stride - params.extent.pad_left),
        height_(exists ? params.extent.height : 0),
        corner_(&params.x.at<T>({out.image, top_, left_}, channel)) {}

  VICINO_DEVICE void load(int y) {
    const T* from = corner_ + y * params_.x.strides.y;
    VICINO_UNROLL
    for (int x = 0; x < config.input_columns(); ++x, from += params_.x.strides.x) {
      const bool inside = (static_cast<u32>(top_ + y) < height_) &
                          (static_cast<u32>(left_ + x) < params_.extent.width);
      pixels_[y][x] = inside ? *reinterpret_cast<const Words*>(from) : Words{};
    }
  }

  VICINO_DEVICE Widened<T> at(int y, int x, int channel) const {
    return widen(bit_cast<Loaded>(pixels_[y][x]).at[channel]);
  }

 private:
  const ConvParams& params_;
  int top_, left_;
  u32 height_;
  const T* corner_;
  Words pixels_[config.input_rows()][config.input_columns()];
};

template <DepthwiseConv config>
VICINO_DEVICE void load_depthwise_weights(const Image& weight, int first_channel) {
  constexpr Layer layer = config.layer;
  using T = Stored<layer.type>;
  constexpr int count = config.channels * layer.taps();
  constexpr int at_once = clamp(ceil_div(count, config.threads), 1, 16);
#pragma unroll 1
  for (int first = 0; first < count; first += at_once * config.threads) {
    const auto number = [&](int i) { return first + i * config.threads + threadIdx.x; };
    T values[at_once];
    VICINO_UNROLL
    for (int i = 0; i < at_once; ++i) {
      Pixel tap = Pixel::numbered(number(i), layer.y.taps, layer.x.taps);
      tap.image = min(first_channel + tap.image, layer.groups - 1);
      values[i] = constant<layer>().template weight<T>(weight, tap, 0);
    }
    VICINO_UNROLL
    for (int i = 0; i < at_once; ++i) {
      const u32 place = number(i) % layer.taps() * config.weight_pitch() + number(i) / layer.taps();
      if (number(i) < count) shared_at<Widened<T>>(dynamic_shared() + 4 * place) = widen(values[i]);
    }
  }
}

template <DepthwiseConv config>
VICINO_DEVICE void depthwise_conv(const ConvParams& params) {
  constexpr Layer layer = config.layer;
  using Values = Pack<Widened<Stored<layer.type>>, config.width>;
  const Extent& extent = params.extent;
  const u32 block = block_from_the_end();
  const int first_channel = block % config.tiles_across() * config.channels;
  const int channel = threadIdx.x % config.lanes() * config.width;
  const u32 local_tile = threadIdx.x / config.lanes();
  const Pixel tile =
      Pixel::numbered(block / config.tiles_across() * config.block_tiles() + local_tile,
                      constant<config>().bands(extent), DepthwiseConv::strips(extent));
  const Pixel out{tile.image, tile.y * config.rows, tile.x * config.columns};
  const bool exists = local_tile < config.block_tiles() && tile.image < extent.images &&
                      first_channel + channel < layer.groups;

  follow_previous_kernel();
  InputRows<config> inputs(params, out, first_channel + channel, exists);
  VICINO_UNROLL
  for (int y = 0; y < config.rows_ahead(); ++y) inputs.load(y);
  const Epilogue<layer, config.width, layer.groups> epilogue(params, 0, first_channel + channel);
  load_depthwise_weights<config>(params.weight, first_channel);
  __syncthreads();
  if (!exists) return;

  Values sums[config.rows][config.columns] = {};
  VICINO_UNROLL
  for (int y = 0; y < config.input_rows(); ++y) {
    if (y + config.rows_ahead() < config.input_rows()) inputs.load(y + config.rows_ahead());
    VICINO_UNROLL
    for (int row = 0; row < config.rows; ++row) {
      const int down = y - row * layer.y.stride;
      const int ty = down / layer.y.dilation;
      if (down < 0 || down % layer.y.dilation != 0 || ty >= layer.y.taps) continue;
      VICINO_UNROLL
      for (int tx = 0; tx < layer.x.taps; ++tx) {
        const Values weights = shared_at<Values>(
            dynamic_shared() + 4 * ((ty * layer.x.taps + tx) * config.weight_pitch() + channel));
        VICINO_UNROLL
        for (int i = 0; i < config.columns * config.width; ++i) {
          const int column = i / config.width, c = i % config.width;
          const int x = column * layer.x.stride + tx * layer.x.dilation;
          auto& sum = sums[row][column].at[c];
          sum = multiply_add(inputs.at(y, x, c), weights.at[c], sum);
        }
      }
      if (ty < layer.y.taps - 1 || out.y + row >= extent.out_height) continue;
      VICINO_UNROLL
      for (int column = 0; column < config.columns; ++column) {
        if (out.x + column < extent.out_width)
          epilogue.store(Pixel{out.image, out.y + row, out.x + column}, sums[row][column]);
      }
    }
  }
}

}  // namespace vicino::kernels
