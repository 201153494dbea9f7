// Reductions along the rows of a tile's accumulators.
#pragma once

#include "tile/sums.cuh"

namespace vicino::kernels {

// A value for each row of a chained tile. A thread keeps those of the rows in which it has
// accumulators, so a row's four lanes all have its value.
template <Tile tile>
struct PerRow {
  static_assert(tile.warp_n() == tile.n, "a warp needs whole rows; use tile.chained()");
  using Value = typename Sums<tile>::Value;
  static constexpr int count = 2 * Sums<tile>::down;

  Value values[count];  // in the order of Sums::row

  VICINO_DEVICE explicit PerRow(Value all = 0) {
    VICINO_UNROLL
    for (Value& value : values) value = all;
  }

  // `row` is one of this thread's, as an `apply` passes it. An index would put the values into
  // local memory, while these comparisons fold away.
  VICINO_DEVICE Value operator[](int row) const {
    Value found = values[0];
    VICINO_UNROLL
    for (int i = 1; i < count; ++i) found = row == Sums<tile>::row(i) ? values[i] : found;
    return found;
  }

  // Replaces each value by `change(row, value)`.
  template <class Change>
  VICINO_DEVICE void apply(Change change) {
    VICINO_UNROLL
    for (int i = 0; i < count; ++i) values[i] = change(Sums<tile>::row(i), values[i]);
  }
};

// The whole warp must call these.
template <class Accumulators, class Join>
VICINO_DEVICE auto reduce_rows(const Accumulators& sums, Join join) {
  PerRow<Accumulators::tile> result;
  VICINO_UNROLL
  for (int i = 0; i < 2 * Accumulators::down; ++i) {
    auto value = sums.at(i, 0);
    VICINO_UNROLL
    for (int j = 1; j < 2 * Accumulators::across; ++j) value = join(value, sums.at(i, j));
    value = join(value, from_partner(value, 1));
    result.values[i] = join(value, from_partner(value, 2));
  }
  return result;
}

// A NaN is ignored.
template <class Accumulators>
VICINO_DEVICE auto row_maxima(const Accumulators& sums) {
  return reduce_rows(sums, [](auto a, auto b) { return max(a, b); });
}

template <class Accumulators>
VICINO_DEVICE auto row_sums(const Accumulators& sums) {
  return reduce_rows(sums, [](auto a, auto b) { return a + b; });
}

}  // namespace vicino::kernels
