// Checks that the point operators share. Each turns a public argument into its internal form.
#pragma once

#include "ops/arguments.hpp"
#include "points/clouds.hpp"
#include "vicino/points.hpp"

namespace vicino::ops {

// Rows are numbered in 32 bits, points and queries together.
inline constexpr std::int64_t max_rows = 1'000'000'000;

struct CloudNames {
  const char* xyz;
  const char* lengths;
  const char* offsets;
};

inline constexpr CloudNames point_names{"points", "point_lengths", "point_offsets"};
inline constexpr CloudNames query_names{"queries", "query_lengths", "query_offsets"};

struct CheckedClouds {
  kernels::Clouds clouds;
  TensorView xyz;
};

void check_floating(const TensorView& tensor, const char* name);
void check_radius(double radius);

// Reads the values of lengths and offsets that are on the host.
kernels::Batch check_batch(const Clouds& clouds, const CloudNames& names);
CheckedClouds check_clouds(const Clouds& clouds, const CloudNames& names);

// Both have the same form and number of clouds, on the same device.
void check_same_batch(const CheckedClouds& points, const CheckedClouds& queries);

// A (B,P,C) or (P,C) tensor, as rows of its batch.
kernels::Rows rows_of(const TensorView& tensor, bool packed);

}  // namespace vicino::ops
