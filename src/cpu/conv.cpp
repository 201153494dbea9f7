#include "cpu/conv.hpp"

#include <algorithm>
#include <vector>

#include "conv/activation.hpp"
#include "cpu/buffer.hpp"
#include "cpu/parallel.hpp"

namespace vicino::cpu {
namespace {

using namespace kernels;

// Computes tiles of a few pixels by a panel of filters. A tile reads its pixels through pointers,
// one for each tap, so no im2col matrix is built. A depthwise layer is one wide group instead,
// whose panels take channels along with their filters.
template <class T, class Out>
class Convolution {
  using Value = Widened<T>;

 public:
  Convolution(const ConvProblem& problem, const ConvLoops& loops)
      : layer_(problem.layer),
        params_(problem.params),
        extent_(params_.extent),
        loops_(loops),
        depthwise_(layer_.channels == 1 && layer_.filters == 1),
        filters_(depthwise_ ? layer_.groups : layer_.filters),
        panels_(ceil_div(filters_, loops.panel)),
        all_panels_(depthwise_ ? panels_ : panels_ * layer_.groups),
        depth_(i64{layer_.taps()} * layer_.channels),
        threads_(threads_for(i64{extent_.out_pixels()} * all_panels_ * depth_, 1 << 15)),
        zeros_(round_up(layer_.groups * layer_.channels, loops.panel)) {}

  void run() {
    widen_input();
    pack_weights();
    // A task's pixels and one panel of weights stay in the cache together.
    const int strip =
        loops_.pixels * clamp(extent_.out_pixels() / (loops_.pixels * 8 * threads_), 1, 16);
    parallel_for(ceil_div(extent_.out_pixels(), strip), threads_, [&](int task, int) {
      compute(task * strip, std::min(strip, extent_.out_pixels() - task * strip));
    });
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
      for (int x = 0; x < extent_.width; ++x) {
        const Pixel pixel{row / extent_.height, row % extent_.height, x};
        const T* from = &params_.x.template at<T>(pixel, 0);
        Value* to = &x_.at<Value>(pixel, 0);
        const i64 step = params_.x.strides.channel;
        for (int c = 0; c < channels; ++c) to[c] = widen(from[c * step]);
        std::fill(to + channels, to + padded, 0);
      }
    });
  }

  int first_filter(int panel) const {
    return panel / panels_ * filters_ + panel % panels_ * loops_.panel;
  }
  int filters_in(int panel) const {
    return std::min(loops_.panel, filters_ - panel % panels_ * loops_.panel);
  }

  // To [panel][tap][channel][filter].
  void pack_weights() {
    const i64 panel_size = depth_ * loops_.panel;
    weights_ = Buffer<Value>(all_panels_ * panel_size);
    parallel_for(all_panels_, threads_for(all_panels_ * panel_size, 1 << 15), [&](int panel, int) {
      Value* to = &weights_[panel * panel_size];
      const int count = filters_in(panel);
      const i64 step = params_.weight.strides.image;
      for (int tap = 0; tap < layer_.taps(); ++tap) {
        const Pixel first{first_filter(panel), tap / layer_.x.taps, tap % layer_.x.taps};
        for (int c = 0; c < layer_.channels; ++c, to += loops_.panel) {
          const T* from = &params_.weight.template at<T>(first, c);
          for (int f = 0; f < count; ++f) to[f] = widen(from[f * step]);
          std::fill(to + count, to + loops_.panel, 0);
        }
      }
    });
  }

  const Value* input_under(const Pixel& out, int ty, int tx) const {
    const int y = out.y * layer_.y.stride - extent_.pad_top + ty * layer_.y.dilation;
    const int x = out.x * layer_.x.stride - extent_.pad_left + tx * layer_.x.dilation;
    const bool inside = y >= 0 && y < extent_.height && x >= 0 && x < extent_.width;
    return inside ? &x_.at<Value>({out.image, y, x}, 0) : zeros_.data();
  }

  void compute(int first_pixel, int count) const {
    const int rows = loops_.pixels;
    const int tiles = ceil_div(count, rows);
    std::vector<Pixel> pixels(tiles * rows);
    std::vector<const Value*> inputs(pixels.size() * layer_.taps());  // [tile][tap][pixel]
    for (int i = 0; i < tiles * rows; ++i) {
      pixels[i] = Pixel::numbered(first_pixel + std::min(i, count - 1), extent_.out_height,
                                  extent_.out_width);
      const Value** next = &inputs[i64{i} / rows * rows * layer_.taps() + i % rows];
      for (int ty = 0; ty < layer_.y.taps; ++ty) {
        for (int tx = 0; tx < layer_.x.taps; ++tx, next += rows)
          *next = input_under(pixels[i], ty, tx);
      }
    }

    std::vector<Value> sums(rows * loops_.panel);
    for (int panel = 0; panel < all_panels_; ++panel) {
      for (int tile = 0; tile < tiles; ++tile) {
        const ConvTile<Value> work{
            .inputs = &inputs[i64{tile} * rows * layer_.taps()],
            .first_channel = depthwise_ ? first_filter(panel) : panel / panels_ * layer_.channels,
            .taps = layer_.taps(),
            .channels = layer_.channels,
            .depthwise = depthwise_,
            .weights = &weights_[panel * depth_ * loops_.panel],
            .sums = sums.data()};
        if constexpr (same<Value, int>) {
          loops_.multiply_int32(work);
        } else {
          loops_.multiply_float32(work);
        }
        for (int i = 0; i < std::min(rows, count - tile * rows); ++i) {
          finish(pixels[tile * rows + i], first_filter(panel), filters_in(panel),
                 &sums[i * loops_.panel]);
        }
      }
    }
  }

  void finish(const Pixel& pixel, int filter, int count, Value* sums) const {
    const auto add = [&](const Image& addend, const Pixel& at) {
      const Out* from = &addend.at<Out>(at, filter);
      const i64 step = addend.strides.channel;
      for (int f = 0; f < count; ++f) sums[f] += widen(from[f * step]);
    };
    if (layer_.bias) add(params_.bias, {});
    if (layer_.residual) add(params_.residual, pixel);
    if (const Nonlinearity activation = layer_.activation; activation != Nonlinearity::none) {
      for (int f = 0; f < count; ++f) sums[f] = activate(activation, sums[f]);
    }
    Out* to = &params_.out.template at<Out>(pixel, filter);
    const i64 step = params_.out.strides.channel;
    for (int f = 0; f < count; ++f) to[f * step] = narrow<Out>(sums[f]);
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
  int threads_;
  std::vector<Value> zeros_;
  Buffer<Value> widened_;
  Buffer<Value> weights_;
  Image x_{};
};

}  // namespace

void conv2d(const ConvProblem& problem, const VectorLoops& loops) {
  with_conv_types(problem.layer.type, [&]<class T, class Out>(T, Out) {
    Convolution<T, Out>(problem, *loops.conv).run();
  });
}

}  // namespace vicino::cpu
