#include "ops/grouped_mlp/cpu_tiles.hpp"

#include <numeric>

namespace vicino::cpu {
namespace {

using namespace kernels;

int queries_a_task(const Groups& groups) { return ceil_div(1 << 14, std::max(groups.cap, 1)); }

std::vector<int> count_rows(const Groups& groups) {
  std::vector<int> firsts(groups.all_queries() + 1);
  parallel_each(groups.all_queries(), queries_a_task(groups), [&](int query) {
    int count = 0;
    for (int slot = 0; slot < groups.cap; ++slot) {
      if (groups.member(query, slot) >= 0) {
        ++count;
      } else if (groups.grouping == Grouping::listed && groups.index(query, slot) != -1) {
        fail_value("indices holds ", groups.index(query, slot), ", but a cloud has ", groups.points,
                   " points; an index must be below that, or -1 for none");
      }
    }
    firsts[query + 1] = count;
  });
  std::partial_sum(firsts.begin(), firsts.end(), firsts.begin());
  return firsts;
}

std::vector<Blend> blends_of(const GatherProblem& nearest, std::span<const GroupedRow> rows) {
  const auto blend_of = nearest.weight_type == Type::float64 ? Blend::of<double> : Blend::of<float>;
  std::vector<Blend> blends(rows.size());
  parallel_each(static_cast<int>(rows.size()), 1 << 12,
                [&](int row) { blends[row] = blend_of(nearest.params, rows[row].query); });
  return blends;
}

}  // namespace

DenseLayer::DenseLayer(const MlpWeights& mlp, int number)
    : number(number),
      filters(mlp.shape.filters[number]),
      channels(number > 0
                   ? mlp.shape.channels(number)
                   : mlp.shape.step_columns() + (mlp.shape.relative ? mlp.shape.features : 0)),
      width(padded_width(filters)),
      slope(mlp.slopes[number]),
      weights(mlp.weight(number), filters, channels, mlp.shape.channels(number), 1),
      bias(mlp.parameters + mlp.norms(number).place_of(LayerVector::bias, 0)),
      mean(filters),
      scale(filters) {}

void DenseLayer::read_norms(const MlpWeights& mlp) {
  for (int f = 0; f < filters; ++f) {
    const Norm norm = mlp.norms(number).norm(f);
    mean[f] = norm.mean;
    scale[f] = norm.scale;
  }
}

Projection::Projection(const MlpWeights& mlp, std::span<const GroupedRow> rows,
                       int GroupedRow::* end, const FeatureRows& features, int all_rows,
                       int first_column, int channels)
    : end(end),
      first_column(first_column),
      channels(channels),
      is_multiplied(!mlp.shape.relative || end == &GroupedRow::query),
      places(all_rows, -1) {
  for (const GroupedRow& row : rows) places[row.*end] = 0;
  for (int row = 0; row < all_rows; ++row) {
    if (places[row] < 0) continue;
    places[row] = static_cast<int>(used.size());
    used.push_back(row);
  }
  const i64 width = padded_width(mlp.shape.filters[0]);
  values = Buffer<float>(used.size() * channels);
  products = Buffer<float>(round_up<i64>(std::ssize(used), tile_rows) * width);
  const Panels weights(mlp.weight(0) + first_column, mlp.shape.filters[0], channels,
                       mlp.shape.channels(0), 1);
  for_each([&](int, int first, const RowBlock& block) {
    with_stored(features.values.type, [&]<class T>(T) {
      for (i64 i = first; i < first + block.count; ++i) {
        const T* from = static_cast<const T*>(features.values.data) + features.start_of(used[i]);
        for (i64 c = 0; c < channels; ++c)
          values[i * channels + c] = static_cast<float>(widen(from[c * features.column_stride]));
      }
    });
    if (is_multiplied) weights.multiply(block, &products[first * width]);
  });
}

void Projection::for_each(const std::function<void(int, int, const RowBlock&)>& visit) const {
  const Tasks tasks(static_cast<int>(used.size()));
  parallel_for(tasks.size, threads_for(tasks.size, 1), [&](int task, int) {
    for (int first = tasks.begin(task); first < tasks.end(task); first += tile_rows) {
      check_interrupt();
      visit(
          task, first,
          {&values[i64{first} * channels], std::min(tile_rows, tasks.end(task) - first), channels});
    }
  });
}

MlpTiles::RowTile::RowTile(const MlpTiles& all) : all_(all) {
  inputs.emplace_back(tile_rows * std::max(all.layers[0].channels, 1));
  for (const DenseLayer& layer : all.layers) {
    sums.emplace_back(tile_rows * layer.width);
    if (&layer != &all.layers.back()) inputs.emplace_back(tile_rows * layer.width);
  }
}

RowBlock MlpTiles::RowTile::inputs_of(int layer) const {
  return {inputs[layer].data(), static_cast<int>(rows.size()),
          layer == 0 ? all_.layers[0].channels : all_.layers[layer - 1].width};
}

RowBlock MlpTiles::RowTile::sums_of(int layer) const {
  return {sums[layer].data(), static_cast<int>(rows.size()), all_.layers[layer].width};
}

void MlpTiles::RowTile::gather() {
  const Groups& groups = all_.groups;
  const DenseLayer& first = all_.layers[0];
  for (std::size_t i = 0; groups.point_xyz != nullptr && i < rows.size(); ++i) {
    const Point<float> step = groups.wide_xyz
                                  ? Ends<double>::of(groups, rows[i]).step(groups.position_scale)
                                  : Ends<float>::of(groups, rows[i]).step(groups.position_scale);
    std::memcpy(&inputs[0][i * first.channels], &step, sizeof(step));
  }
  if (!all_.projections.empty() && !all_.projections.front().is_multiplied) {
    const Projection& of_points = all_.projections.front();
    for (std::size_t i = 0; i < rows.size(); ++i) {
      const float* neighbour = of_points.values_of(rows[i]);
      const float* centre = all_.projections.back().values_of(rows[i]);
      float* to = &inputs[0][i * first.channels + of_points.first_column];
#pragma omp simd
      for (int c = 0; c < of_points.channels; ++c) to[c] = neighbour[c] - centre[c];
    }
  }
  first.weights.multiply(inputs_of(0), sums[0].data());
  for (const Projection& part : all_.projections) {
    for (std::size_t i = 0; part.is_multiplied && i < rows.size(); ++i) {
      const Blend blend = all_.blends.empty() || part.end == &GroupedRow::query
                              ? Blend{{rows[i].*part.end, -1, -1}, {1}}
                              : all_.blends[first_row + i];
      float* to = &sums[0][i * first.width];
      for (int k = 0; k < Blend::size && blend.points[k] >= 0; ++k) {
        const float* from = &part.products[i64{part.places[blend.points[k]]} * first.width];
        const float weight = blend.weights[k];
#pragma omp simd
        for (int f = 0; f < first.filters; ++f) to[f] += weight * from[f];
      }
    }
  }
}

void MlpTiles::RowTile::compute(int last) {
  gather();
  for (int number = 0; number < last; ++number) {
    const DenseLayer& layer = all_.layers[number];
    const float slope = layer.slope;
    for (std::size_t i = 0; i < rows.size(); ++i) {
      const float* from = &sums[number][i * layer.width];
      float* to = &inputs[number + 1][i * layer.width];
#pragma omp simd
      for (int f = 0; f < layer.filters; ++f) {
        const float value = layer.normed(from[f], f);
        to[f] = rectified(value, value, slope);
      }
    }
    all_.layers[number + 1].weights.multiply(inputs_of(number + 1), sums[number + 1].data());
  }
}

MlpTiles::MlpTiles(const ops::GroupedMlp& call, const MlpWeights& mlp)
    : groups(call.groups),
      first_rows(count_rows(groups)),
      rows(first_rows.back()),
      tasks(first_rows.back()) {
  parallel_each(groups.all_queries(), queries_a_task(groups), [&](int query) {
    for (int slot = 0, row = first_rows[query]; row < first_rows[query + 1]; ++slot) {
      if (const int point = groups.member(query, slot); point >= 0)
        rows[row++] = {point, query, static_cast<float>(groups.copies(query, slot))};
    }
  });
  const MlpShape& shape = mlp.shape;
  for (int number = 0; number < shape.depth; ++number) layers.emplace_back(mlp, number);
  const std::span all(rows.data(), tasks.count);
  std::vector<GroupedRow> blended;
  if (call.nearest) {
    blends = blends_of(*call.nearest, all);
    for (const Blend& blend : blends) {
      for (const int point : blend.points) {
        if (point >= 0) blended.push_back({point, 0, 0});
      }
    }
  }
  if (shape.features > 0) {
    projections.emplace_back(mlp, call.nearest ? std::span(blended) : all, &GroupedRow::point,
                             call.features, groups.all_points(), shape.step_columns(),
                             shape.features);
  }
  if (shape.query_features > 0) {
    projections.emplace_back(mlp, all, &GroupedRow::query, call.query_features,
                             groups.all_queries(), shape.step_columns() + shape.features,
                             shape.query_features);
  }
}

void MlpTiles::for_each(const std::function<void(int, RowTile&)>& visit) const {
  const int threads = threads_for(tasks.size, 1);
  std::vector<std::optional<RowTile>> tiles(threads);
  parallel_for(tasks.size, threads, [&](int task, int thread) {
    RowTile& tile = tiles[thread] ? *tiles[thread] : tiles[thread].emplace(*this);
    for (int first = tasks.begin(task); first < tasks.end(task); first += tile_rows) {
      check_interrupt();
      tile.first_row = first;
      tile.rows = std::span(&rows[first], std::min(tile_rows, tasks.end(task) - first));
      visit(task, tile);
    }
  });
}

}  // namespace vicino::cpu
