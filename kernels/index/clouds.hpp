// Batches of point clouds, as every back end sees them.
#pragma once

#include "ptx/convert.hpp"

namespace vicino::kernels {

inline constexpr int no_index = 0x7fffffff;  // above every index

template <class Scalar>
struct Point {
  Scalar x, y, z;

  VICINO_INLINE static Point invalid() { return {not_a_number<Scalar>(), 0, 0}; }
  VICINO_INLINE bool valid() const { return is_finite(x) && is_finite(y) && is_finite(z); }
};

// The contract's distance: every step rounded, none fused. Host code is built with
// -ffp-contract=off and device code with --fmad=false. `T` may be a vector of scalars.
template <class T>
VICINO_INLINE T squared_length(T dx, T dy, T dz) {
  return (dx * dx + dy * dy) + dz * dz;
}

template <class Scalar>
VICINO_INLINE Scalar squared_distance(const Point<Scalar>& a, const Point<Scalar>& b) {
  return squared_length(a.x - b.x, a.y - b.y, a.z - b.z);
}

// One cloud of a batch. Rows are numbered through the whole batch, padding included.
struct Cloud {
  int id;
  int first_row;
  int size;

  VICINO_INLINE bool holds(int row) const {
    return static_cast<u32>(row - first_row) < static_cast<u32>(size);
  }
};

// How a batch's rows divide into clouds. Lengths and offsets are clamped as they are read, so no
// value in them can lead outside the batch.
struct Batch {
  const void* table;  // a padded batch's lengths (or null), or a packed batch's offsets
  i64 table_stride;
  int clouds;
  int rows;
  int capacity;  // the most rows that one cloud can have
  bool packed;
  bool wide_table;  // int64 rather than int32

  VICINO_INLINE int table_size() const {
    if (table == nullptr) return 0;
    return packed ? clouds + 1 : clouds;
  }

  VICINO_INLINE i64 raw_entry(int i) const {
    return wide_table ? static_cast<const i64*>(table)[i * table_stride]
                      : static_cast<const int*>(table)[i * table_stride];
  }

  VICINO_INLINE int entry(int i) const {
    return static_cast<int>(clamp<i64>(raw_entry(i), 0, capacity));
  }

  VICINO_INLINE Cloud cloud(int id) const {
    if (!packed) return {id, id * capacity, table == nullptr ? capacity : entry(id)};
    const int first = entry(id);
    return {id, first, clamp(entry(id + 1) - first, 0, capacity)};
  }

  // The only cloud that can hold `row`. If it does not, the row is padding.
  VICINO_INLINE Cloud cloud_at(int row) const {
    if (!packed) return cloud(static_cast<int>(static_cast<u32>(row) / static_cast<u32>(capacity)));
    int low = 0;
    for (int high = clouds; high - low > 1;) {
      const int middle = low + (high - low) / 2;
      (entry(middle) <= row ? low : high) = middle;
    }
    return cloud(low);
  }
};

template <class Scalar, class T>
VICINO_INLINE Scalar finite_or_nan(T stored) {
  const auto value = static_cast<Scalar>(widen(stored));
  return value + 0 * value;
}

// A tensor with one row for each row of a batch. Strides are in elements.
struct Rows {
  const void* data;
  i64 cloud_stride;      // 0 in a packed batch
  i64 first_row_stride;  // 0 in a padded batch
  i64 row_stride;
  i64 column_stride;

  VICINO_INLINE i64 offset_of(const Cloud& cloud) const {
    return cloud.id * cloud_stride + cloud.first_row * first_row_stride;
  }

  template <class T>
  VICINO_INLINE const T* start_of(const Cloud& cloud) const {
    return static_cast<const T*>(data) + offset_of(cloud);
  }
};

// Points on a line or in a plane get zeros, which add nothing to a distance.
template <class Scalar, class T>
VICINO_INLINE Point<Scalar> load_point(const T* row, i64 column_stride, int axes) {
  return {static_cast<Scalar>(widen(row[0])),
          axes > 1 ? static_cast<Scalar>(widen(row[column_stride])) : 0,
          axes > 2 ? static_cast<Scalar>(widen(row[2 * column_stride])) : 0};
}

inline constexpr int max_axes = 1024;

// A tree or a grid serves points of up to so many coordinates. The first three are x, y and z, as
// everywhere, and the others are the *further* axes. A distance adds them in that order.
inline constexpr int tree_axes = 16;

struct Clouds {
  Batch batch;
  Rows xyz;
  int axes;

  // A `Point` holds only the first three coordinates of such points.
  VICINO_INLINE bool wide() const { return axes > 3; }
  VICINO_INLINE bool indexable() const { return axes <= tree_axes; }

  // One coordinate of a point of the cloud. If it is not finite it is NaN, as its distances will
  // be.
  template <class Scalar, class T>
  VICINO_INLINE Scalar coordinate(const Cloud& cloud, int index, int axis) const {
    return finite_or_nan<Scalar>(
        xyz.start_of<T>(cloud)[index * xyz.row_stride + axis * xyz.column_stride]);
  }

  // The point in `row`, stored as `T`; an invalid one if the row is padding.
  template <class Scalar, class T>
  VICINO_INLINE Point<Scalar> point(const Cloud& cloud, int row) const {
    if (!cloud.holds(row)) return Point<Scalar>::invalid();
    return load_point<Scalar>(xyz.start_of<T>(cloud) + (row - cloud.first_row) * xyz.row_stride,
                              xyz.column_stride, axes);
  }
};

// The stored types of points and queries. Distances are taken in the wider, at least float32.
struct CoordinateTypes {
  Type points;
  Type queries;
  VICINO_FIELDS(CoordinateTypes, points, queries)

  VICINO_INLINE constexpr Type scalar() const {
    return points == Type::float64 || queries == Type::float64 ? Type::float64 : Type::float32;
  }
};

}  // namespace vicino::kernels
