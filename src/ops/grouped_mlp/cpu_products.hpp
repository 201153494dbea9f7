// Products of a tile of rows, on convolution's inner loops.
#pragma once

#include <vector>

#include "cpu/buffer.hpp"
#include "cpu/vector_loops.hpp"

namespace vicino::cpu {

inline constexpr int tile_rows = 96;  // a multiple of every ConvLoops::pixels

// Rows with room for a whole tile, of which `count` matter.
struct RowBlock {
  const float* data;
  int count;
  int pitch;
};

// The floats from one row of a product to the next.
int padded_width(int columns);

// The right-hand side of a product, as [panel][k][column], padded with zeros.
class Panels {
 public:
  // Column j and term k are at `matrix[j * column_step + k * k_step]`.
  Panels(const float* matrix, int columns, int depth, int column_step, int k_step);

  // `out` has room for a whole tile, of rows of `padded_width(columns)`.
  void multiply(const RowBlock& rows, float* out) const;

 private:
  int depth_;
  int width_;
  Buffer<float> values_;
};

// The gradient of some of a weight's columns. Each task has a part, and they meet in a fixed order.
class WeightParts {
 public:
  WeightParts(int tasks, int filters, int channels);

  // Adds the gradient of some rows' sums, transposed, times their inputs.
  void add(int task, const RowBlock& of_sums, const RowBlock& inputs);

  void write(float* gradient, int pitch) const;

 private:
  int filters_, channels_, width_;
  std::vector<Buffer<float>> parts_;
};

// Cuts `count` rows into runs of whole tiles, which do not depend on the threads.
struct Tasks {
  explicit Tasks(int count);

  int begin(int task) const { return task * share; }
  int end(int task) const { return count - begin(task) < share ? count : begin(task + 1); }

  int count;
  int share;
  int size;
};

}  // namespace vicino::cpu
