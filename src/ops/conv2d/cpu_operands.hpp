// A convolution's input and weights, in the form that the vector loops read.
#pragma once

#include <algorithm>
#include <array>
#include <utility>
#include <vector>

#include "cpu/buffer.hpp"
#include "cpu/parallel.hpp"
#include "cpu/vector_loops.hpp"
#include "ops/conv2d/conv2d.hpp"
#include "ops/conv2d/cpu_images.hpp"

namespace vicino::cpu {

using namespace kernels;

// Where a strip of output pixels reads its inputs.
template <class Value>
struct StripInputs {
  static constexpr int most_tiles = 64;

  Buffer<const Value*> pointers;           // [tile][tap][pixel], each to the channels under a tap
  Buffer<Value> patches;                   // for pixels at the image's edge
  std::array<int, most_tiles> run_from{};  // the tiles of the TileRun that starts here
};

// Filters come in panels, as wide as a tile. Pixels are read through pointers, so no im2col matrix
// is built. With few channels, the taps of a kernel's row are joined: they are adjacent in memory,
// so the loops read them as one tap of more channels.
template <class T>
class Operands {
  using Value = Widened<T>;
  static constexpr int most_joined_channels = 32;

 public:
  Operands(const Layer& layer, const ConvParams& params, const ConvLoops& loops,
           PackedWeight& packed)
      : layer_(layer),
        params_(params),
        extent_(params_.extent),
        loops_(loops),
        panels_(ceil_div(layer.filters, loops.panel)),
        all_panels_(panels_ * layer.groups),
        depth_(i64{layer_.taps()} * layer_.channels) {
    if (depth_ > 0) widen_input();
    if (!reads_weights_in_place()) {
      std::call_once(packed.once, [&] { packed.values = pack_weights(); });
      weights_ = static_cast<const Value*>(packed.values.get());
    }
    const bool joins = layer_.groups == 1 && layer_.x.dilation == 1 &&
                       layer_.channels <= most_joined_channels && x_.strides.x == layer_.channels;
    joined_ = joins ? layer_.x.taps : 1;
    for (int y = 0; y < layer_.y.taps; ++y) {
      for (int x = 0; x < layer_.x.taps; x += joined_) {
        const i64 tap = x_.strides.of({0, y * layer_.y.dilation, x * layer_.x.dilation}, 0);
        for (i64 pixel = 0; pixel < loops.pixels; ++pixel)
          offsets_.push_back(tap + pixel * layer_.x.stride * x_.strides.x);
      }
    }
    zeros_.resize(round_up(layer_.groups * layer_.channels * joined_, loops.panel));
  }

  // A 1x1 layer uses each weight once for each pixel. For a few pixels, dot products with the
  // weight's own rows take less time than packing it would.
  bool reads_weights_in_place() const {
    return same<T, float> && layer_.taps() == 1 && layer_.groups == 1 && !layer_.transposed &&
           params_.weight.strides.channel == 1 &&
           extent_.out_pixels() <= clamp(layer_.channels / 4, 8, 36);
  }

  int panels() const { return all_panels_; }
  i64 depth() const { return depth_; }
  int taps() const { return layer_.taps() / joined_; }  // as the loops see them
  i64 patch_size() const { return joined_ > 1 ? depth_ : 0; }
  const Value* zeros() const { return zeros_.data(); }

  int first_filter(int panel) const {
    return panel / panels_ * layer_.filters + panel % panels_ * loops_.panel;
  }
  int filters_in(int panel) const {
    return std::min(loops_.panel, layer_.filters - panel % panels_ * loops_.panel);
  }

  // With all but its pixels and its epilogue filled in.
  ConvTile<Value> tile_of(int panel) const {
    return {.first_channel = panel / panels_ * layer_.channels,
            .taps = taps(),
            .channels = layer_.channels * joined_,
            .filters = filters_in(panel),
            .weights = weights_ == nullptr ? nullptr : weights_ + panel * depth_ * loops_.panel,
            .padding = zeros()};
  }

