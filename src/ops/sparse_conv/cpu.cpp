// Each tap's pairs are listed and multiplied as dense tiles, so no work goes to missing neighbours.
#include <algorithm>
#include <vector>

#include "cpu/buffer.hpp"
#include "cpu/packed_matrix.hpp"
#include "cpu/parallel.hpp"
#include "cpu/product_loops.hpp"
#include "ops/product_type.hpp"
#include "ops/sparse_conv/sparse_conv.hpp"
#include "ptx/convert.hpp"

namespace vicino::cpu {
namespace {

using namespace kernels;

// The pairs of one tap among some rows.
struct PairList {
  explicit PairList(int most) : inputs(most + 1), outputs(most + 1) {}

  void add(const Pairs pairs, int tap, int begin, int end) {
    int found = count;
    for (int row = begin; row < end; ++row) {
      const int input = pairs.table.at<int>(tap, row);
      inputs[found] = input;
      outputs[found] = row;
      found += static_cast<u32>(input) < static_cast<u32>(pairs.inputs);  // without a branch
    }
    count = found;
  }

  Buffer<int> inputs;
  Buffer<int> outputs;
  int count = 0;
};

template <class T>
class Convolution {
 public:
  Convolution(const SparseLayer& layer, const SparseConvParams& params, const ConvLoops& loops)
      : layer_(layer),
        params_(params),
        loops_(loops),
        width_(round_up(layer.filters, loops.panel)),
        bias_(width_) {
    widen_features();
    params.float_weights ? pack_weights<float>() : pack_weights<T>();
    if (!layer.finish.affine) return;
    scales_.resize(width_);
    widen_row<float>(scales_.data(), params.bias, 0, 0, layer.filters);
    widen_row<float>(bias_.data(), params.bias, 1, 0, layer.filters);
  }

  void run() const {
    const int rows = params_.pairs.rows;
    prefer_huge_pages(params_.out, i64{rows} * layer_.filters * sizeof(T));
    const int threads = threads_for(rows * layer_.weights(), 1 << 20);
    // A longer strip fills its tiles better, and reads the weights less often.
    const int strip = round_up(std::min(512, ceil_div(rows, 2 * threads)), loops_.pixels);
    parallel_for(ceil_div(rows, strip), threads, [&](int task, int) {
      compute(task * strip, std::min(strip, rows - task * strip));
    });
  }

 private:
  void widen_features() {
    features_ = params_.features;
    if (same<T, float> && features_.column_stride == 1) return;
    const int channels = layer_.channels;
    widened_ = Buffer<float>(i64{params_.pairs.inputs} * channels);
    parallel_each(params_.pairs.inputs, ceil_div(1 << 16, channels), [&](int row) {
      widen_row<T>(&widened_[i64{row} * channels], params_.features, row, 0, channels);
    });
    features_ = {widened_.data(), channels, 1};
  }

  // To [tap][panel][channel][filter].
  float* weights_of(int tap, int filter) const {
    return &weights_[(i64{tap} * width_ + filter) * layer_.channels];
  }

  // Reads weights of type W as a layer of type T has them.
  template <class W>
  static void read_weights(float* to, const Strided& rows, int row, int first, int count) {
    widen_row<W>(to, rows, row, first, count);
    if constexpr (!same<W, T>) {
      for (int i = 0; i < count; ++i) to[i] = widen(narrow<T>(to[i]));
    }
  }

  template <class W>
  void pack_weights() {
    if (layer_.finish.bias) read_weights<W>(bias_.data(), params_.bias, 0, 0, layer_.filters);
    const int panel = loops_.panel;
    const int panels = width_ / panel;
    weights_ = Buffer<float>(i64{layer_.taps} * width_ * layer_.channels);
    parallel_each(layer_.taps * panels, ceil_div(1 << 15, panel * layer_.channels), [&](int part) {
      const int tap = part / panels;
      const int first = part % panels * panel;
      const int count = std::min(panel, layer_.filters - first);
      const Strided& weights = params_.weight.rows;
      const Strided by_channel{&params_.weight.template at<W>(0, tap, 0), weights.column_stride,
                               weights.row_stride};
      float* to = weights_of(tap, first);
      for (int c = 0; c < layer_.channels; ++c, to += panel) {
        read_weights<W>(to, by_channel, c, first, count);
        std::fill(to + count, to + panel, 0);
      }
    });
  }

  void compute(int first_row, int count) const {
    const int tile = loops_.pixels;
    const int padded = round_up(count, tile);
    const Buffer<float> sums(i64{padded} * width_);
    std::fill_n(sums.data(), i64{padded} * width_, 0);

    PairList list(count);
    const Buffer<const float*> inputs(count);
    const Buffer<float*> outputs(count);
    for (int tap = 0; tap < layer_.taps; ++tap) {
      check_interrupt();
      list.count = 0;
      list.add(params_.pairs, tap, first_row, first_row + count);
      for (int i = 0; i < list.count; ++i) {
        inputs[i] = &features_.at<float>(list.inputs[i], 0);
        __builtin_prefetch(inputs[i]);
        outputs[i] = &sums[i64{list.outputs[i] - first_row} * width_];
      }
      for (int filter = 0; filter < width_; filter += loops_.panel) {
        loops_.add_products({.count = list.count,
                             .depth = layer_.channels,
                             .inputs = inputs.data(),
                             .step = 1,
                             .panel = weights_of(tap, filter),
                             .outputs = outputs.data(),
                             .first_column = filter});
      }
    }
    finish(sums.data(), first_row, count);
  }

