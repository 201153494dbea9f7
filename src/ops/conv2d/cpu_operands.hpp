// A convolution's input, weights and bias, in the form that the vector loops read.
#pragma once

#include <algorithm>
#include <vector>

#include "cpu/buffer.hpp"
#include "cpu/parallel.hpp"
#include "cpu/vector_loops.hpp"
#include "ops/conv2d/conv2d.hpp"
#include "ptx/convert.hpp"

namespace vicino::cpu {

using namespace kernels;

// Pairs the elements of some pixels in one row with those of a dense buffer, whose pixels are
// `pitch` apart. It calls `visit(buffer's, image's)` in an order that suits the image's strides.
template <class Value, class T, class Visit>
void pair_up(Value* buffer, i64 pitch, T* image, Strides strides, int pixels, int channels,
             Visit visit) {
  if (strides.channel == 1) {
    for (int x = 0; x < pixels; ++x) {
      for (int c = 0; c < channels; ++c) visit(buffer[x * pitch + c], image[x * strides.x + c]);
    }
    return;
  }
  constexpr int step = 32;
  for (int first = 0; first < pixels; first += step) {
    const int end = std::min(pixels, first + step);
    for (int c = 0; c < channels; ++c) {
      for (int x = first; x < end; ++x)
        visit(buffer[x * pitch + c], image[x * strides.x + c * strides.channel]);
    }
  }
}

inline constexpr auto from_image = [](auto& value, auto stored) { value = widen(stored); };
inline constexpr auto to_image = []<class T>(auto value, T& stored) { stored = narrow<T>(value); };

// Filters come in panels, as wide as a tile. A depthwise layer is one wide group, whose panels take
// channels along with their filters. Pixels are read through pointers, so no im2col matrix is
// built.
template <class T, class Out>
class Operands {
  using Value = Widened<T>;

 public:
  Operands(const Layer& layer, const ConvParams& params, const ConvLoops& loops,
           PackedWeight& packed)
      : layer_(layer),
        params_(params),
        extent_(params_.extent),
        loops_(loops),
        depthwise_(layer_.is_depthwise()),
        filters_(depthwise_ ? layer_.groups : layer_.filters),
        panels_(ceil_div(filters_, loops.panel)),
        all_panels_(depthwise_ ? panels_ : panels_ * layer_.groups),
        depth_(i64{layer_.taps()} * layer_.channels),
        zeros_(round_up(layer_.groups * layer_.channels, loops.panel)) {
    if (depth_ > 0) widen_input();
    if (!reads_weights_in_place()) {
      std::call_once(packed.once, [&] { packed.values = pack_weights(); });
      weights_ = static_cast<const Value*>(packed.values.get());
    }
    pack_bias();
    for (int y = 0; y < layer_.y.taps; ++y) {
      for (int x = 0; x < layer_.x.taps; ++x) {
        tap_offsets_.push_back(x_.strides.of({0, y * layer_.y.dilation, x * layer_.x.dilation}, 0));
      }
    }
  }

  // A 1x1 layer uses each weight once for each pixel. For a few pixels, dot products with the
  // weight's own rows take less time than packing it would.
  bool reads_weights_in_place() const {
    return same<T, float> && layer_.taps() == 1 && layer_.groups == 1 && !layer_.transposed &&
           !depthwise_ && params_.weight.strides.channel == 1 &&
           extent_.out_pixels() <= clamp(layer_.channels / 4, 8, 64);
  }

  int panels() const { return all_panels_; }
  i64 depth() const { return depth_; }
  const Value* zeros() const { return zeros_.data(); }

  int first_filter(int panel) const {
    return panel / panels_ * filters_ + panel % panels_ * loops_.panel;
  }
  int filters_in(int panel) const {
    return std::min(loops_.panel, filters_ - panel % panels_ * loops_.panel);
  }

  // With all but its pixels filled in.
  ConvTile<Value> tile_of(int panel) const {
    return {.first_channel = depthwise_ ? first_filter(panel) : panel / panels_ * layer_.channels,
            .taps = layer_.taps(),
            .channels = layer_.channels,
            .depthwise = depthwise_,
            .weights = weights_ == nullptr ? nullptr : weights_ + panel * depth_ * loops_.panel,
            .bias = &bias_[i64{panel} * loops_.panel],
            .activation = layer_.finish.activation,
            .slope = layer_.finish.slope};
  }

  // Null without an affine.
  const Value* scales_of(int panel) const {
    return scales_.empty() ? nullptr : &scales_[i64{panel} * loops_.panel];
  }

