// One pass for each layer, from the last to the first. It computes the activations again, and takes
// the gradient of that layer's norm from the pass before, through one array with a row for each
// neighbour. The last layer's enters only at each maximum's winner. Sums run in a fixed order.
#include "ops/grouped_mlp/cpu_tiles.hpp"

namespace vicino::cpu {
namespace {

using namespace kernels;
using RowTile = MlpTiles::RowTile;

// The gradients of a norm's bias and of its gain.
struct NormSums {
  explicit NormSums(int filters) : of_bias(filters), of_gain(filters) {}

  void add(const NormSums& part) {
    for (std::size_t f = 0; f < of_bias.size(); ++f) {
      of_bias[f] += part.of_bias[f];
      of_gain[f] += part.of_gain[f];
    }
  }

  // `slopes` are those of the norm's result.
  void add(const DenseLayer& layer, const float* slopes, const float* sums) {
#pragma omp simd
    for (int f = 0; f < layer.filters; ++f) {
      of_bias[f] += slopes[f];
      of_gain[f] += slopes[f] * (sums[f] - layer.mean[f]) * layer.inverse_deviation[f];
    }
  }

  std::vector<double> of_bias, of_gain;
};

class Backward {
 public:
  explicit Backward(const ops::GroupedMlp& forward)
      : forward_(forward), tiles_(forward), last_(static_cast<int>(forward.layers.size()) - 1) {
    const float* means = floats(forward.outputs[1]);
    for (DenseLayer& layer : tiles_.layers) {
      layer.set_statistics(means, means + forward.outputs[1].shape[1]);
      means += layer.filters;
      if (&layer == &tiles_.layers[0] || &layer != &tiles_.layers[last_])
        pitch_ = std::max(pitch_, layer.filters);
    }
    slopes_ = Buffer<float>(tiles_.first_rows.back() * pitch_);
  }

  // `end` is past the last of the parameters' gradients.
  void through_layers(float* end) {
    NormSums sums = through_maxima();
    for (int number = last_; number >= 0; --number) {
      const DenseLayer& layer = tiles_.layers[number];
      std::ranges::copy(sums.of_bias, end -= layer.filters);
      std::ranges::copy(sums.of_gain, end -= layer.filters);
      sums = through_layer(number, sums, end -= element_count(layer.given.weight));
    }
  }

  // Each task has one cloud's share of the channels, or its coordinates.
  void to_inputs(float* of_projected, float* of_points, float* of_centres) const {
    constexpr int slice = 32;
    const GroupedRows& given = tiles_.given;
    const int filters = tiles_.layers[0].filters;
    const int slices = of_projected == nullptr ? 0 : ceil_div(filters, slice);
    const int each = slices + (of_points != nullptr ? 1 : 0);
    const auto tasks = static_cast<int>(given.points.shape[0]) * each;
    parallel_for(tasks, threads_for(tasks, 1), [&](int task, int) {
      const int first = task % each * slice;
      for_each_row_of(task / each, [&](const GroupedRow& row, const float* slopes) {
        if (task % each == slices)
          return move_ends(slopes, of_points + 3 * row.point, of_centres + i64{3} * row.query);
        float* to = of_projected + row.point * filters;
#pragma omp simd
        for (int f = first; f < std::min(filters, first + slice); ++f) to[f] += slopes[f];
      });
    });
  }

 private:
  NormSums through_maxima() {
    const DenseLayer& layer = tiles_.layers[last_];
    const float* given = floats(forward_.outputs[0]);
    const float* best = floats(forward_.outputs[3]);
    of_maxima_ = Buffer<float>(element_count(forward_.outputs[0]));
    NormSums sums(layer.filters);
    for (int query = 0; query < tiles_.queries(); ++query) {
      if (tiles_.first_rows[query] == tiles_.first_rows[query + 1]) continue;
      const i64 at = i64{query} * layer.filters;
      for (int f = 0; f < layer.filters; ++f)
        of_maxima_[at + f] = masked(!(layer.normed(best[at + f], f) <= 0), given[at + f]);
      sums.add(layer, &of_maxima_[at], best + at);
    }
    return sums;
  }

  // Writes the weight's gradient, and returns the sums of the norm before.
  NormSums through_layer(int number, const NormSums& sums, float* of_weight) {
    const DenseLayer& layer = tiles_.layers[number];
    const int channels = layer.given.channels();
    const Panels transposed(floats(layer.given.weight), channels, layer.filters, 1, channels,
                            tiles_.loops.panel);
    const NormSlopes norm(layer, sums, tiles_.copies);
    std::vector weight_parts(tiles_.tasks(),
                             std::vector<float>(i64{layer.filters} * transposed.width));
    std::vector norm_parts(tiles_.tasks(), NormSums(channels));

    tiles_.for_each([&](int task, RowTile& tile) {
      tile.compute(number);
      float* of_sums = tile.sums[number].data();
      for (std::size_t i = 0; i < tile.rows.size(); ++i) through_norm(number, norm, tile, i);
      if (number == 0) {
        add_weight_part(tile, layer, of_sums, tile.steps[0].data(), 3, weight_parts[task].data());
        for (std::size_t i = 0; i < tile.rows.size(); ++i)
          std::copy_n(of_sums + i * layer.width, layer.filters, slopes_of(tile, i));
        return;
      }
      const DenseLayer& before = tiles_.layers[number - 1];
      float* inputs = tile.activations[number - 1].data();
      add_weight_part(tile, layer, of_sums, inputs, before.width, weight_parts[task].data());
      tile.multiply(of_sums, layer.width, transposed, inputs);
      for (std::size_t i = 0; i < tile.rows.size(); ++i) {
        const float* own = &tile.sums[number - 1][i * before.width];
        const float* from = inputs + i * before.width;
        float* to = slopes_of(tile, i);
#pragma omp simd
        for (int c = 0; c < channels; ++c)
          to[c] = masked(!(before.normed(own[c], c) <= 0), from[c]);
        norm_parts[task].add(before, to, own);
      }
    });

    parallel_each(layer.filters, ceil_div(1 << 12, channels), [&](i64 f) {
      float* to = of_weight + f * channels;
      std::fill_n(to, channels, 0);
      for (const std::vector<float>& part : weight_parts) {
        for (int c = 0; c < channels; ++c) to[c] += part[f * transposed.width + c];
      }
    });
    NormSums all(channels);
    for (const NormSums& part : norm_parts) all.add(part);
    return all;
  }

