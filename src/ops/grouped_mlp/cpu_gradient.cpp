// One pass for each layer, from the last to the first. It computes the activations again, and takes
// the gradient of that layer's norm from the pass before, through one array with a row for each
// neighbour. The last layer's enters only at each maximum's winner. Sums run in a fixed order.
#include "ops/grouped_mlp/cpu_tiles.hpp"

namespace vicino::cpu {
namespace {

using namespace kernels;
using RowTile = MlpTiles::RowTile;

// What MlpWeights::through_norm takes.
struct NormSums {
  explicit NormSums(int filters) : totals(filters), moments(filters) {}

  void add(const NormSums& part) {
    for (std::size_t f = 0; f < totals.size(); ++f) {
      totals[f] += part.totals[f];
      moments[f] += part.moments[f];
    }
  }

  // Takes one row's gradient through the activation, and adds it.
  void add(const DenseLayer& layer, const float* sums, const float* of_outputs, float* kept) {
    const float slope = layer.slope;
#pragma omp simd
    for (int f = 0; f < layer.filters; ++f) {
      kept[f] = rectified(of_outputs[f], layer.normed(sums[f], f), slope);
      totals[f] += kept[f];
      moments[f] += kept[f] * (sums[f] - layer.mean[f]);
    }
  }

  std::vector<double> totals, moments;
};

NormSums total_of(const std::vector<NormSums>& parts, int filters) {
  NormSums all(filters);
  for (const NormSums& part : parts) all.add(part);
  return all;
}

class Backward {
 public:
  Backward(const ops::GroupedMlp& forward, float* of_parameters)
      : forward_(forward),
        mlp_(forward.mlp),
        tiles_(forward, mlp_),
        last_(mlp_.shape.depth - 1),
        winners_(Winners::in(forward.outputs[2].data, element_count(forward.outputs[0]))),
        of_parameters_(of_parameters) {
    for (DenseLayer& layer : tiles_.layers) {
      layer.read_norms(mlp_);
      if (layer.number == 0 || layer.number < last_) pitch_ = std::max(pitch_, layer.filters);
    }
    kept_ = Buffer<float>(i64{tiles_.tasks.count} * pitch_);
  }

  // It leaves the gradient of the first layer's sums.
  void through_layers() {
    NormSums sums = through_maxima();
    for (int number = last_; number >= 0; --number) sums = through_layer(number, sums);
  }

  void to_features(const InputGradients& gradients) const {
    for (const Projection& part : tiles_.projections)
      through(part, part.end == &GroupedRow::point ? gradients.features : gradients.query_features);
  }

  void to_coordinates(const InputGradients& gradients) const {
    if (gradients.points.data == nullptr) return;
    const Groups& groups = tiles_.groups;
    const float* weight = mlp_.weight(0);
    const i64 channels = mlp_.shape.channels(0);
    const auto add = [](const AnyFloats& to, i64 at, float term) {
      if (to.data != nullptr) to.set(at, to.get(at) + term);
    };
    parallel_each(groups.clouds, 1, [&](int cloud) {
      for_each_row_of(cloud, [&](const GroupedRow& row, const float* of_sums) {
        for (int axis = 0; axis < 3; ++axis) {
          float sum = 0;
          for (int f = 0; f < tiles_.layers[0].filters; ++f)
            sum += of_sums[f] * weight[f * channels + axis];
          add(gradients.points, i64{3} * row.point + axis, sum * groups.position_scale);
          add(gradients.queries, i64{3} * row.query + axis, -sum * groups.position_scale);
        }
      });
    });
  }

 private:
  NormSums through_maxima() {
    const DenseLayer& layer = tiles_.layers[last_];
    const Tasks tasks(tiles_.groups.all_queries());
    of_maxima_ = Buffer<float>(element_count(forward_.outputs[0]));
    std::vector parts(tasks.size, NormSums(layer.filters));
    parallel_each(tasks.size, 1, [&](int task) {
      for (int query = tasks.begin(task); query < tasks.end(task); ++query) {
        if (tiles_.is_empty(query)) continue;
        const i64 at = i64{query} * layer.filters;
        float* of_query = &of_maxima_[at];
        with_stored(mlp_.shape.type, [&]<class T>(T) {
          const T* of_outputs = static_cast<const T*>(forward_.outputs[0].data) + at;
          for (int f = 0; f < layer.filters; ++f)
            of_query[f] = static_cast<float>(widen(of_outputs[f]));
        });
        parts[task].add(layer, winners_.sums + at, of_query, of_query);
      }
    });
    return total_of(parts, layer.filters);
  }

  struct Slopes {
    std::vector<float> level, tilt;  // as in NormSlopes
  };

  // Writes the gradient of the layer's parameters, and returns the sums of the norm before.
  NormSums through_layer(int number, const NormSums& sums) {
    const DenseLayer& layer = tiles_.layers[number];
    Slopes slopes;
    for (int f = 0; f < layer.filters; ++f) {
      const NormSlopes of_filter =
          mlp_.norms(number).through_norm(f, sums.totals[f], sums.moments[f], of_parameters_);
      slopes.level.push_back(of_filter.level);
      slopes.tilt.push_back(of_filter.tilt);
    }
    const int channels = mlp_.shape.channels(number);
    const Panels transposed(mlp_.weight(number), layer.channels, layer.filters, 1, channels);
    WeightParts of_weight(tiles_.tasks.size, layer.filters, layer.channels);
    std::vector norm_parts(tiles_.tasks.size, NormSums(layer.channels));

    tiles_.for_each([&](int task, RowTile& tile) {
      const auto count = static_cast<int>(tile.rows.size());
      tile.compute(number);
      for (int i = 0; i < count; ++i) through_norm(layer, slopes, tile, i);
      of_weight.add(task, tile.sums_of(number), tile.inputs_of(number));
      if (number == 0) {
        for (int i = 0; i < count; ++i)
          std::copy_n(&tile.sums[0][i * layer.width], layer.filters, kept(tile.first_row + i));
        return;
      }
      const DenseLayer& before = tiles_.layers[number - 1];
      transposed.multiply(tile.sums_of(number), tile.inputs[number].data());
      for (int i = 0; i < count; ++i) {
        norm_parts[task].add(before, &tile.sums[number - 1][i * before.width],
                             &tile.inputs[number][i * before.width], kept(tile.first_row + i));
      }
    });
    of_weight.write(of_parameters_ + mlp_.shape.first_parameter(number), channels);
    return total_of(norm_parts, layer.channels);
  }

