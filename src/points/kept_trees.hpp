// The trees of a PointIndex.
#pragma once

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
    const std::lock_guard lock(mutex_);
    auto& kept = std::get<std::vector<cpu::KdTree<Scalar>>>(trees_);
    const kernels::Batch& batch = points_.batch;
    if (std::ssize(kept) == batch.clouds) return kept;
    std::vector<cpu::KdTree<Scalar>> trees(batch.clouds);
    const int threads = cpu::threads_for(batch.rows, 2048);
    cpu::for_each_cloud(
        batch.clouds, threads, 1.0 / threads, [&](int id) { return batch.cloud(id).size; },
        [&](int id, int cloud_threads) {
          trees[id] = {points_, type_, batch.cloud(id), cpu::search_leaf, cloud_threads};
        });
    return kept = std::move(trees);
  }

  // In the points' own scalar type.
  std::optional<kernels::Tree> on_gpu;

 private:
  kernels::Clouds points_;
  kernels::Type type_;
  std::mutex mutex_;
  std::tuple<std::vector<cpu::KdTree<float>>, std::vector<cpu::KdTree<double>>> trees_;
};

}  // namespace vicino
