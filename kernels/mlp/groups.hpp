// Which rows an MLP runs on. Every back end reads this.
#pragma once

#include "gather/gather_params.hpp"

namespace vicino::kernels {

enum class Grouping {
  listed,  // by indices; a short list repeats its first point
  clouds,  // each cloud's valid points are one group
  single   // each valid query is a group of its own row
};

// One neighbour of one query, both numbered through the whole batch. A repeated point is computed
// once, and counts in the statistics as all its `copies`.
struct GroupedRow {
  int point;
  int query;
  float copies;
};

struct Groups {
  Grouping grouping;
  int clouds;
  int points, queries;  // in each cloud
  int cap;
  const void* indices;
  bool wide_indices;
  const void* point_xyz;  // either may be null
  const void* query_xyz;
  bool wide_xyz;
  float position_scale;

  VICINO_INLINE int all_points() const { return clouds * points; }
  VICINO_INLINE int all_queries() const { return clouds * queries; }

  VICINO_INLINE i64 index(int query, int slot) const {
    const i64 at = i64{query} * cap + slot;
    return wide_indices ? static_cast<const i64*>(indices)[at]
                        : static_cast<const int*>(indices)[at];
  }

  // The point in a group's slot. It is -1 for none, and for an index that is out of range.
  VICINO_INLINE int member(int query, int slot) const {
    if (grouping == Grouping::single) return is_valid(query_xyz, query) ? query : -1;
    const int first = query / queries * points;
    if (grouping == Grouping::clouds) return is_valid(point_xyz, first + slot) ? first + slot : -1;
    const i64 listed = index(query, slot);
    return listed >= 0 && listed < points ? first + static_cast<int>(listed) : -1;
  }

  // Of the member in this slot.
  VICINO_INLINE int copies(int query, int slot) const {
    if (grouping != Grouping::listed) return 1;
    for (int earlier = slot - 1; earlier >= 0; --earlier) {
      if (member(query, earlier) >= 0) return 1;
    }
    int count = cap;
    for (int later = slot + 1; later < cap; ++later) count -= member(query, later) >= 0 ? 1 : 0;
    return count;
  }

  VICINO_INLINE bool is_valid(const void* xyz, i64 row) const {
    if (xyz == nullptr) return true;
    return wide_xyz ? static_cast<const Point<double>*>(xyz)[row].valid()
                    : static_cast<const Point<float>*>(xyz)[row].valid();
  }
};

// A row's two ends. They are subtracted in their own type, so a step is as exact far from the
// origin as at it.
template <class Scalar>
struct Ends {
  Point<Scalar> point, query;

  VICINO_INLINE static Ends of(const Groups& groups, const GroupedRow& row) {
    const auto* queries = static_cast<const Point<Scalar>*>(groups.query_xyz);
    return {static_cast<const Point<Scalar>*>(groups.point_xyz)[row.point],
            queries == nullptr ? Point<Scalar>{} : queries[row.query]};
  }

  VICINO_INLINE Point<float> step(float scale) const {
    return {static_cast<float>(point.x - query.x) * scale,
            static_cast<float>(point.y - query.y) * scale,
            static_cast<float>(point.z - query.z) * scale};
  }
};

// The points whose features one query interpolates, numbered through the whole batch.
struct Blend {
  static constexpr int size = 3;

  int points[size] = {-1, -1, -1};  // -1 for none
  float weights[size] = {};

  template <class Scalar>
  VICINO_INLINE static Blend of(GatherParams nearest, int query) {
    nearest.width = size;  // so that its loops unroll
    const Members members{nearest, query};
    Blend blend;
    members.for_each_weighted<Scalar>(Weighting::inverse_distance, [&](int index, Scalar weight) {
      blend = {{members.cloud.first_row + index, blend.points[0], blend.points[1]},
               {static_cast<float>(weight), blend.weights[0], blend.weights[1]}};
    });
    return blend;
  }
};

// Contiguous floats, of a type that is known only at run time.
struct AnyFloats {
  void* data;
  Type type;

  VICINO_INLINE float get(i64 i) const {
    if (type == Type::float16) return widen(static_cast<Float16*>(data)[i]);
    if (type == Type::bfloat16) return widen(static_cast<BFloat16*>(data)[i]);
    if (type == Type::float64) return static_cast<float>(static_cast<double*>(data)[i]);
    return static_cast<float*>(data)[i];
  }

  VICINO_INLINE void set(i64 i, float value) const {
    if (type == Type::float16) {
      static_cast<Float16*>(data)[i] = narrow<Float16>(value);
    } else if (type == Type::bfloat16) {
      static_cast<BFloat16*>(data)[i] = narrow<BFloat16>(value);
    } else if (type == Type::float64) {
      static_cast<double*>(data)[i] = value;
    } else {
      static_cast<float*>(data)[i] = value;
    }
  }
};

// Features with any strides, by their rows in the whole batch.
struct FeatureRows {
  AnyFloats values;
  int rows;  // in each cloud
  i64 cloud_stride, row_stride, column_stride;

  VICINO_INLINE i64 start_of(int row) const {
    return row / rows * cloud_stride + row % rows * row_stride;
  }
};

// What a backward pass writes beside the parameters' gradient. Those not wanted are null.
struct InputGradients {
  AnyFloats features, query_features, points, queries;
};

}  // namespace vicino::kernels
