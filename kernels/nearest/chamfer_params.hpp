// The chamfer distance, from each side's nearest point on the other.
#pragma once

#include "types.hpp"

namespace vicino::kernels {

inline constexpr int chamfer_threads = 1024;

struct ChamferSum {
  double total;
  double count;

  VICINO_INLINE void add(const ChamferSum& other) {
    total += other.total;
    count += other.count;
  }

  template <class Scalar>
  VICINO_INLINE Scalar mean() const {
    return count > 0 ? static_cast<Scalar>(total / count) : not_a_number<Scalar>();
  }
};

// The results of one side's search. Padding and invalid points have the index -1.
struct ChamferSide {
  int rows;  // in each cloud
  const int* indices;
  const void* squares;

  // Of every `step`th row of a cloud, from `first` on.
  template <class Scalar>
  VICINO_INLINE ChamferSum sum(int cloud, int first, int step) const {
    ChamferSum sum{};
#ifdef __CUDACC__
#pragma unroll 8
#endif
    for (i64 row = i64{cloud} * rows + first; row < i64{cloud + 1} * rows; row += step) {
      const double square = static_cast<const Scalar*>(squares)[row];
      sum.add(indices[row] >= 0 ? ChamferSum{square, 1} : ChamferSum{});
    }
    return sum;
  }
};

struct ChamferParams {
  ChamferSide sides[2];
  void* distances;
};

}  // namespace vicino::kernels