  // With the batch's statistics, each copy of a row also moves them: by `level + tilt * (sum -
  // mean)`.
  struct NormSlopes {
    NormSlopes(const DenseLayer& layer, const NormSums& sums, double copies)
        : level(layer.filters), tilt(layer.filters) {
      for (int f = 0; !layer.given.mean && f < layer.filters; ++f) {
        level[f] = static_cast<float>(sums.of_bias[f] / copies);
        tilt[f] = static_cast<float>(sums.of_gain[f] / copies * layer.inverse_deviation[f]);
      }
    }

    std::vector<float> level, tilt;
  };

  // Replaces a row's sums by their gradient.
  void through_norm(int number, const NormSlopes& norm, RowTile& tile, std::size_t i) const {
    const DenseLayer& layer = tiles_.layers[number];
    const auto [query, slot, point, copies] = tile.rows[i];
    float* sums = &tile.sums[number][i * layer.width];
    const auto replace = [&, copies = copies](auto slope_at) {
#pragma omp simd
      for (int f = 0; f < layer.filters; ++f) {
        sums[f] =
            layer.scale[f] *
            (slope_at(f) - copies * (norm.level[f] + norm.tilt[f] * (sums[f] - layer.mean[f])));
      }
    };
    if (number < last_) return replace([slopes = slopes_of(tile, i)](int f) { return slopes[f]; });
    const i64 at = i64{query} * layer.filters;
    replace([own = slot, winners = static_cast<const int*>(forward_.outputs[2].data) + at,
             slopes = &of_maxima_[at]](int f) { return masked(winners[f] == own, slopes[f]); });
  }

  // part[filter][channel] += the sums' gradient, transposed, times the layer's inputs.
  void add_weight_part(const RowTile& tile, const DenseLayer& layer, const float* of_sums,
                       const float* inputs, int pitch, float* part) const {
    const int panel = tiles_.loops.panel;
    const int channels = layer.given.channels();
    const auto rows = static_cast<int>(tile.rows.size());
    std::vector<const float*> columns(layer.filters);
    std::vector<float*> outputs(layer.filters);
    for (int f = 0; f < layer.filters; ++f) {
      columns[f] = of_sums + f;
      outputs[f] = part + i64{f} * round_up(channels, panel);
    }
    std::vector<float> packed(i64{rows} * panel);
    for (int first = 0; first < channels; first += panel) {
      for (i64 i = 0; i < rows; ++i)
        std::copy_n(inputs + i * pitch + first, std::min(panel, channels - first),
                    &packed[i * panel]);
      tiles_.loops.add_products({.count = layer.filters,
                                 .depth = rows,
                                 .inputs = columns.data(),
                                 .step = layer.width,
                                 .panel = packed.data(),
                                 .outputs = outputs.data(),
                                 .first_column = first});
    }
  }

  template <class Visit>
  void for_each_row_of(int cloud, Visit visit) const {
    const auto queries = static_cast<int>(tiles_.given.centres.shape[1]);
    for (int query = cloud * queries; query < (cloud + 1) * queries; ++query) {
      check_interrupt();
      const i64 first = tiles_.first_rows[query];
      for (int slot = 0; first + slot < tiles_.first_rows[query + 1]; ++slot) {
        visit(tiles_.row(query, slot), &slopes_[(first + slot) * pitch_]);
      }
    }
  }

  void move_ends(const float* slopes, float* of_point, float* of_centre) const {
    const DenseLayer& first = tiles_.layers[0];
    for (int axis = 0; axis < 3; ++axis) {
      float slope = 0;
      for (int f = 0; f < first.filters; ++f)
        slope += slopes[f] * floats(first.given.weight)[3 * f + axis];
      of_point[axis] += slope;
      of_centre[axis] -= slope;
    }
  }

  float* slopes_of(const RowTile& tile, std::size_t i) const {
    return &slopes_[(tile.first_row + i) * pitch_];
  }

  const ops::GroupedMlp& forward_;
  MlpTiles tiles_;
  int last_;
  int pitch_ = 0;
  Buffer<float> slopes_;
  Buffer<float> of_maxima_;  // past the ReLU
};

}  // namespace
}  // namespace vicino::cpu

void vicino::ops::GroupedMlpGradient::on_cpu(Buffers& buffers) const {
  const auto cleared = [&](int number) {
    cpu::fill(buffers.output(number), 0, element_count(outputs[number]) * sizeof(float));
    return is_empty(outputs[number]) ? nullptr : buffers.output<float>(number);
  };
  cpu::Backward backward(forward);
  backward.through_layers(buffers.output<float>(0) + element_count(outputs[0]));
  backward.to_inputs(cleared(1), cleared(2), cleared(3));
}
