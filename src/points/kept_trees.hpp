// The trees of a PointIndex.
#pragma once

#include <atomic>
#include <mutex>
#include <optional>
#include <tuple>

#include "nearest/tree_params.hpp"
#include "points/cpu_rows.hpp"
#include "points/kd_tree.hpp"

namespace vicino {

class KeptTrees {
 public:
  KeptTrees(const kernels::Clouds& points, kernels::Type type) : points_(points), type_(type) {}

  // On the CPU: one for each cloud, built when they are first asked for.
  template <class Scalar>
  const std::vector<cpu::KdTree<Scalar>>& in() {
    auto& [kept, is_built] = std::get<Kept<Scalar>>(trees_);
    if (is_built) return kept;
    const std::lock_guard lock(mutex_);
    if (is_built) return kept;
    const kernels::Batch& batch = points_.batch;
    std::vector<cpu::KdTree<Scalar>> trees(batch.clouds);
    const int threads = cpu::threads_for(batch.rows, 2048);
    cpu::for_each_cloud(
        batch.clouds, threads, 1.0 / threads, [&](int id) { return batch.cloud(id).size; },
        [&](int id, int cloud_threads) {
          trees[id] = {points_, type_, batch.cloud(id), cpu::search_leaf, cloud_threads};
        });
    kept = std::move(trees);
    is_built = true;
    return kept;
  }

  // In the points' own scalar type.
  std::optional<kernels::Tree> on_gpu;

 private:
  template <class Scalar>
  struct Kept {
    std::vector<cpu::KdTree<Scalar>> trees;
    std::atomic<bool> is_built;
  };

  kernels::Clouds points_;
  kernels::Type type_;
  std::mutex mutex_;
  std::tuple<Kept<float>, Kept<double>> trees_;
};

}  // namespace vicino
