// A layer that takes the batch's statistics costs a pass over the rows, which computes the layers
// before it again. The last layer's pass also finds the maxima: a norm and an activation keep or
// reverse the order of its sums, so they need only meet the winner.
#include <cmath>

#include "ops/grouped_mlp/cpu_tiles.hpp"

namespace vicino::cpu {
namespace {

using namespace kernels;
using RowTile = MlpTiles::RowTile;

// Of each filter. Parts are merged by their means, so nothing cancels however far those are from 0.
class Spread {
 public:
  explicit Spread(int filters) : means_(filters), squares_(filters) {}

  void add(std::span<const GroupedRow> rows, const float* sums, int pitch) {
    const auto filters = static_cast<int>(means_.size());
    std::vector<float> offsets(filters);
    std::vector<float> squares(filters);
    Spread part(filters);
    for (std::size_t i = 0; i < rows.size(); ++i) {
      const float* row = sums + i * pitch;
      const float copies = rows[i].copies;
      part.count_ += copies;
#pragma omp simd
      for (int f = 0; f < filters; ++f) offsets[f] += copies * (row[f] - sums[f]);
    }
    for (float& offset : offsets) offset /= static_cast<float>(part.count_);
    for (std::size_t i = 0; i < rows.size(); ++i) {
      const float* row = sums + i * pitch;
      const float copies = rows[i].copies;
#pragma omp simd
      for (int f = 0; f < filters; ++f) {
        const float step = row[f] - sums[f] - offsets[f];
        squares[f] += copies * step * step;
      }
    }
    for (int f = 0; f < filters; ++f) {
      part.means_[f] = double{sums[f]} + offsets[f];
      part.squares_[f] = squares[f];
    }
    add(part);
  }

  void add(const Spread& part) {
    if (part.count_ == 0) return;
    const double share = part.count_ / (count_ + part.count_);
    for (std::size_t f = 0; f < means_.size(); ++f) {
      const double step = part.means_[f] - means_[f];
      means_[f] += step * share;
      squares_[f] += part.squares_[f] + step * step * count_ * share;
    }
    count_ += part.count_;
  }

  void write(const MlpWeights& mlp, int layer) const {
    for (int f = 0; f < std::ssize(means_); ++f)
      mlp.norms(layer).set_statistics(f, count_, means_[f], squares_[f] / std::max(count_, 1.0));
  }

 private:
  double count_ = 0;
  std::vector<double> means_, squares_;
};

// For each query and filter, the sum that the norm will make greatest. The first NaN wins, and else
// the first of equals. A task that starts within a group keeps its part of that one aside.
class Extremes {
 public:
  Extremes(const MlpTiles& tiles, const MlpWeights& mlp, Winners all)
      : tiles_(tiles),
        filters_(tiles.layers.back().filters),
        all_(all),
        sums_aside_(i64{tiles.tasks.size} * filters_),
        rows_aside_(sums_aside_.size()) {
    for (int f = 0; f < filters_; ++f)
      signs_.push_back(mlp.norms(mlp.shape.depth - 1).direction(f));
  }

  void add(int task, const RowTile& tile) {
    const int begin = tiles_.tasks.begin(task);
    const RowBlock block = tile.sums_of(tiles_.layers.back().number);
    for (int i = 0; i < block.count; ++i) {
      const int row = tile.first_row + i;
      const int first = tiles_.first_rows[tile.rows[i].query];
      const Winners best = first < begin ? aside(task) : of_query(tile.rows[i].query);
      const float* sums = block.data + i64{i} * block.pitch;
      if (row > std::max(first, begin)) {
        offer(best, sums, [row](int) { return row; });
        continue;
      }
      std::copy_n(sums, filters_, best.sums);
      if (all_.rows != nullptr) std::fill_n(best.rows, filters_, row);
    }
  }

  void join_tasks() {
    for (int task = 1; task < tiles_.tasks.size; ++task) {
      const int begin = tiles_.tasks.begin(task);
      const int query = tiles_.rows[begin].query;
      if (tiles_.first_rows[query] == begin) continue;
      const Winners part = aside(task);
      offer(of_query(query), part.sums, [&](int f) { return part.rows[f]; });
    }
  }

