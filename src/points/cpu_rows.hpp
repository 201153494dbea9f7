// Loops over a batch's rows and clouds.
#pragma once

#include <algorithm>
#include <vector>

#include "base/tensor.hpp"
#include "cpu/parallel.hpp"
#include "index/clouds.hpp"

namespace vicino::cpu {

// Calls `visit(cloud, row, point)` for the rows from `begin` to `end` of a checked batch.
template <class Scalar, class Visit>
void for_each_row(const kernels::Clouds& clouds, kernels::Type type, int begin, int end,
                  Visit visit) {
  static constexpr int stretch = 1 << 16;  // rows between checks for an interrupt
  with_stored(type, [=]<class T>(T) {
    for (int row = begin; row < end;) {
      if (end - row > stretch) check_interrupt();
      const kernels::Cloud cloud = clouds.batch.cloud_at(row);
      const int last = std::min(end, row + stretch);
      const int first = cloud.first_row;
      const T* start = clouds.xyz.start_of<T>(cloud);
      for (const int stop = std::min(last, first + cloud.size); row < stop; ++row) {
        const T* xyz = start + (row - first) * clouds.xyz.row_stride;
        visit(cloud, row, kernels::load_point<Scalar>(xyz, clouds.xyz.column_stride, clouds.axes));
      }
      const int padding_end = clouds.batch.packed ? row : first + clouds.batch.capacity;
      for (; row < std::min(last, padding_end); ++row) {
        visit(cloud, row, kernels::Point<Scalar>::invalid());
      }
    }
  });
}

// The same for every row, on several threads.
template <class Scalar, class Visit>
void for_all_rows(const kernels::Clouds& clouds, kernels::Type type, Visit visit) {
  constexpr int step = 16384;
  const int rows = clouds.batch.rows;
  parallel_for(kernels::ceil_div(rows, step), threads_for(rows, step), [&](int task, int) {
    for_each_row<Scalar>(clouds, type, task * step, std::min(rows, (task + 1) * step), visit);
  });
}

// Copies the coordinates past z of a point of the cloud, and returns whether they are all finite.
template <class Scalar>
bool read_further(const kernels::Clouds& clouds, kernels::Type type, const kernels::Cloud& cloud,
                  int index, Scalar* to) {
  if (!clouds.wide()) return true;
  return with_stored(type, [&]<class T>(T) {
    bool valid = true;
    for (int axis = 3; axis < clouds.axes; ++axis) {
      to[axis - 3] = clouds.coordinate<Scalar, T>(cloud, index, axis);
      valid &= !std::isnan(to[axis - 3]);
    }
    return valid;
  });
}

// Calls `work(id, threads)` for each cloud. One with more than `share` of the whole `weight(id)`
// gets all the threads, in its turn. The others get one each.
template <class Weight, class Work>
void for_each_cloud(int clouds, int threads, double share, Weight weight, Work work) {
  if (clouds == 1) return work(0, threads);
  double total = 0;
  for (int id = 0; id < clouds; ++id) total += weight(id);
  std::vector<int> light;
  for (int id = 0; id < clouds; ++id) {
    weight(id) > share* total ? work(id, threads) : light.push_back(id);
  }
  const auto count = static_cast<int>(light.size());
  parallel_for(count, std::clamp(count, 1, threads), [&](int task, int) { work(light[task], 1); });
}

}  // namespace vicino::cpu
