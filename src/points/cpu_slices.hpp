// A cloud of many dimensions, as the CPU's shortlists read it. See docs/internals/nearest.md.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "cpu/buffer.hpp"
#include "cpu/vector_loops.hpp"
#include "index/clouds.hpp"

namespace vicino::cpu {

// Lower bounds of the squared distances, in float32, are the products of (p, |p|^2, 1) and
// (-2q, 1, |q|^2). Both p and q are taken from the cloud's centre, and the squared lengths are
// shortened by more than all roundings can add.
//
// The points are roughly sorted along one axis. Where a cloud fills few dimensions, that axis alone
// rules out most slices of them.
template <class Scalar>
class SlicedCloud {
 public:
  static constexpr int slice_size = 128;   // points, which are whole panels
  static constexpr int most_queries = 48;  // in one product
  static constexpr int least_axes = 12;    // with fewer, a product saves too little

  using Bounds = float[most_queries][slice_size];

  // Of its points' coordinates on `axis`.
  struct Slice {
    Scalar low = kernels::infinity<Scalar>(), high = -kernels::infinity<Scalar>();

    // Rounding is monotonic, so no measured distance is less.
    Scalar least_distance(Scalar key) const {
      const Scalar gap = std::max({Scalar{0}, low - key, key - high});
      return gap * gap;
    }
  };

  SlicedCloud(const kernels::Clouds& points, kernels::Type type, const kernels::Cloud& cloud,
              int panel, int threads);

  int depth() const { return axes_ + 2; }

  // The coordinates on `axis` of so many rows of a cloud, and the order that roughly sorts them.
  std::vector<Scalar> keys_of(const kernels::Clouds& clouds, kernels::Type type,
                              const kernels::Cloud& cloud, int rows) const;
  std::vector<int> sorted(const std::vector<Scalar>& keys) const;

  int slice_of(Scalar key) const;

  // Writes (-2q, 1, |q|^2), which has a NaN if q is invalid. Returns false if a product may
  // overflow.
  bool make_query_row(const Scalar* query, float* row) const;

  // From each of these queries' rows to a slice's points, whose places it returns. A bound is NaN
  // if either side is invalid.
  Run find_bounds(int slice, std::span<const float* const> rows, const ConvLoops& loops,
                  Bounds& bounds) const;

  int panel;               // points
  int axis = 0;            // on which the points are spread most
  std::vector<int> order;  // each place's point
  std::vector<Slice> slices;
  Buffer<float> panels;  // [panel][depth][place]
  std::atomic<bool> overflows = false;

 private:
  bool make_row(const Scalar* point, float* row) const;
  void look_at_a_sample(const std::function<void(int, Scalar*)>& read_point);
  void make_slices(const std::vector<Scalar>& keys);

  int size_;
  int axes_;
  std::vector<Scalar> centre_;
  Scalar spread_ = 0;
};

extern template class SlicedCloud<float>;
extern template class SlicedCloud<double>;

// Those of a PointIndex, each made at its first use.
class KeptSlices {
 public:
  // No lock is held while `make()` runs, so threads that come together may each make one.
  template <class Scalar, class Make>
  std::shared_ptr<const SlicedCloud<Scalar>> of(int cloud, int panel, Make make) {
    const std::array key{cloud, panel, int{sizeof(Scalar)}};
    std::unique_lock lock(mutex_);
    if (!kept_.contains(key)) {
      lock.unlock();
      const std::shared_ptr made = make();
      lock.lock();
      kept_.emplace(key, made);
    }
    return std::static_pointer_cast<const SlicedCloud<Scalar>>(kept_.at(key));
  }

 private:
  std::mutex mutex_;
  std::map<std::array<int, 3>, std::shared_ptr<const void>> kept_;
};

// `kept` is null unless the points are an index's.
template <class Scalar>
std::shared_ptr<const SlicedCloud<Scalar>> sliced_cloud(const kernels::Clouds& points,
                                                        kernels::Type type, int id,
                                                        KeptSlices* kept, const VectorLoops& loops,
                                                        int threads) {
  const int panel = loops.conv->panel;
  const auto slice = [&] {
    return std::make_shared<const SlicedCloud<Scalar>>(points, type, points.batch.cloud(id), panel,
                                                       threads);
  };
  return kept != nullptr ? kept->of<Scalar>(id, panel, slice) : slice();
}

}  // namespace vicino::cpu
