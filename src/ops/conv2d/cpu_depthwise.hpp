// A convolution in which each filter reads one channel of its own.
#pragma once

#include <vector>

#include "cpu/product_loops.hpp"
#include "ops/conv2d/conv2d.hpp"
#include "ops/conv2d/cpu_results.hpp"

namespace vicino::cpu {

// Each input is used in too few products to pay for the table of pointers that Operands builds. So
// the loops take one line of pixels at a time, and skip the padding themselves.
template <class T, class Out>
class DepthwiseConvolution {
  using Value = Widened<T>;

 public:
  DepthwiseConvolution(const Layer& layer, const ConvParams& params, const ConvLoops& loops,
                       PackedWeight& packed)
      : layer_(layer),
        params_(params),
        loops_(*ProductLoops::beside(loops).depthwise),
        merged_pixels_(2 * channels_ <= loops_.lanes ? loops_.lanes : 1),
        slots_(round_up(merged_pixels_ * channels_, loops_.lanes)),
        results_(layer, params, slots_) {
    const bool is_readable = same<T, Value> && x_.strides.channel == 1 && x_.strides.x > 0;
    if (!is_readable || channels_ < loops_.lanes)
      widened_ = make_channels_last<T>(x_, extent_, channels_, loops_.lanes);
    std::call_once(packed.once, [&] { packed.values = pack_weights(); });
    weights_ = static_cast<const Value*>(packed.values.get());
    for (i64 pixel = 0; pixel < merged_pixels_; ++pixel)
      results_.read_bias_and_scale({0, channels_}, pixel * channels_);
  }

  void run() const {
    const int pixels = extent_.out_pixels();
    const i64 work = i64{pixels} * slots_ / merged_pixels_ * (layer_.taps() + 4);
    const int threads = threads_for(work, 1 << 19);
    // A staged strip stays in the cache. It has whole rows, unless they are long.
    const int most = std::max(std::min(ceil_div(pixels, 4 * threads), (1 << 15) / channels_), 64);
    const int strip = most < extent_.out_width ? most : most - most % extent_.out_width;
    std::vector<Buffer<Value>> staged(threads);
    parallel_for(ceil_div(pixels, strip), threads, [&](int task, int thread) {
      const Run run{task * strip, task * strip + std::min(strip, pixels - task * strip)};
      const auto compute = [&](auto epilogue_of) {
        for_each_line(extent_, extent_.out_width, run,
                      [&](int place, const Pixel& first, int count) {
                        multiply(line_of(first, count, epilogue_of(place, first)));
                      });
      };
      if (results_.line_in_place() > 0) {
        return compute([&](int, const Pixel& first) {
          return results_.in_place(first, /*filter=*/0, /*slot=*/0);
        });
      }
      if (staged[thread].data() == nullptr) staged[thread] = Buffer<Value>(i64{strip} * channels_);
      results_.stage(
          run, {0, channels_}, /*slot=*/0, staged[thread].data(), channels_,
          [&](auto to) { compute([&](int place, const Pixel&) { return to.from(place, 0); }); });
    });
  }

 private:
  // Packs them as [tap][slot]. The channels repeat until the slots are full.
  Block pack_weights() const {
    Block packed = take_block(i64{layer_.taps()} * slots_ * sizeof(Value));
    const Strides& strides = params_.weight.strides;
    const i64 step = layer_.transposed ? strides.channel : strides.image;
    auto* to = static_cast<Value*>(packed.get());
    for (int tap = 0; tap < layer_.taps(); ++tap, to += slots_) {
      const T* from =
          &params_.weight.template at<T>({0, tap / layer_.x.taps, tap % layer_.x.taps}, 0);
      for (int c = 0; c < channels_; ++c) to[c] = widen(from[c * step]);
      for (int slot = channels_; slot < slots_; ++slot) to[slot] = to[slot - channels_];
    }
    return packed;
  }

  DepthwiseLine<Value> line_of(const Pixel& first, int count, const Epilogue<Value>& to) const {
    const Axis& down = layer_.y;
    const i64 top = i64{first.y} * down.stride - extent_.pad_top;
    const auto taps_above = [&](i64 y) {
      const i64 taps = ceil_div<i64>(std::max<i64>(y - top, 0), down.dilation);
      return static_cast<int>(std::min<i64>(taps, down.taps));
    };
    const int skipped = taps_above(0);
    const int rows = taps_above(extent_.height) - skipped;
    const int y = rows == 0 ? 0 : static_cast<int>(top + i64{skipped} * down.dilation);
    return {.pixels = count,
            .channels = channels_,
            .rows = rows,
            .axis = layer_.x,
            .left = i64{first.x} * layer_.x.stride - extent_.pad_left,
            .width = extent_.width,
            .input = &x_.at<Value>({first.image, y, 0}, 0),
            .row_step = x_.strides.y * down.dilation,
            .column_step = x_.strides.x,
            .weights = weights_ + i64{skipped} * layer_.x.taps * slots_,
            .tap_step = slots_,
            .to = to};
  }

  // Away from the padding, `merged_pixels_` adjacent pixels are computed as one with all their
  // channels.
  void multiply(const DepthwiseLine<Value>& line) const {
    check_interrupt();
    const i64 begin = clamp<i64>(-line.left, 0, line.pixels);
    const i64 inside =
        clamp<i64>(line.width - line.axis.span(1) + 1 - line.left, begin, line.pixels) - begin;
    if (merged_pixels_ == 1 || line.axis.stride != 1 || line.to.pitch != channels_ ||
        inside < merged_pixels_)
      return loops_.multiply(line);
    const auto multiply_part = [&](i64 first, i64 pixels, int merged) {
      DepthwiseLine<Value> part = line;
      part.pixels = static_cast<int>(pixels / merged);
      part.channels *= merged;
      part.axis.stride = merged;
      part.left += first;
      part.to = line.to.from(static_cast<int>(first), 0);
      part.to.pitch *= merged;
      if (pixels > 0) loops_.multiply(part);
    };
    const i64 end = begin + inside / merged_pixels_ * merged_pixels_;
    multiply_part(0, begin, 1);
    multiply_part(begin, end - begin, merged_pixels_);
    multiply_part(end, line.pixels - end, 1);
  }

  const Layer& layer_;
  const ConvParams& params_;
  const Extent& extent_ = params_.extent;
  const DepthwiseLoops& loops_;
  int channels_ = layer_.groups;
  int merged_pixels_;  // above 1 where one pixel's channels would leave half the lanes idle
  int slots_;          // the channels of so many pixels, rounded up to whole vectors
  Results<Out> results_;
  Image x_ = params_.x;
  Buffer<Value> widened_;
  const Value* weights_ = nullptr;
};

}  // namespace vicino::cpu
