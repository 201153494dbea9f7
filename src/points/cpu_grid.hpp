// The hashed grid in host memory.
#pragma once

#include <optional>
#include <variant>

#include "cpu/buffer.hpp"
#include "cpu/vector_loops.hpp"
#include "index/grid.hpp"

namespace vicino::cpu {

// The valid points in bucket order, one array an axis. Whole vectors can be read past the last.
// Without a shape there are no buckets: all rows stay in place, and a search scans its whole cloud.
template <class Scalar>
struct GridOf {
  std::optional<kernels::GridShape> shape;  // of one table
  int table_stride;  // from one cloud's table in `starts` to the next; 0 if all share one
  Buffer<int> starts;
  Buffer<Scalar> x, y, z;
  Buffer<int> rows;  // they ascend within a bucket

  Columns<Scalar> columns() const { return {x.data(), y.data(), z.data(), rows.data()}; }
};

using Grid = std::variant<GridOf<float>, GridOf<double>>;

Grid build_grid(const kernels::Clouds& points, kernels::CoordinateTypes types,
                const std::optional<kernels::GridShape>& shape);

}  // namespace vicino::cpu
