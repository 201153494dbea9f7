// The types that a user's kernel takes its tensors as. Those that feed a product choose their
// loader by the tile, so that the kernel needs no architecture check.
#pragma once

#include "tile/tma_loader.cuh"
#include "user/arguments.hpp"

namespace vicino::kernels {

template <class T, int number = 0>
constexpr Type type_of() {
  static_assert(number <= static_cast<int>(Type::uint16), "a kernel cannot take this type");
  if constexpr (same<const T, const Stored<Type{number}>>) {
    return Type{number};
  } else {
    return type_of<T, number + 1>();
  }
}

// Contiguous. Unless T is const, it is one of the kernel's outputs.
template <class T, int rank>
struct Tensor {
  static_assert(rank >= 1 && rank <= 4, "a tensor has from 1 to 4 axes");
  static constexpr Parameter parameter{ParameterKind::tensor, type_of<T>(), rank,
                                       !same<T, const T>};

  T* data;
  int sizes[rank];

  VICINO_DEVICE Tensor(const Argument& argument, const TensorMap*)
      : data(bit_cast<T*>(argument.bits)) {
    __builtin_assume(__isGlobal(data));
    VICINO_UNROLL
    for (int axis = 0; axis < rank; ++axis) sizes[axis] = argument.sizes[axis];
  }

  template <class... Index>
  VICINO_DEVICE bool holds(Index... index) const {
    static_assert(sizeof...(Index) == rank, "give one index for each axis");
    int axis = 0;
    return ((static_cast<u32>(index) < static_cast<u32>(sizes[axis++])) && ...);
  }

  template <class... Index>
  VICINO_DEVICE T& operator()(Index... index) const {
    static_assert(sizeof...(Index) == rank, "give one index for each axis");
    i64 place = 0;
    int axis = 0;
    ((place = place * sizes[axis++] + index), ...);
    return data[place];
  }

  // Widened, and 0 outside the tensor.
  template <class... Index>
  VICINO_DEVICE auto get(Index... index) const {
    return holds(index...) ? widen((*this)(index...)) : 0;
  }
};

// A or B of a product.
template <Tile tile, Operand operand, Order order = Order::along_k>
class Matrix {
  static constexpr bool along_k = order == Order::along_k;

 public:
  static constexpr Parameter parameter{
      .kind = ParameterKind::matrix,
      .type = tile.type,
      .rank = 2,
      .box_rows = tile.by_groups() ? (along_k ? tile.rows(operand) : tile.k) : 0,
      .box_columns = along_k ? tile.k : panel_bytes / size_of(tile.type)};

  int rows, columns;

  VICINO_DEVICE Matrix(const Argument& argument, const TensorMap* map)
      : rows(argument.sizes[0]),
        columns(argument.sizes[1]),
        data_(bit_cast<const void*>(argument.bits)),
        map_(map) {}

  VICINO_DEVICE int steps() const { return ceil_div(along_k ? columns : rows, tile.k); }

  // The loader of the tile that starts at this row of C, or for B, at this column.
  VICINO_DEVICE auto from(int first) const {
    if constexpr (tile.by_groups()) {
      return BoxLoader<tile, operand, order>{{}, *map_, first};
    } else if constexpr (along_k) {
      return MatrixLoader<tile, operand>(data_, first, rows, row_chunks());
    } else {
      return gathering(first, [](int row) { return row; });
    }
  }

  // The same, of the matrix whose rows are those that `indices` names. Others, such as -1, are
  // zeros.
  VICINO_DEVICE auto gathered(Tensor<const int, 1> indices, int first) const {
    return gathering(first, [indices](int row) { return indices.holds(row) ? indices(row) : -1; });
  }

 private:
  VICINO_DEVICE int row_chunks() const { return columns / (chunk_bytes / size_of(tile.type)); }

  template <class RowOf>
  VICINO_DEVICE auto gathering(int first, RowOf row_of) const {
    return GatherLoader<tile, operand, order, RowOf>(data_, first, rows, row_chunks(), row_of);
  }

  const void* data_;
  const TensorMap* map_;
};

// (N,H,W,C) images as the A of a product: a row for each window, of its taps' channels.
template <Tile tile, Window window>
class Windows {
 public:
  static constexpr Parameter parameter{.kind = ParameterKind::windows,
                                       .type = tile.type,
                                       .rank = 4,
                                       .box_rows = tile.by_groups() ? tile.m : 0,
                                       .box_columns = tile.k,
                                       .window = window};
  static_assert(window.taps > 0 && window.stride > 0 && window.dilation > 0 &&
                    window.padding >= 0 && window.axis().suits_tma(window.padding),
                "a window needs a stride from 1 to 8, and padding and a dilated size up to 120");

  Extent extent;
  int channels;

  VICINO_DEVICE Windows(const Argument& argument, const TensorMap* map)
      : extent(constant<window>().over(argument.sizes)),
        channels(argument.sizes[3]),
        data_(bit_cast<const uint4*>(argument.bits)),
        map_(map) {}

  VICINO_DEVICE int steps() const { return window.taps * window.taps * (channels / tile.k); }

  VICINO_DEVICE auto from(int first) const {
    constexpr Axis axis = window.axis();
    if constexpr (tile.by_groups()) {
      return PatchLoader<tile, Operand::a, PatchKind::im2col, axis, axis>(
          *map_, extent, {0, 0, first}, channels / tile.k);
    } else {
      const u32 bytes = channels * size_of(tile.type);
      return WindowLoader<tile, axis, axis>(data_, extent, bytes, bytes / chunk_bytes, first);
    }
  }

 private:
  const uint4* data_;
  const TensorMap* map_;
};

}  // namespace vicino::kernels
