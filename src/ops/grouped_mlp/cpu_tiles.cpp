#include "ops/grouped_mlp/cpu_tiles.hpp"

#include <cmath>

namespace vicino::cpu {

using namespace kernels;

Panels::Panels(const float* matrix, int columns, int depth, int column_step, int k_step, int panel)
    : depth(depth), width(round_up(columns, panel)), values(i64{width} * depth) {
  for (i64 j = 0; j < columns; ++j) {
    float* to = &values[j / panel * panel * depth + j % panel];
    for (i64 k = 0; k < depth; ++k) to[k * panel] = matrix[j * column_step + k * k_step];
  }
}

DenseLayer::DenseLayer(const MlpLayer& given, const ConvLoops& loops)
    : given(given),
      filters(given.filters()),
      weights(floats(given.weight), filters, given.channels(), given.channels(), 1, loops.panel),
      width(weights.width),
      bias(floats(given.bias)),
      mean(filters),
      inverse_deviation(filters),
      scale(filters) {}

void DenseLayer::set_statistics(const float* means, const float* variances) {
  for (int f = 0; f < filters; ++f) {
    mean[f] = means[f];
    inverse_deviation[f] = static_cast<float>(1 / std::sqrt(variances[f] + given.epsilon));
    scale[f] = inverse_deviation[f] * floats(given.gain)[f];
  }
}

MlpTiles::RowTile::RowTile(const MlpTiles& all)
    : steps(tile_rows), all_(all), zeros_(all.loops.panel) {
  for (const DenseLayer& layer : all.layers) {
    sums.emplace_back(tile_rows * layer.width);
    if (&layer != &all.layers.back()) activations.emplace_back(tile_rows * layer.width);
  }
}

void MlpTiles::RowTile::multiply(const float* in, int in_pitch, const Panels& panels,
                                 float* out) const {
  const ConvLoops& loops = all_.loops;
  std::array<const float*, tile_rows> inputs{};
  for (int i = 0; i < tile_rows; ++i) inputs[i] = in + i64{i} * in_pitch;
  for (i64 column = 0; column < panels.width; column += loops.panel) {
    for (i64 row = 0; row < std::ssize(rows); row += loops.pixels) {
      loops.multiply_float32({.first_channel = 0,
                              .taps = 1,
                              .channels = panels.depth,
                              .depthwise = false,
                              .weights = &panels.values[column * panels.depth],
                              .bias = zeros_.data(),
                              .activation = Nonlinearity::none,
                              .inputs = &inputs[row],
                              .out = out + row * panels.width + column,
                              .pitch = panels.width});
    }
  }
}

// Steps are taken in the coordinates' own type, so they are as exact far from the origin.
void MlpTiles::RowTile::gather() {
  const GroupedRows& given = all_.given;
  const auto take_steps = [&]<class Scalar>(Scalar) {
    const auto* points = static_cast<const Scalar*>(given.points.data);
    const auto* centres = static_cast<const Scalar*>(given.centres.data);
    for (std::size_t i = 0; i < rows.size(); ++i) {
      for (int axis = 0; axis < 3; ++axis) {
        steps[i][axis] = static_cast<float>(points[3 * rows[i].point + axis] -
                                            centres[i64{3} * rows[i].query + axis]);
      }
    }
  };
  given.points.dtype == DType::float64 ? take_steps(double{}) : take_steps(float{});

  const DenseLayer& first = all_.layers[0];
  multiply(steps[0].data(), 3, first.weights, sums[0].data());
  for (std::size_t i = 0; given.projected && i < rows.size(); ++i) {
    const float* from = floats(*given.projected) + rows[i].point * first.filters;
    float* to = &sums[0][i * first.width];
#pragma omp simd
    for (int f = 0; f < first.filters; ++f) to[f] += from[f];
  }
}

void MlpTiles::RowTile::compute(int last) {
  gather();
  for (int number = 0; number < last; ++number) {
    const DenseLayer& layer = all_.layers[number];
    for (std::size_t i = 0; i < rows.size(); ++i) {
      const float* from = &sums[number][i * layer.width];
      float* to = &activations[number][i * layer.width];
#pragma omp simd
      for (int f = 0; f < layer.filters; ++f) {
        const float value = layer.normed(from[f], f);
        to[f] = masked(!(value <= 0), value);
      }
    }
    multiply(activations[number].data(), layer.width, all_.layers[number + 1].weights,
             sums[number + 1].data());
  }
}

MlpTiles::MlpTiles(const ops::GroupedMlp& call)
    : given(call.rows), first_rows{0}, first_queries_{0} {
  constexpr i64 most_tasks = 64;
  layers.reserve(call.layers.size());
  for (const MlpLayer& layer : call.layers) layers.emplace_back(layer, loops);
  for (const int count :
       std::span(static_cast<const int*>(given.counts.data), element_count(given.counts))) {
    first_rows.push_back(first_rows.back() + count);
    copies += count > 0 ? static_cast<double>(given.indices.shape[2]) : 0;
  }
  const i64 share = std::max<i64>(ceil_div(first_rows.back(), most_tasks), 4 * tile_rows);
  for (int query = 1; query <= queries(); ++query) {
    if (query == queries() || first_rows[query] - first_rows[first_queries_.back()] >= share) {
      first_queries_.push_back(query);
    }
  }
}

GroupedRow MlpTiles::row(int query, int slot) const {
  const i64 cap = given.indices.shape[2];
  const i64 index = static_cast<const int*>(given.indices.data)[query * cap + slot];
  const i64 repeats = slot == 0 ? cap - (first_rows[query + 1] - first_rows[query]) : 0;
  return {query, slot, query / given.centres.shape[1] * given.points.shape[1] + index,
          static_cast<float>(1 + repeats)};
}

void MlpTiles::for_each(const std::function<void(int, RowTile&)>& visit) const {
  const int threads = threads_for(tasks(), 1);
  std::vector<std::optional<RowTile>> tiles(threads);
  parallel_for(tasks(), threads, [&](int task, int thread) {
    RowTile& tile = tiles[thread] ? *tiles[thread] : tiles[thread].emplace(*this);
    const auto hand_over = [&] {
      check_interrupt();
      visit(task, tile);
      tile.first_row += std::ssize(tile.rows);
      tile.rows.clear();
    };
    tile.first_row = first_rows[first_queries_[task]];
    for (int query = first_queries_[task]; query < first_queries_[task + 1]; ++query) {
      for (int slot = 0; slot < first_rows[query + 1] - first_rows[query]; ++slot) {
        tile.rows.push_back(row(query, slot));
        if (tile.rows.size() == tile_rows) hand_over();
      }
    }
    if (!tile.rows.empty()) hand_over();
  });
}

}  // namespace vicino::cpu
