// A layer that takes the batch's statistics costs a pass over the rows, which computes the layers
// before it again. The last layer's pass also finds the maxima: a norm and a ReLU keep or reverse
// the order of its sums, so they need only meet the winner.
#include <cmath>
#include <utility>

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

  void write(float* means, float* variances) const {
    for (std::size_t f = 0; f < means_.size(); ++f) {
      means[f] = static_cast<float>(means_[f]);
      variances[f] = static_cast<float>(squares_[f] / std::max(count_, 1.0));
    }
  }

 private:
  double count_ = 0;
  std::vector<double> means_, squares_;
};

// For each query and filter, the sum that the norm will make greatest. The first NaN wins, and else
// the first of equals.
class Extremes {
 public:
  Extremes(const DenseLayer& layer, float* sums, int* slots)
      : layer_(layer), sums_(sums), slots_(slots) {
    for (const float gain : std::span(floats(layer.given.gain), layer.filters)) {
      signs_.push_back(static_cast<float>((gain > 0) - (gain < 0)));
    }
  }

  void add(std::span<const GroupedRow> rows, const float* all_sums) const {
    const int filters = layer_.filters;
    const float* signs = signs_.data();
    for (const GroupedRow& row : rows) {
      const float* sums = std::exchange(all_sums, all_sums + layer_.width);
      float* best = sums_ + i64{row.query} * filters;
      int* slots = slots_ == nullptr ? nullptr : slots_ + i64{row.query} * filters;
      const auto wins = [=](int f) {
        return !(sums[f] * signs[f] <= best[f] * signs[f]) & !std::isnan(best[f]);
      };
      if (const int slot = row.slot; slot == 0) {
        std::copy_n(sums, filters, best);
        if (slots != nullptr) std::fill_n(slots, filters, 0);
      } else if (slots == nullptr) {
#pragma omp simd
        for (int f = 0; f < filters; ++f) best[f] = choose(wins(f), sums[f], best[f]);
      } else {
#pragma omp simd
        for (int f = 0; f < filters; ++f) {
          const bool better = wins(f);
          slots[f] = choose(better, slot, slots[f]);
          best[f] = choose(better, sums[f], best[f]);
        }
      }
    }
  }

 private:
  const DenseLayer& layer_;
  float* sums_;
  int* slots_;
  std::vector<float> signs_;
};

}  // namespace
}  // namespace vicino::cpu

void vicino::ops::GroupedMlp::on_cpu(Buffers& buffers) const {
  using namespace cpu;
  MlpTiles tiles(*this);
  const int last = static_cast<int>(layers.size()) - 1;
  auto* values = buffers.output<float>(0);
  auto* means = buffers.output<float>(1);
  auto* slots = buffers.output<int>(2);
  float* best = slots != nullptr ? buffers.output<float>(3) : values;
  const Extremes extremes(tiles.layers[last], best, slots);

  for (int number = 0; number <= last; means += layers[number++].filters()) {
    DenseLayer& layer = tiles.layers[number];
    const bool takes_batch = !layer.given.mean;
    std::vector spreads(takes_batch ? tiles.tasks() : 0, Spread(layer.filters));
    if (takes_batch || number == last) {
      tiles.for_each([&](int task, RowTile& tile) {
        tile.compute(number);
        if (takes_batch) spreads[task].add(tile.rows, tile.sums[number].data(), layer.width);
        if (number == last) extremes.add(tile.rows, tile.sums[number].data());
      });
    }
    float* variances = means + outputs[1].shape[1];
    if (takes_batch) {
      Spread all(layer.filters);
      for (const Spread& spread : spreads) all.add(spread);
      all.write(means, variances);
    } else {
      std::copy_n(floats(*layer.given.mean), layer.filters, means);
      std::copy_n(floats(*layer.given.variance), layer.filters, variances);
    }
    layer.set_statistics(means, variances);
  }

  const DenseLayer& layer = tiles.layers[last];
  parallel_each(tiles.queries(), kernels::ceil_div(1 << 16, layer.filters), [&](int query) {
    const bool empty = tiles.first_rows[query] == tiles.first_rows[query + 1];
    for (i64 f = 0, at = i64{query} * layer.filters; f < layer.filters; ++f, ++at) {
      if (empty) best[at] = 0;
      if (empty && slots != nullptr) slots[at] = -1;
      values[at] =
          empty ? 0 : activate(Nonlinearity::relu, layer.normed(best[at], static_cast<int>(f)));
    }
  });
}
