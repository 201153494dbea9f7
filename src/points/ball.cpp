#include "points/ball.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

namespace vicino {
namespace {

using kernels::Type;

// The table's prefix sum is quadratic in its tiles, which these keep cheap.
constexpr int max_bucket_bits = 25;
constexpr int max_order_bits = 23;

template <class Scalar>
double limit_in(double radius, bool closed) {
  const auto squared = static_cast<Scalar>(radius * radius);
  return closed ? squared : std::nextafter(squared, Scalar{-1});
}

// No point that passes the test is truly farther than this, whatever rounding and underflow did.
double true_radius(double limit, Type scalar) {
  const double underflow = scalar == Type::float64 ? std::numeric_limits<double>::min()
                                                   : std::numeric_limits<float>::min();
  return std::sqrt(std::max(limit, 0.0) + 4 * underflow) * (1 + 1e-6);
}

}  // namespace

double ball_limit(double radius, bool closed, Type scalar) {
  return scalar == Type::float64 ? limit_in<double>(radius, closed)
                                 : limit_in<float>(radius, closed);
}

kernels::GridShape grid_shape(double limit, Type scalar, int points, int queries) {
  // Every bucket must be cleared and summed, and every query tests the far points that hash into
  // its buckets, points / buckets in each. The total is least near the geometric mean.
  const auto balance = static_cast<unsigned long long>(5 * std::sqrt(1.0 * points * queries));
  const int bits = std::clamp(static_cast<int>(std::bit_width(balance)) - 1,
                              kernels::min_bucket_bits, max_bucket_bits);
  // The margin keeps a ball's radius, rounding included, under one cell.
  return {.cells_per_length = 1 / (true_radius(limit, scalar) * 1.002), .bucket_bits = bits};
}

kernels::GridLookup grid_lookup(const kernels::GridShape& shape, const int* starts, double limit,
                                Type scalar) {
  // An infinite radius puts every point at position zero.
  const double cells =
      shape.cells_per_length == 0 ? 0 : true_radius(limit, scalar) * shape.cells_per_length;
  // Two positions are off by at most 2 units on each axis, so by under 4 in distance.
  return {shape, starts, static_cast<int>(std::ceil(cells * kernels::cell_units)) + 4};
}

kernels::QueryOrder query_order(const kernels::Batch& queries) {
  const auto bits = [](unsigned count) { return static_cast<int>(std::bit_width(count)); };
  // Larger cubes refetch fewer rows at their faces, but must be much smaller than a cloud.
  return {.cube_bits = std::clamp((bits(queries.rows / std::max(queries.clouds, 1)) - 7) / 3, 1, 4),
          .row_shift = std::max(0, bits(queries.rows) - max_order_bits)};
}

}  // namespace vicino
