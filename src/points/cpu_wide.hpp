// Points of more than three coordinates on the CPU, for the searches that measure every pair.
#pragma once

#include "cpu/buffer.hpp"
#include "cpu/vector_loops.hpp"
#include "points/cpu_rows.hpp"

namespace vicino::cpu {

// Copies a point's coordinates, `pitch` apart.
template <class Scalar>
void read_wide(const kernels::Clouds& clouds, kernels::Type type, const kernels::Cloud& cloud,
               int index, Scalar* to, int pitch) {
  with_stored(type, [&]<class T>(T) {
    for (int axis = 0; axis < clouds.axes; ++axis) {
      to[axis * pitch] =
          index < cloud.size ? clouds.coordinate<Scalar, T>(cloud, index, axis) : NAN;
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
      for (int i = 0; i < wide_block; ++i) {
        read_wide(clouds, type, cloud, first + i, &blocks_[std::size_t(first) * axes + i],
                  wide_block);
      }
    });
  }

  // Calls `use(query, run, distances)` for each query and each run of up to `most_points` among
  // `points`, which starts at a block. A distance is NaN if either side is invalid.
  template <class Use>
  void measure(const Scalar* queries, int count, Run points, const PointLoops<Scalar>& loops,
               Use use) const {
    const Buffer<Scalar> distances(count * most_points);
    for (int first = points.begin; first < points.end; first += most_points) {
      check_interrupt();
      const Run run{first, std::min(points.end, first + most_points)};
      const int blocks = kernels::ceil_div(run.end - first, wide_block);
      loops.measure_wide({&blocks_[std::size_t(first) * axes], blocks, axes, queries, count,
                          distances.data(), manhattan_});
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