  // Replaces a row's sums by their gradient.
  void through_norm(const DenseLayer& layer, const Slopes& slopes, RowTile& tile, int i) const {
    float* sums = &tile.sums[layer.number][i * layer.width];
    const int row = tile.first_row + i;
    const auto replace = [&, copies = tile.rows[i].copies](auto gradient_at) {
#pragma omp simd
      for (int f = 0; f < layer.filters; ++f) {
        const float moved = slopes.level[f] + slopes.tilt[f] * (sums[f] - layer.mean[f]);
        sums[f] = layer.scale[f] * (gradient_at(f) - copies * moved);
      }
    };
    if (layer.number < last_)
      return replace([of_filter = kept(row)](int f) { return of_filter[f]; });
    const i64 at = i64{tile.rows[i].query} * layer.filters;
    replace([row, winners = winners_.rows + at, of_filter = &of_maxima_[at]](int f) {
      return choose(winners[f] == row, of_filter[f], 0.0F);
    });
  }

  // Its products are replaced by their gradient. Each task has a share of one cloud's filters.
  void through(const Projection& part, const AnyFloats& of_features) const {
    constexpr int slice = 32;
    const DenseLayer& first = tiles_.layers[0];
    const int slices = ceil_div(first.filters, slice);
    const auto of_products = [&](i64 place) { return &part.products[place * first.width]; };
    fill(of_products(0), 0, std::ssize(part.used) * first.width * sizeof(float));
    parallel_each(i64{tiles_.groups.clouds} * slices, 1, [&](i64 task) {
      const int begin = static_cast<int>(task % slices) * slice;
      const int end = std::min(first.filters, begin + slice);
      for_each_row_of(static_cast<int>(task / slices),
                      [&](const GroupedRow& row, const float* of_sums) {
                        float* to = of_products(part.places[row.*part.end]);
#pragma omp simd
                        for (int f = begin; f < end; ++f) to[f] += of_sums[f];
                      });
    });

    const int channels = mlp_.shape.channels(0);
    const int width = padded_width(part.channels);
    const float* weight = mlp_.weight(0) + part.first_column;
    std::vector<float> columns(i64{first.filters} * part.channels);
    // A query's features also enter each of its rows' differences, whose columns come just before.
    const bool subtracts = mlp_.shape.relative && part.end == &GroupedRow::query;
    for (i64 f = 0; f < first.filters; ++f) {
      for (i64 c = 0; c < part.channels; ++c) {
        const float* at = weight + f * channels + c;
        columns[f * part.channels + c] = *at - (subtracts ? at[-part.channels] : 0);
      }
    }
    const Panels transposed(columns.data(), part.channels, first.filters, 1, part.channels);
    WeightParts of_weight(Tasks(static_cast<int>(part.used.size())).size, first.filters,
                          part.channels);
    part.for_each([&](int task, int place, const RowBlock& values) {
      const RowBlock of_sums{of_products(place), values.count, first.width};
      if (part.is_multiplied) of_weight.add(task, of_sums, values);
      if (of_features.data == nullptr) return;
      const Buffer<float> result(tile_rows * width);
      transposed.multiply(of_sums, result.data());
      with_stored(of_features.type, [&]<class T>(T) {
        for (int i = 0; i < values.count; ++i) {
          T* to = static_cast<T*>(of_features.data) + i64{part.used[place + i]} * part.channels;
          for (int c = 0; c < part.channels; ++c) to[c] = narrow<T>(result[i * width + c]);
        }
      });
    });
    if (part.is_multiplied) of_weight.write(of_parameters_ + part.first_column, channels);
  }

  template <class Visit>
  void for_each_row_of(int cloud, Visit visit) const {
    const int queries = tiles_.groups.queries;
    for (int row = tiles_.first_rows[cloud * queries];
         row < tiles_.first_rows[(cloud + 1) * queries]; ++row) {
      if (row % 4096 == 0) check_interrupt();
      visit(tiles_.rows[row], kept(row));
    }
  }

  float* kept(i64 row) const { return &kept_[row * pitch_]; }

  const ops::GroupedMlp& forward_;
  const MlpWeights& mlp_;
  MlpTiles tiles_;
  int last_;
  Winners winners_;
  float* of_parameters_;
  int pitch_ = 0;
  Buffer<float> kept_;
  Buffer<float> of_maxima_;  // past the activation
};

}  // namespace
}  // namespace vicino::cpu

void vicino::ops::GroupedMlpGradient::on_cpu(Buffers& buffers) const {
  for (int i = 1; i < std::ssize(outputs); ++i)
    cpu::fill(buffers.output(i), 0, element_count(outputs[i]) * size_of(outputs[i].dtype));
  cpu::Backward backward(forward, buffers.output<float>(0));
  backward.through_layers();
  backward.to_features(input_gradients(outputs, buffers));
  backward.to_coordinates(input_gradients(outputs, buffers));
}