  // As in TileRun.
  int channels_together(int panel) const {
    for (const int count : {4, 2, 1}) {
      if (same<Value, float> && layer_.channels % count == 0 &&
          2 * count * filters_in(panel) <= loops_.panel)
        return count;
    }
    return 0;
  }

  // From one tile of a run to the next, in the input.
  i64 advance() const { return i64{loops_.pixels} * layer_.x.stride * x_.strides.x; }

  // Fills in a strip's pointers for `count` pixels of one row, from its pixel `place` on.
  void point_under(const Pixel& first, int count, int place, StripInputs<Value>& strip) const {
    const int rows = loops_.pixels;
    const i64 entries = std::ssize(offsets_);
    const i64* offsets = offsets_.data();
    const i64 stride = layer_.x.stride;
    const int top = first.y * layer_.y.stride - extent_.pad_top;
    const bool rows_inside = top >= 0 && top + layer_.y.span(1) <= extent_.height;
    const int last_left = extent_.width - layer_.x.span(1);
    const i64 row_start = x_.strides.of({first.image, top, 0}, 0);
    const auto* start = static_cast<const Value*>(x_.data);
    const bool has_runs = same<Value, float> && !reads_weights_in_place();
    for (int done = 0; done < count;) {
      const int in_tile = (place + done) % rows;
      const int number = (place + done) / rows;
      const Value** tile = strip.pointers.data() + number * entries;
      const auto left = static_cast<int>((first.x + done) * stride - extent_.pad_left);
      if (!rows_inside || left < 0 || left > last_left) {
        point_at_edge({first.image, top, left}, tile + in_tile,
                      strip.patches.data() + (place + done++) * patch_size());
        continue;
      }
      const Value* corner = start + (row_start + left * x_.strides.x);
      const i64 inside = std::min<i64>(count - done, (last_left - left) / stride + 1);
      if (in_tile == 0 && inside >= rows) {
        for (i64 i = 0; i < entries; ++i) tile[i] = corner + offsets[i];
        strip.run_from[number] = has_runs ? static_cast<int>(inside / rows) : 1;
        done += strip.run_from[number] * rows;
        continue;
      }
      const int pixels = std::min<int>(inside, rows - in_tile);
      for (i64 tap = 0; tap < entries; tap += rows) {
        for (int i = 0; i < pixels; ++i) tile[tap + in_tile + i] = corner + offsets[tap + i];
      }
      done += pixels;
    }
  }

 private:
  // Joined taps that lie partly in the padding are copied to `patch`, with their zeros.
  void point_at_edge(const Pixel& corner, const Value** next, Value* patch) const {
    const int channels = layer_.channels;
    for (int down = 0; down < layer_.y.taps; ++down) {
      for (int across = 0; across < layer_.x.taps; across += joined_, next += loops_.pixels) {
        const int y = corner.y + down * layer_.y.dilation;
        const int x = corner.x + across * layer_.x.dilation;
        const int begin = std::max(x, 0);
        const int end = std::min(x + joined_, extent_.width);
        if (y < 0 || y >= extent_.height || begin >= end) {
          *next = zeros_.data();
          continue;
        }
        *next = &x_.at<Value>({corner.image, y, begin}, 0);
        if (end - begin == joined_) continue;
        std::fill_n(patch, joined_ * channels, 0);
        std::copy_n(*next, (end - begin) * channels, patch + (begin - x) * channels);
        *next = std::exchange(patch, patch + joined_ * channels);
      }
    }
  }

  void widen_input() {
    x_ = params_.x;
    if (same<T, Value> && x_.strides.channel == 1) return;
    widened_ = make_channels_last<T>(x_, extent_, layer_.groups * layer_.channels);
  }

