// The grouped rows of an MLP, in tiles that stay in the cache from the gather to the last layer.
// A short ball's first point is computed once, and weighs as much as all its copies.
#pragma once

#include <span>

#include "cpu/buffer.hpp"
#include "cpu/parallel.hpp"
#include "ops/grouped_mlp/grouped_mlp.hpp"

namespace vicino::cpu {

inline const float* floats(const TensorView& tensor) {
  return static_cast<const float*>(tensor.data);
}

// By masks: the compiler would make `?:` a branch or a conditional store, and not vectorise it.
template <class T>
T choose(bool first, T a, T b) {
  using kernels::bit_cast;
  const int mask = -static_cast<int>(first);
  return bit_cast<T>((bit_cast<int>(a) & mask) | (bit_cast<int>(b) & ~mask));
}

inline float masked(bool kept, float value) { return choose(kept, value, 0.0F); }

// The right-hand side of a product, as [panel][k][column], padded with zeros.
struct Panels {
  // Column j and term k are at `matrix[j * column_step + k * k_step]`.
  Panels(const float* matrix, int columns, int depth, int column_step, int k_step, int panel);

  int depth;
  int width;  // in whole panels
  std::vector<float> values;
};

// A layer that is ready to run. Its rows are `width` apart.
struct DenseLayer {
  DenseLayer(const MlpLayer& given, const ConvLoops& loops);

  void set_statistics(const float* means, const float* variances);
  float normed(float sum, int f) const { return (sum - mean[f]) * scale[f] + bias[f]; }

  const MlpLayer& given;
  int filters;
  Panels weights;
  int width;
  const float* bias;
  std::vector<float> mean, inverse_deviation, scale;
};

struct GroupedRow {
  int query;
  int slot;
  kernels::i64 point;  // in the whole batch
  float copies;
};

class MlpTiles {
 public:
  static constexpr int tile_rows = 96;  // a multiple of every ConvLoops::pixels

  // Some rows, and their values in each layer.
  class RowTile {
   public:
    explicit RowTile(const MlpTiles& all);

    // Fills the sums up to those of `last`, and the activations before it.
    void compute(int last);

    // out = rows times `panels`. Both have room for a whole tile.
    void multiply(const float* in, int in_pitch, const Panels& panels, float* out) const;

    kernels::i64 first_row = 0;  // among all the rows
    std::vector<GroupedRow> rows;
    std::vector<std::array<float, 3>> steps;
    std::vector<std::vector<float>> sums, activations;

   private:
    void gather();

    const MlpTiles& all_;
    std::vector<float> zeros_;
  };

  explicit MlpTiles(const ops::GroupedMlp& call);

  int queries() const { return static_cast<int>(first_rows.size()) - 1; }
  int tasks() const { return static_cast<int>(first_queries_.size()) - 1; }

  // Calls `visit(task, tile)` with each task's tiles in order. Tasks are runs of whole queries, and
  // do not depend on the threads.
  void for_each(const std::function<void(int, RowTile&)>& visit) const;

  GroupedRow row(int query, int slot) const;

  const GroupedRows& given;
  const ConvLoops& loops = *supported_loops().front()->conv;
  std::vector<DenseLayer> layers;
  std::vector<kernels::i64> first_rows;  // of each query, and past the last
  double copies = 0;                     // of all rows

 private:
  std::vector<int> first_queries_;
};

}  // namespace vicino::cpu
