// Small float32 matrix products for one thread, on operands of any type and strides.
#pragma once

#include <algorithm>
#include <vector>

#include "cpu/vector_loops.hpp"
#include "ptx/convert.hpp"
#include "sparse/matrix.hpp"

namespace vicino::cpu {

template <class T>
void widen_row(float* to, const kernels::Strided& rows, kernels::i64 row, int first, int count) {
  const T* from = &rows.at<T>(row, first);
  if (rows.column_stride == 1) {
    for (int c = 0; c < count; ++c) to[c] = kernels::widen(from[c]);
  } else {
    for (int c = 0; c < count; ++c) to[c] = kernels::widen(from[c * rows.column_stride]);
  }
}

template <class T>
void narrow_row(const kernels::Strided& rows, kernels::i64 row, const float* from, int count) {
  T* to = const_cast<T*>(&rows.at<T>(row, 0));
  for (int c = 0; c < count; ++c) to[c * rows.column_stride] = kernels::narrow<T>(from[c]);
}

// A product's right operand, depth x columns, as [panel][k][column].
class PackedMatrix {
 public:
  explicit PackedMatrix(const ConvLoops& loops) : loops_(&loops) {}

  // Its columns, in whole panels.
  int width() const { return width_; }

  float* data() { return values_.data(); }

  // Makes it zeros.
  void reset(int depth, int columns) {
    depth_ = depth;
    width_ = kernels::round_up(columns, loops_->panel);
    values_.assign(kernels::i64{depth} * width_, 0);
  }

  // Takes its elements from `element(k, column)`.
  template <class Element>
  void pack(int depth, int columns, Element element) {
    const int panel = loops_->panel;
    reset(depth, columns);
    float* to = values_.data();
    for (int first = 0; first < columns; first += panel) {
      const int count = std::min(panel, columns - first);
      for (int k = 0; k < depth; ++k, to += panel) {
        for (int c = 0; c < count; ++c) to[c] = element(k, first + c);
      }
    }
  }

  // Adds the product of `rows` rows of `left`, which is float32, and this matrix to `out`, whose
  // rows are `pitch` apart and have room for width() columns.
  void add_product(const kernels::Strided& left, int rows, float* out, kernels::i64 pitch) {
    inputs_.resize(rows);
    outputs_.resize(rows);
    for (int row = 0; row < rows; ++row) {
      inputs_[row] = static_cast<const float*>(left.data) + row * left.row_stride;
      outputs_[row] = out + row * pitch;
    }
    for (int first = 0; first < width_; first += loops_->panel) {
      loops_->add_products({.count = rows,
                            .depth = depth_,
                            .inputs = inputs_.data(),
                            .step = left.column_stride,
                            .panel = values_.data() + kernels::i64{first} * depth_,
                            .outputs = outputs_.data(),
                            .first_column = first});
    }
  }

 private:
  const ConvLoops* loops_;
  int depth_ = 0;
  int width_ = 0;
  std::vector<float> values_;
  std::vector<const float*> inputs_;
  std::vector<float*> outputs_;
};

}  // namespace vicino::cpu