 private:
  Winners of_query(i64 query) const {
    return {all_.sums + query * filters_,
            all_.rows == nullptr ? nullptr : all_.rows + query * filters_};
  }
  Winners aside(i64 task) { return {&sums_aside_[task * filters_], &rows_aside_[task * filters_]}; }

  template <class RowAt>
  void offer(Winners best, const float* sums, RowAt row_at) const {
    const int filters = filters_;
    const auto wins = [=, signs = signs_.data()](int f) {
      return !(sums[f] * signs[f] <= best.sums[f] * signs[f]) & !std::isnan(best.sums[f]);
    };
    if (all_.rows == nullptr) {
#pragma omp simd
      for (int f = 0; f < filters; ++f) best.sums[f] = choose(wins(f), sums[f], best.sums[f]);
      return;
    }
#pragma omp simd
    for (int f = 0; f < filters; ++f) {
      const bool better = wins(f);
      best.rows[f] = choose(better, row_at(f), best.rows[f]);
      best.sums[f] = choose(better, sums[f], best.sums[f]);
    }
  }

  const MlpTiles& tiles_;
  int filters_;
  Winners all_;
  std::vector<float> signs_, sums_aside_;
  std::vector<int> rows_aside_;
};

template <class T>
void write_values(const MlpTiles& tiles, Winners winners, T* values) {
  const DenseLayer& layer = tiles.layers.back();
  parallel_each(tiles.groups.all_queries(), ceil_div(1 << 16, layer.filters), [&](int query) {
    const i64 at = i64{query} * layer.filters;
    if (tiles.is_empty(query)) {
      std::fill_n(winners.sums + at, layer.filters, 0);
      if (winners.rows != nullptr) std::fill_n(winners.rows + at, layer.filters, -1);
      std::fill_n(values + at, layer.filters, T{});
      return;
    }
#pragma omp simd
    for (int f = 0; f < layer.filters; ++f) {
      const float value = layer.normed(winners.sums[at + f], f);
      values[at + f] = narrow<T>(rectified(value, value, layer.slope));
    }
  });
}

}  // namespace
}  // namespace vicino::cpu

void vicino::ops::GroupedMlp::on_cpu(Buffers& buffers) const {
  using namespace cpu;
  const int last = mlp.shape.depth - 1;
  const i64 count = element_count(outputs[0]);
  std::vector<float> statistics(mlp.shape.statistics());
  MlpWeights bound = mlp;
  bound.statistics = with_statistics ? buffers.output<float>(1) : statistics.data();
  const bool in_place = mlp.shape.type == Type::float32;
  const Buffer<float> sums(with_winners || in_place ? 0 : count);
  Winners winners{in_place ? buffers.output<float>(0) : sums.data(), nullptr};
  if (with_winners) winners = Winners::in(buffers.output(2), count);

  MlpTiles tiles(*this, bound);
  Extremes extremes(tiles, bound, winners);
  for (DenseLayer& layer : tiles.layers) {
    const int number = layer.number;
    const bool takes_batch = bound.takes_batch(number);
    std::vector spreads(takes_batch ? tiles.tasks.size : 0, Spread(layer.filters));
    if (takes_batch || number == last) {
      tiles.for_each([&](int task, RowTile& tile) {
        tile.compute(number);
        if (takes_batch) spreads[task].add(tile.rows, tile.sums[number].data(), layer.width);
        if (number == last) extremes.add(task, tile);
      });
    }
    if (takes_batch) {
      Spread all(layer.filters);
      for (const Spread& spread : spreads) all.add(spread);
      all.write(bound, number);
    } else {
      for (int f = 0; f < layer.filters; ++f) bound.norms(number).use_running_statistics(f);
    }
    layer.read_norms(bound);
  }
  extremes.join_tasks();
  with_stored(mlp.shape.type,
              [&]<class T>(T) { write_values(tiles, winners, buffers.output<T>(0)); });
}
