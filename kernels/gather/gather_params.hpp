// Gathering feature rows by index, alone or as weighted sums, as every back end sees it.
#pragma once

#include "checks/reporter.hpp"
#include "gather/scatter.hpp"
#include "index/clouds.hpp"

namespace vicino::kernels {

inline constexpr int gather_threads = 256;

// With none, each index gives an output row of its own. Inverse distances come as squared
// distances.
VICINO_ENUM(Weighting, none, given, inverse_distance);

struct GatherConfig {
  Type type;
  Weighting weighting;
  Type weight_type;
  int vector;         // adjacent channels that one load reads
  bool reproducible;  // of the gradient
  VICINO_FIELDS(GatherConfig, type, weighting, weight_type, vector, reproducible)
};

struct GatherParams {
  Batch points;
  Batch queries;
  Rows features;
  Rows indices;  // `width` for each query; if there is no data, each row names itself
  bool wide_indices;
  int width;
  const void* weights;  // contiguous, and shaped like the indices
  int channels;
  void* rows;          // contiguous: the output, or its gradient
  bool marks_missing;  // index -1 gives NaN, and not zeros

  template <class T>
  VICINO_INLINE T missing() const {
    if constexpr (sizeof(T) > 1) {
      if (marks_missing) return not_a_number<T>();
    }
    return T{};
  }

  VICINO_INLINE i64 raw_index(const Cloud& query_cloud, int query_row, int k) const {
    const int row = query_row - query_cloud.first_row;
    if (indices.data == nullptr) return row;
    const i64 at =
        indices.offset_of(query_cloud) + row * indices.row_stride + k * indices.column_stride;
    return wide_indices ? static_cast<const i64*>(indices.data)[at]
                        : static_cast<const int*>(indices.data)[at];
  }
};

// The points that one query gathers.
struct Members {
  const GatherParams& params;
  int query_row;
  Cloud query_cloud = params.queries.cloud_at(query_row);
  Cloud cloud = params.points.cloud(query_cloud.id);

  // -1 for padding, and for anything out of range.
  VICINO_INLINE int index(int k) const {
    const i64 raw = query_cloud.holds(query_row) ? params.raw_index(query_cloud, query_row, k) : -1;
    return raw >= 0 && raw < cloud.size ? static_cast<int>(raw) : -1;
  }

  // Calls `visit(index, weight)` for each of them.
  template <class Weight, class Visit>
  VICINO_INLINE void for_each_weighted(Weighting weighting, Visit visit) const {
    const Weight* row_weights =
        static_cast<const Weight*>(params.weights) + i64{query_row} * params.width;
    const auto closeness = [&](int k) {
      return 1 / (root(row_weights[k]) + static_cast<Weight>(1e-8));
    };
    const bool by_distance = weighting == Weighting::inverse_distance;
    Weight total = 0;
    for (int k = 0; by_distance && k < params.width; ++k) total += index(k) < 0 ? 0 : closeness(k);
    if (by_distance && total == 0) return;  // every distance overflowed
    for (int k = 0; k < params.width; ++k) {
      if (const int point = index(k); point >= 0) {
        visit(point, by_distance ? closeness(k) / total : row_weights[k]);
      }
    }
  }

  VICINO_INLINE static float root(float value) { return sqrtf(value); }
  VICINO_INLINE static double root(double value) { return sqrt(value); }
};

struct GatherLaunch {
  GatherParams gather;
  int lane_bits;  // 2^lane_bits threads share an output row
  ScatterParams scatter;
  Reporter reporter;
};

}  // namespace vicino::kernels
