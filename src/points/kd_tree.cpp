#include "points/kd_tree.hpp"

#include <algorithm>
#include <array>
#include <atomic>
#include <vector>

#include "index/sort_params.hpp"
#include "points/cpu_sort.hpp"

namespace vicino::cpu {
namespace {

using namespace kernels;

// Cuts boxes in half across their longest side. That needs no median, and isolates outliers.
template <class Scalar>
class Builder {
 public:
  struct Part {
    int node;
    int begin;
    int end;
    int depth;
  };

  Builder(KdTree<Scalar>& tree, Record<Scalar>* records, int leaf_size)
      : tree_(tree), records_(records), spare_(tree.size), leaf_size_(leaf_size) {}

  int node_count() const { return next_node_; }

  // Fills in a part's node, and calls `next` with its halves, if it has any.
  template <class Next>
  void split(const Part& part, Next next) {
    if (part.end - part.begin > 4096) check_interrupt();
    auto& node = tree_.nodes[part.node];
    Box<Scalar> box = Box<Scalar>::empty();
    for (int i = part.begin; i < part.end; ++i) box.add(records_[i].point);
    if (part.end - part.begin <= leaf_size_) {
      node = {box, part.begin, part.end - part.begin};
      return store_leaf(part);
    }
    int middle = part.depth < deepest_cut ? cut(part, box) : part.begin;
    // Equal points cannot be cut. Any division of them is as good.
    if (middle == part.begin || middle == part.end)
      middle = part.begin + (part.end - part.begin) / 2;
    const int first = next_node_.fetch_add(2, std::memory_order_relaxed);
    node = {box, first, 0};
    next(Part{first, part.begin, middle, part.depth + 1});
    next(Part{first + 1, middle, part.end, part.depth + 1});
  }

  void finish(const Part& part) {
    split(part, [this](const Part& half) { finish(half); });
  }

 private:
  static constexpr int deepest_cut = 96;  // bounds the recursion

  // A stable partition without branches.
  int cut(const Part& part, const Box<Scalar>& box) {
    constexpr std::array axes{&Point<Scalar>::x, &Point<Scalar>::y, &Point<Scalar>::z};
    const auto axis =
        std::ranges::max(axes, {}, [&](auto along) { return box.high.*along - box.low.*along; });
    const Scalar at = box.low.*axis / 2 + box.high.*axis / 2;
    Record<Scalar>* low = records_ + part.begin;
    Record<Scalar>* high = &spare_[part.begin];
    for (int i = part.begin; i < part.end; ++i) {
      const int is_low = records_[i].point.*axis < at ? 1 : 0;
      *low = *high = records_[i];
      low += is_low;
      high += 1 - is_low;
    }
    std::copy(&spare_[part.begin], high, low);
    return static_cast<int>(low - records_);
  }

  void store_leaf(const Part& part) {
    for (int i = part.begin; i < part.end; ++i) {
      tree_.x[i] = records_[i].point.x;
      tree_.y[i] = records_[i].point.y;
      tree_.z[i] = records_[i].point.z;
      tree_.indices[i] = records_[i].row;
    }
  }

  KdTree<Scalar>& tree_;
  Record<Scalar>* records_;
  Buffer<Record<Scalar>> spare_;
  int leaf_size_;
  std::atomic<int> next_node_ = 1;
};

}  // namespace

template <class Scalar>
KdTree<Scalar>::KdTree(const kernels::Clouds& clouds, Type type, const Cloud& cloud, int leaf_size,
                       int threads)
    : nodes(2 * std::size_t(cloud.size)),  // the worst case; unused pages are never touched
      x(cloud.size + vector_slack),
      y(cloud.size + vector_slack),
      z(cloud.size + vector_slack),
      indices(cloud.size) {
  const Buffer<Record<Scalar>> records(cloud.size);
  for_each_row<Scalar>(clouds, type, cloud.first_row, cloud.first_row + cloud.size,
                       [&](const Cloud&, int row, const Point<Scalar>& point) {
                         if (point.valid()) records[size++] = {point, row - cloud.first_row};
                       });
  for (Scalar* axis : {x.data(), y.data(), z.data()}) std::fill_n(axis + size, vector_slack, 0);
  if (size == 0) return;

  // Large parts are split a level at a time, until they are small enough to share out.
  using Part = typename Builder<Scalar>::Part;
  Builder<Scalar> builder(*this, records.data(), leaf_size);
  const int small = threads == 1 ? size : std::max(size / (4 * threads), 1024);
  for (std::vector<Part> parts{{0, 0, size, 0}}; !parts.empty();) {
    std::vector<Part> halves(2 * parts.size());
    parallel_for(static_cast<int>(parts.size()), threads, [&](int task, int) {
      const Part& part = parts[task];
      if (part.end - part.begin <= small) return builder.finish(part);
      Part* next = &halves[2 * std::size_t(task)];
      builder.split(part, [&](const Part& half) { *next++ = half; });
    });
    std::erase_if(halves, [](const Part& part) { return part.end == 0; });
    parts = std::move(halves);
  }
  node_count = builder.node_count();
}

template struct KdTree<float>;
template struct KdTree<double>;

}  // namespace vicino::cpu
