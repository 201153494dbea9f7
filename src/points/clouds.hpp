// Checks that the point operators share. Each turns a public argument into its internal form.
#pragma once

#include "call/prepared.hpp"
#include "vicino/points.hpp"

namespace vicino {
class KeptTrees;
}

namespace vicino::ops {

// Rows are numbered in 32 bits, points and queries together.
inline constexpr std::int64_t max_rows = 1'000'000'000;

// A grid has 65,535 slices of at least 64 channels. This is a round number under that.
inline constexpr std::int64_t max_channels = 1 << 20;

struct CloudNames {
  const char* xyz;
  bool of_queries;
  const char* columns = nullptr;  // stands for their number, unless they are coordinates

  const char* lengths() const { return of_queries ? "query_lengths" : "point_lengths"; }
  const char* offsets() const { return of_queries ? "query_offsets" : "point_offsets"; }
};

inline constexpr CloudNames point_names{"points", false};
inline constexpr CloudNames query_names{"queries", true};
inline constexpr CloudNames feature_names{"features", false, "C"};
inline constexpr CloudNames index_names{"indices", true, "K"};

struct CheckedClouds {
  kernels::Clouds clouds;
  TensorView xyz;
  std::shared_ptr<KeptTrees> trees{};  // if they are a PointIndex's
};

void check_floating(const TensorView& tensor, const char* name);
void check_integers(const TensorView& tensor, const char* name);
void check_radius(double radius, const char* name = "radius");

inline void check_index(std::int64_t index, const kernels::Cloud& cloud) {
  if (index >= -1 && index < cloud.size) return;
  fail_value("indices holds ", index, ", but cloud ", cloud.id, " has ", cloud.size,
             " points; an index must be below that, or -1 for none");
}

// It has a row for each of the points. Returns its channels.
int check_features(const TensorView& features, const TensorView& points);

// Rows, with their lengths or offsets if they have either.
Clouds in_batch(const TensorView& rows, const Maybe<TensorView>& lengths,
                const Maybe<TensorView>& offsets, const CloudNames& names);

// Any lengths or offsets are noted in `call`, and their values are checked if they are on the CPU.
CheckedClouds check_rows(const Clouds& clouds, const CloudNames& names, Operator* call);

// The same, for rows of a floating type.
CheckedClouds check_clouds(const Clouds& clouds, const CloudNames& names, Operator* call = nullptr);

// Both have the same form and number of clouds, on the same device.
void check_same_batch(const CheckedClouds& points, const CheckedClouds& queries);

// A (B,P,C), (P,C) or (C) tensor, as rows of its batch.
kernels::Rows rows_of(const TensorView& tensor, bool packed);

// The widest load, up to 16 bytes, for which the rows of `features`, and of a contiguous tensor at
// `other`, are all aligned. Memory that does not exist yet is null, and will be aligned.
int vector_width(const kernels::Rows& features, kernels::Type type, int channels,
                 const void* other);

}  // namespace vicino::ops