  // Writes a pointer to the channels under each tap, a tile's pixels apart.
  void point_under(const Pixel& out, const Value** next) const {
    const Axis down = layer_.y;
    const Axis across = layer_.x;
    const int top = out.y * down.stride - extent_.pad_top;
    const int left = out.x * across.stride - extent_.pad_left;
    const i64 corner = x_.strides.of({out.image, top, left}, 0);
    const auto* start = static_cast<const Value*>(x_.data);
    const int rows = loops_.pixels;
    if (top >= 0 && left >= 0 && top + down.span(1) <= extent_.height &&
        left + across.span(1) <= extent_.width) {
      for (int tap = 0; tap < layer_.taps(); ++tap)
        next[i64{tap} * rows] = start + (corner + tap_offsets_[tap]);
      return;
    }
    for (int tap = 0; tap < layer_.taps(); ++tap, next += rows) {
      const int y = top + tap / across.taps * down.dilation;
      const int x = left + tap % across.taps * across.dilation;
      const bool inside = y >= 0 && y < extent_.height && x >= 0 && x < extent_.width;
      *next = inside ? start + (corner + tap_offsets_[tap]) : zeros_.data();
    }
  }

 private:
  void widen_input() {
    x_ = params_.x;
    const int channels = layer_.groups * layer_.channels;
    // Depthwise tiles read whole panels of channels.
    const int padded = depthwise_ ? panels_ * loops_.panel : channels;
    if (same<T, Value> && x_.strides.channel == 1 && padded == channels) return;
    widened_ = Buffer<Value>(i64{extent_.in_pixels()} * padded);
    x_ = {widened_.data(), Strides::channels_last(padded, extent_.height, extent_.width)};
    const int rows = extent_.images * extent_.height;
    parallel_for(rows, threads_for(i64{extent_.in_pixels()} * padded, 1 << 15), [&](int row, int) {
      const Pixel first{row / extent_.height, row % extent_.height, 0};
      Value* to = &x_.at<Value>(first, 0);
      if (padded > channels) std::fill_n(to, i64{extent_.width} * padded, 0);
      pair_up(to, padded, &params_.x.template at<T>(first, 0), params_.x.strides, extent_.width,
              channels, from_image);
    });
  }

  // To [panel][tap][channel][filter].
  Block pack_weights() const {
    const i64 panel_size = depth_ * loops_.panel;
    Block packed = take_block(all_panels_ * panel_size * sizeof(Value));
    parallel_for(all_panels_, threads_for(all_panels_ * panel_size, 1 << 15), [&](int panel, int) {
      Value* to = static_cast<Value*>(packed.get()) + panel * panel_size;
      const int count = filters_in(panel);
      const i64 step = depthwise_ && layer_.transposed ? params_.weight.strides.channel
                                                       : params_.weight.strides.image;
      for (int tap = 0; tap < layer_.taps(); ++tap) {
        const Pixel first{first_filter(panel), tap / layer_.x.taps, tap % layer_.x.taps};
        for (int c = 0; c < layer_.channels; ++c, to += loops_.panel) {
          const T* from = &layer_.template weight<T>(params_.weight, first, c);
          for (int f = 0; f < count; ++f) to[f] = widen(from[f * step]);
          std::fill(to + count, to + loops_.panel, 0);
        }
      }
    });
    return packed;
  }

  void pack_bias() {
    bias_.resize(i64{all_panels_} * loops_.panel);
    if (layer_.finish.affine) scales_.resize(bias_.size());
    const Strided terms = params_.filter_terms();
    for (int panel = 0; panel < all_panels_; ++panel) {
      for (int f = 0; f < filters_in(panel); ++f) {
        const i64 place = i64{panel} * loops_.panel + f;
        const int filter = first_filter(panel) + f;
        if (layer_.finish.bias) bias_[place] = widen(terms.at<Out>(0, filter));
        if (!layer_.finish.affine) continue;
        scales_[place] = terms.at<Value>(0, filter);
        bias_[place] = terms.at<Value>(1, filter);
      }
    }
  }

  const Layer& layer_;
  const ConvParams& params_;
  const Extent& extent_;
  const ConvLoops& loops_;
  bool depthwise_;
  int filters_;  // in a group
  int panels_;   // likewise
  int all_panels_;
  i64 depth_;
  std::vector<Value> zeros_;
  Buffer<Value> widened_;
  const Value* weights_ = nullptr;
  std::vector<Value> bias_;
  std::vector<Value> scales_;
  Image x_{};
  std::vector<i64> tap_offsets_;  // in x_
};

}  // namespace vicino::cpu
