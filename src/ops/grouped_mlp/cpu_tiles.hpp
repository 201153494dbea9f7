// The grouped rows of an MLP, in tiles that stay in the cache from the gather to the last layer.
// The CPU computes in float32, whatever the types.
#pragma once

#include <span>

#include "cpu/parallel.hpp"
#include "ops/grouped_mlp/cpu_products.hpp"
#include "ops/grouped_mlp/grouped_mlp.hpp"

namespace vicino::cpu {

using kernels::GroupedRow;

// By masks: the compiler would make `?:` a branch or a conditional store, and not vectorise it.
template <class T>
T choose(bool first, T a, T b) {
  using kernels::bit_cast;
  const int mask = -static_cast<int>(first);
  return bit_cast<T>((bit_cast<int>(a) & mask) | (bit_cast<int>(b) & ~mask));
}

// kernels::through_rectifier by masks. Of a value and itself, it is kernels::rectify.
inline float rectified(float passed, float value, float slope) {
  return choose(!(value <= 0), passed, choose(slope != 0, passed * slope, 0.0F));
}

// A layer that is ready to run. The first one's weights are only those of the step.
struct DenseLayer {
  DenseLayer(const kernels::MlpWeights& mlp, int number);

  void read_norms(const kernels::MlpWeights& mlp);
  float normed(float sum, int f) const { return (sum - mean[f]) * scale[f] + bias[f]; }

  int number;
  int filters;
  int channels;
  int width;  // from one row of its sums to the next
  float slope;
  Panels weights;
  const float* bias;
  std::vector<float> mean, scale;
};

// The first layer is linear, so it meets each point's features only once, and each query's.
// Relative features are the exception: their two products would cancel, and lose accuracy. So each
// row gets its own difference, as an input of the first DenseLayer.
struct Projection {
  // `end` is the end of a row that has these features, and `first_column` their place in the
  // weight.
  Projection(const kernels::MlpWeights& mlp, std::span<const GroupedRow> rows,
             int GroupedRow::* end, const kernels::FeatureRows& features, int all_rows,
             int first_column, int channels);

  // Calls `visit(task, first, block)` with tiles of `values`.
  void for_each(const std::function<void(int, int, const RowBlock&)>& visit) const;

  const float* values_of(const GroupedRow& row) const {
    return &values[kernels::i64{places[row.*end]} * channels];
  }

  int GroupedRow::* end;
  int first_column, channels;
  bool is_multiplied;       // false for relative features
  std::vector<int> used;    // the features' rows that any group has. No other is read.
  std::vector<int> places;  // of each row, in that list
  Buffer<float> values, products;
};

class MlpTiles {
 public:
  // Some rows, and their values in each layer.
  class RowTile {
   public:
    explicit RowTile(const MlpTiles& all);

    // Fills the sums up to those of `last`, and the inputs of each of those layers.
    void compute(int last);

    RowBlock inputs_of(int layer) const;
    RowBlock sums_of(int layer) const;

    int first_row = 0;  // among all the rows
    std::span<const GroupedRow> rows;
    std::vector<std::vector<float>> inputs, sums;

   private:
    void gather();

    const MlpTiles& all_;
  };

  MlpTiles(const ops::GroupedMlp& call, const kernels::MlpWeights& mlp);

  bool is_empty(int query) const { return first_rows[query] == first_rows[query + 1]; }

  // Calls `visit(task, tile)` with each task's tiles in order.
  void for_each(const std::function<void(int, RowTile&)>& visit) const;

  const kernels::Groups& groups;
  std::vector<int> first_rows;  // of each query, and past the last
  Buffer<GroupedRow> rows;
  Tasks tasks;
  std::vector<DenseLayer> layers;
  std::vector<Projection> projections;
  std::vector<kernels::Blend> blends;  // of each row, if its features are interpolated
};

// The CPU keeps its winners as all the sums, and then all their rows.
struct Winners {
  float* sums;
  int* rows;

  static Winners in(void* memory, kernels::i64 count) {
    return {static_cast<float*>(memory), static_cast<int*>(memory) + count};
  }
};

}  // namespace vicino::cpu