  void finish(float* sums, int first_row, int count) const {
    const bool changes = layer_.finish != Finish{};
    std::vector<float> residual(layer_.finish.residual ? i64{loops_.pixels} * width_ : 0);
    const ProductLoops& products = ProductLoops::beside(loops_);
    for (int row = 0; changes && row < count; row += loops_.pixels) {
      for (int i = 0; layer_.finish.residual && i < std::min(loops_.pixels, count - row); ++i)
        widen_row<T>(&residual[i64{i} * width_], params_.residual, first_row + row + i, 0,
                     layer_.filters);
      float* at = sums + i64{row} * width_;
      products.finish({.bias = bias_.data(),
                       .scales = scales_.empty() ? nullptr : scales_.data(),
                       .activation = layer_.finish.activation,
                       .slope = layer_.finish.slope,
                       .residual = residual.empty() ? nullptr : residual.data(),
                       .out = at,
                       .pitch = width_},
                      at, width_, std::min(loops_.pixels, count - row), width_);
    }
    const int filters = layer_.filters;
    for (int row = first_row; row < first_row + count; ++row, sums += width_) {
      if (params_.pairs.is_padding(row)) std::fill_n(sums, filters, 0);
      T* out = static_cast<T*>(params_.out) + i64{row} * filters;
      for (int f = 0; f < filters; ++f) out[f] = narrow<T>(sums[f]);
    }
  }

  const SparseLayer& layer_;
  const SparseConvParams& params_;
  const ConvLoops& loops_;
  int width_;  // the filters, in whole panels
  std::vector<float> bias_;
  std::vector<float> scales_;
  Buffer<float> widened_;
  Strided features_{};
  Buffer<float> weights_;
};

// Adds one tap's products over some rows to `sums`, which is [filter][channel in whole panels].
template <class T>
void add_weight_part(const SparseLayer& layer, const WeightGradientParams& params,
                     const ConvLoops& loops, int tap, Run rows, float* sums) {
  constexpr int batch = 64;  // pairs, at least; there may be twice as many
  const int width = round_up(layer.channels, loops.panel);
  std::vector<float> features(2 * batch * width);  // [panel][pair][channel]
  const Buffer<float> gradients(2 * batch * layer.filters);
  std::vector<const float*> columns(layer.filters);
  std::vector<float*> outputs(layer.filters);
  for (int f = 0; f < layer.filters; ++f) {
    columns[f] = &gradients[f];
    outputs[f] = sums + i64{f} * width;
  }
  PairList list(2 * batch);
  for (int row = rows.begin; row < rows.end; row += batch) {
    list.add(params.pairs, tap, row, std::min(row + batch, rows.end));
    if (list.count < batch && row + batch < rows.end) continue;
    check_interrupt();
    for (int i = 0; i < list.count; ++i) {
      widen_row<T>(&gradients[i * layer.filters], params.of_output, list.outputs[i], 0,
                   layer.filters);
      for (int c = 0; c < width; c += loops.panel) {
        widen_row<T>(&features[2 * batch * c + i * loops.panel], params.features, list.inputs[i], c,
                     std::min(loops.panel, layer.channels - c));
      }
    }
    for (int c = 0; c < width; c += loops.panel) {
      loops.add_products({.count = layer.filters,
                          .depth = list.count,
                          .inputs = columns.data(),
                          .step = layer.filters,
                          .panel = &features[2 * batch * c],
                          .outputs = outputs.data(),
                          .first_column = c});
    }
    list.count = 0;
  }
}

}  // namespace

void sparse_conv(const SparseLayer& layer, const SparseConvParams& params, const ConvLoops& loops) {
  ops::with_product_type(layer.type,
                         [&]<class T>(T) { Convolution<T>(layer, params, loops).run(); });
}

void sparse_weight_gradient(const SparseLayer& layer, const WeightGradientParams& params,
                            const ConvLoops& loops) {
  const int rows = params.pairs.rows;
  const int width = round_up(layer.channels, loops.panel);
  const i64 part = i64{layer.filters} * width;
  // From the sizes alone, so that the sums do not depend on the threads.
  const auto splits = static_cast<int>(
      std::max<i64>(1, std::min<i64>({rows / 4096, 16, (8 << 20) / (part * layer.taps)})));
  const int stretch = ceil_div(rows, splits);
  const Buffer<float> parts(part * splits * layer.taps);  // [tap][split]
  ops::with_product_type(layer.type, [&]<class T>(T) {
    const int threads = threads_for(rows * layer.weights(), 1 << 20);
    parallel_for(layer.taps * splits, threads, [&](int task, int) {
      const int first = task % splits * stretch;
      std::fill_n(&parts[task * part], part, 0);
      add_weight_part<T>(layer, params, loops, task / splits,
                         {first, std::min(rows, first + stretch)}, &parts[task * part]);
    });
    parallel_each(i64{layer.filters} * layer.taps, ceil_div(1 << 16, width * splits), [&](i64 i) {
      float* sums = &parts[i % layer.taps * splits * part + i / layer.taps * width];
      for (int split = 1; split < splits; ++split) {
        for (int c = 0; c < width; ++c) sums[c] += sums[split * part + c];
      }
      for (int c = 0; c < layer.channels; ++c) params.store<T>(i * layer.channels + c, sums[c]);
    });
  });
}

}  // namespace vicino::cpu