  // One panel of float32 weights in either of torch's layouts, as rows of `width` filters. Returns
  // false for any others.
  bool transpose_weights(int panel, int width, Value* to) const {
    if constexpr (same<T, float>) {
      const Strides& strides = params_.weight.strides;
      const int taps = layer_.taps();
      const int channels = layer_.channels;
      const i64 tap_step = strides.channel == 1 ? channels : 1;
      if (layer_.transposed || depth_ == 0 || depth_ > no_index ||
          (strides.channel != 1 && strides.channel != taps) ||
          (layer_.x.taps > 1 && strides.x != tap_step) ||
          (layer_.y.taps > 1 && strides.y != tap_step * layer_.x.taps))
        return false;
      const int filters = filters_in(panel);
      const float* from = &params_.weight.template at<float>({first_filter(panel), 0, 0}, 0);
      if (strides.channel == 1) {
        transpose(from, strides.image, filters, static_cast<int>(depth_), to, width);
        return true;
      }
      constexpr int step = 16;  // channels, whose rows come as [channel][tap]
      std::vector<float> rows(i64{step} * taps * width);
      for (int first = 0; first < channels; first += step) {
        const int count = std::min(step, channels - first);
        transpose(from + i64{first} * taps, strides.image, filters, count * taps, rows.data(),
                  width);
        for (i64 c = 0; c < count; ++c) {
          for (i64 tap = 0; tap < taps; ++tap)
            std::copy_n(&rows[(c * taps + tap) * width], width,
                        to + (tap * channels + first + c) * width);
        }
      }
      return true;
    }
    return false;
  }

  // Any weights, as [tap][channel / together][filter][together], with `width` values in a row.
  template <int together>
  void gather_weights(int panel, int width, Value* to) const {
    const Strides& strides = params_.weight.strides;
    const int filters = filters_in(panel);
    for (int tap = 0; tap < layer_.taps(); ++tap) {
      const Pixel first{first_filter(panel), tap / layer_.x.taps, tap % layer_.x.taps};
      for (int c = 0; c < layer_.channels; c += together, to += width) {
        const T* from = &layer_.template weight<T>(params_.weight, first, c);
        const auto copy = [&](i64 step) __attribute__((always_inline)) {
          for (int f = 0; f < filters; ++f) {
            for (int i = 0; i < together; ++i)
              to[f * together + i] = widen(from[f * step + i * strides.channel]);
          }
        };
        strides.image == 1 ? copy(1) : copy(strides.image);
      }
    }
  }

  // To [panel][tap][channel][filter], but for narrow panels.
  Block pack_weights() const {
    const i64 panel_size = depth_ * loops_.panel;
    Block packed = take_block(all_panels_ * panel_size * sizeof(Value));
    parallel_for(all_panels_, threads_for(all_panels_ * panel_size, 1 << 15), [&](int panel, int) {
      Value* to = static_cast<Value*>(packed.get()) + panel * panel_size;
      const int together = std::max(channels_together(panel), 1);
      const int width = channels_together(panel) > 0 ? loops_.panel / 2 : loops_.panel;
      if (filters_in(panel) * together < width) std::fill_n(to, depth_ / together * width, 0);
      if (together == 4) return gather_weights<4>(panel, width, to);
      if (together == 2) return gather_weights<2>(panel, width, to);
      if (!transpose_weights(panel, width, to)) gather_weights<1>(panel, width, to);
    });
    return packed;
  }

  const Layer& layer_;
  const ConvParams& params_;
  const Extent& extent_;
  const ConvLoops& loops_;
  int panels_;  // in a group
  int all_panels_;
  i64 depth_;
  int joined_;  // taps
  std::vector<Value> zeros_;
  Buffer<Value> widened_;
  const Value* weights_ = nullptr;
  Image x_{};
  std::vector<i64> offsets_;  // [tap][pixel], in x_, of a tile within one row
};

}  // namespace vicino::cpu
