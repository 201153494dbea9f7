// Points of more than three coordinates on the CPU, for the searches that measure every pair.
#pragma once

#include <span>

#include "cpu/buffer.hpp"
#include "cpu/transpose.hpp"
#include "cpu/vector_loops.hpp"
#include "points/cpu_rows.hpp"

namespace vicino::cpu {

// Copies a point's coordinates as `Clouds::coordinate` gives them. Padding is NaN.
template <class Scalar>
void read_wide(const kernels::Clouds& clouds, kernels::Type type, const kernels::Cloud& cloud,
               int index, Scalar* __restrict__ to) {
  const int axes = clouds.axes;
  if (index >= cloud.size) return void(std::fill_n(to, axes, NAN));
  with_stored(type, [&]<class T>(T) {
    const T* from = clouds.xyz.start_of<T>(cloud) + index * clouds.xyz.row_stride;
    const auto copy = [&](kernels::i64 stride) __attribute__((always_inline)) {
#pragma omp simd
      for (int axis = 0; axis < axes; ++axis)
        to[axis] = kernels::finite_or_nan<Scalar>(from[axis * stride]);
    };
    clouds.xyz.column_stride == 1 ? copy(1) : copy(clouds.xyz.column_stride);
  });
}

// Calls `use(index, squared distance)` for the points of these indices. A distance is one chain of
// additions, so several points go together.
template <class Scalar, class Use>
void measure_each(const kernels::Clouds& clouds, kernels::Type type, const kernels::Cloud& cloud,
                  const Scalar* query, std::span<const int> indices, Use use) {
  constexpr std::size_t together = 4;
  const kernels::Rows& xyz = clouds.xyz;
  with_stored(type, [&]<class T>(T) {
    for (std::size_t first = 0; first < indices.size(); first += together) {
      const std::size_t count = std::min(together, indices.size() - first);
      const T* points[together];
      for (std::size_t i = 0; i < together; ++i)
        points[i] = xyz.start_of<T>(cloud) + indices[first + i % count] * xyz.row_stride;
      Scalar sums[together]{};
      for (int axis = 0; axis < clouds.axes; ++axis) {
        VICINO_UNROLL
        for (std::size_t i = 0; i < together; ++i) {
          const Scalar step =
              static_cast<Scalar>(kernels::widen(points[i][axis * xyz.column_stride])) -
              query[axis];
          sums[i] += step * step;
        }
      }
      for (std::size_t i = 0; i < count; ++i) use(indices[first + i], sums[i]);
    }
  });
}

template <class Scalar>
class WideCloud {
 public:
  static constexpr int most_queries = 16;
  static constexpr int most_points = 16 * wide_block;

  WideCloud() = default;
  WideCloud(const kernels::Clouds& clouds, kernels::Type type, const kernels::Cloud& cloud,
            int threads, bool manhattan = false)
      : size(cloud.size),
        axes(clouds.axes),
        manhattan_(manhattan),
        blocks_(std::size_t(kernels::round_up(size, wide_block)) * axes) {
    const int blocks = kernels::ceil_div(size, wide_block);
    parallel_for(blocks, std::min(threads, threads_for(blocks, 16)), [&](int block, int) {
      const int first = block * wide_block;
      constexpr int together = 16;  // points, which fill a cache line for each axis
      const Buffer<Scalar> rows(together * axes);
      for (int done = 0; done < wide_block; done += together) {
        for (int i = 0; i < together; ++i)
          read_wide(clouds, type, cloud, first + done + i, &rows[i * axes]);
        Scalar* to = &blocks_[std::size_t(first) * axes + done];
        transpose(rows.data(), axes, together, axes, to, wide_block);
      }
    });
  }

  // Calls `use(query, run, distances)` for each query and each run of up to `most_points` among
  // `points`, which starts at a block. A distance is NaN if either side is invalid, and
  // one past `limit` may be unfinished.
  template <class Use>
  void measure(const Scalar* queries, int count, Run points, const PointLoops<Scalar>& loops,
               Use use, Scalar limit = kernels::infinity<Scalar>()) const {
    const Buffer<Scalar> distances(count * most_points);
    for (int first = points.begin; first < points.end; first += most_points) {
      check_interrupt();
      const Run run{first, std::min(points.end, first + most_points)};
      const int blocks = kernels::ceil_div(run.end - first, wide_block);
      loops.measure_wide({&blocks_[std::size_t(first) * axes], blocks, axes, queries, count,
                          distances.data(), manhattan_, limit});
      for (int q = 0; q < count; ++q) use(q, run, &distances[q * blocks * wide_block]);
    }
  }

  int size = 0;
  int axes = 0;

 private:
  bool manhattan_ = false;
  Buffer<Scalar> blocks_;
};

}  // namespace vicino::cpu
