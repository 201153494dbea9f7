// The points of one ball, as the CPU gathers them.
#pragma once

#include <algorithm>
#include <bit>
#include <span>
#include <vector>

#include "balls/search_params.hpp"
#include "points/kd_tree.hpp"

namespace vicino::cpu {

// Under a cap, only indices below a bound can still be kept, and the bound falls as hits come. So a
// ball of any size costs about as much as its cap.
template <class Scalar>
class Hits {
 public:
  Hits(const kernels::SearchParams& params, const VectorLoops& loops)
      : loops_(loops),
        tree_loops_(*loops.of<Scalar>().trees),
        limit_(static_cast<Scalar>(params.limit)),
        cap_(params.cap) {}

  void start(const kernels::Point<Scalar>& query, int cloud_size) {
    query_ = query;
    bound_ = cloud_size;
    count_ = 0;
    tighten_at_ = cap_;
  }

  // `points.indices` count from `first`, and may be of other clouds.
  void add(const Columns<Scalar>& points, int first, std::span<const Run> runs, int candidates) {
    grow(loops_.of<Scalar>().search(
        {points, runs.data(), static_cast<int>(runs.size()), query_, limit_,
         static_cast<kernels::u32>(first), static_cast<kernels::u32>(bound_)},
        room_for(candidates)));
  }

  // The same for a run whose indices ascend, as far as they can be kept.
  void add_ascending(const Columns<Scalar>& points, int first, Run run) {
    const int* indices = points.indices;
    if (run.begin < run.end && indices[run.begin] < first) {
      run.begin = std::lower_bound(indices + run.begin, indices + run.end, first) - indices;
    }
    for (int step = 32; run.begin < run.end && indices[run.begin] - first < bound_;) {
      const Run range{run.begin, std::min(run.end, run.begin + step)};
      add(points, first, {&range, 1}, step);
      run.begin = range.end;
      step = std::min(step + std::max(step / 64 * 32, 32), 1024);
    }
  }

  // Children with low indices come first, since they lower the bound.
  void add_tree(const TreeView<Scalar>& tree, const TreePoint<Scalar>& query, int number = 0) {
    const auto& node = tree.nodes[number];
    kernels::u32 left = tree_loops_.children_within(tree, number, query, limit_);
    while (left != 0) {
      int child = std::countr_zero(left);
      for (kernels::u32 rest = left; cap_ != kernels::no_cap && rest != 0; rest &= rest - 1) {
        const int other = std::countr_zero(rest);
        child = node.lowest[other] < node.lowest[child] ? other : child;
      }
      if (node.lowest[child] >= bound_) return;
      left &= ~(1U << child);
      if (node.nodes[child] != 0) {
        add_tree(tree, query, node.nodes[child]);
      } else {
        grow(tree_loops_.list_within(tree, node.run(child), query, limit_, bound_,
                                     room_for(search_leaf)));
      }
    }
  }

  // The distances of the points of a run of indices.
  void add_measured(Run run, const Scalar* distances) {
    if (run.begin >= bound_) return;
    spare_.resize(run.end - run.begin + vector_slack);
    grow(loops_.of<Scalar>().keep(distances, run, limit_, spare_.data(),
                                  room_for(run.end - run.begin)));
  }

  // Whether a point of that index could still be kept.
  bool wants(int index) const { return index < bound_; }

  void add_one(int index, Scalar distance) {
    *room_for(1) = index;
    grow(distance <= limit_ ? 1 : 0);
  }

  // In no order.
  std::span<int> finish() {
    if (count_ > cap_) tighten();
    return {indices_.data(), static_cast<std::size_t>(count_)};
  }

 private:
  int* room_for(int more) {
    const std::size_t needed = std::size_t(count_) + more + vector_slack;
    if (indices_.size() < needed) indices_.resize(std::max(needed, indices_.size() * 3 / 2));
    return &indices_[count_];
  }

  void grow(int more) {
    count_ += more;
    if (count_ >= tighten_at_) tighten();
  }

  void tighten() {
    int* all = indices_.data();
    if (count_ <= 96) {
      int sorted[96];
      loops_.sort_by_rank(all, count_, sorted);
      std::copy_n(sorted, cap_, all);
    } else {
      std::nth_element(all, all + cap_ - 1, all + count_);
    }
    bound_ = all[cap_ - 1];
    count_ = cap_;
    tighten_at_ = cap_ + cap_ / 2 + 4;
  }

  const VectorLoops& loops_;
  const TreeLoops<Scalar>& tree_loops_;
  Scalar limit_;
  int cap_;
  kernels::Point<Scalar> query_{};
  int bound_ = 0;
  int count_ = 0;
  int tighten_at_ = 0;
  std::vector<int> indices_;
  std::vector<Scalar> spare_;
};

}  // namespace vicino::cpu
