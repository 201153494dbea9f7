// One cloud's queries, as a tree's searches read them.
#pragma once

#include <bit>
#include <optional>

#include "points/cpu_rows.hpp"
#include "points/kd_tree.hpp"

namespace vicino::cpu {

template <class Scalar>
Scalar squared_distance(const TreePoint<Scalar>& a, const TreePoint<Scalar>& b, int further_axes) {
  Scalar sum = kernels::squared_distance(a.xyz, b.xyz);
  for (int axis = 0; axis < further_axes; ++axis) {
    const Scalar step = a.further[axis] - b.further[axis];
    sum += step * step;
  }
  return sum;
}

template <class Scalar>
class TreeQueries {
 public:
  TreeQueries(const kernels::Clouds& queries, kernels::Type type, int id)
      : cloud(queries.batch.cloud(id)),
        rows(queries.batch.packed ? cloud.size : queries.batch.capacity),
        queries_(queries),
        type_(type) {}

  const kernels::Cloud cloud;
  const int rows;  // with the padding

  // If it is padding or invalid, so is its `xyz`.
  TreePoint<Scalar> operator[](int index) const {
    TreePoint<Scalar> query{with_stored(type_, [&]<class T>(T) {
      return queries_.point<Scalar, T>(cloud, cloud.first_row + index);
    })};
    if (!query.xyz.valid() || !read_further(queries_, type_, cloud, index, query.further))
      query.xyz = kernels::Point<Scalar>::invalid();
    return query;
  }

  // The `i`-th of `count` that are spread over the cloud, which is not empty.
  TreePoint<Scalar> sample(int i, int count) const {
    return (*this)[static_cast<int>((2 * i + 1) * kernels::i64{cloud.size} / (2 * count))];
  }

  // Whether each query is the point of its own index.
  bool are(const kernels::Clouds& points, kernels::Type type) const {
    const kernels::Cloud other = points.batch.cloud(cloud.id);
    const kernels::Rows& mine = queries_.xyz;
    return type == type_ && points.xyz.data == mine.data && other.size == cloud.size &&
           points.xyz.offset_of(other) == mine.offset_of(cloud) &&
           points.xyz.row_stride == mine.row_stride &&
           points.xyz.column_stride == mine.column_stride;
  }

  // Whether most queries are much closer to the next than to others, as in a sensor's order.
  bool come_in_order() const {
    constexpr int trials = 32;
    const int further_axes = queries_.axes - 3;
    int close = 0;
    for (int i = 0; i < trials; ++i) {
      const auto index = static_cast<int>(i * kernels::i64{cloud.size} / trials);
      const TreePoint<Scalar> query = (*this)[index];
      const Scalar far =
          squared_distance(query, sample((i + trials / 3) % trials, trials), further_axes);
      close += 1000 * squared_distance(query, (*this)[index + 1], further_axes) < far ? 1 : 0;
    }
    return 2 * close > trials;
  }

  // A tree's order puts close queries one after another. This takes a tree of the queries.
  void follow(const KdTree<Scalar>& tree) { order_ = &tree; }
  void sort(int threads) { follow(own_.emplace(queries_, type_, cloud, search_leaf, threads)); }

  // Calls `work(each)` for each of several tasks, whose `each(visit)` calls `visit(row, query)` for
  // its share of all rows.
  template <class Work>
  void in_tasks(int threads, Work work) const {
    const auto share_out = [&](int count, auto visit_at) {
      const int step = std::clamp(count / (8 * threads), std::min(count, 16), 1024);
      const auto task = [&](int number, int) {
        work([&](auto visit) {
          for (int i = number * step, end = std::min(count, i + step); i < end; ++i) {
            if (i % 16 == 15) check_interrupt();
            visit_at(i, visit);
          }
        });
      };
      if (count > 0) parallel_for(kernels::ceil_div(count, step), threads, std::cref(task));
    };
    if (order_ != nullptr) {
      share_out(order_->size, [&, sorted = order_->view()](int place, auto& visit) {
        visit(cloud.first_row + sorted.points.indices[place], sorted.point(place));
      });
      if (order_->size == rows) return;
    }
    share_out(rows, [&](int index, auto& visit) {
      const TreePoint<Scalar> query = (*this)[index];
      if (order_ == nullptr || !query.xyz.valid()) visit(cloud.first_row + index, query);
    });
  }

 private:
  const kernels::Clouds& queries_;
  kernels::Type type_;
  std::optional<KdTree<Scalar>> own_;
  const KdTree<Scalar>* order_ = nullptr;
};

// The points in the leaves that a ball touches.
template <class Scalar>
int points_touched(const TreeView<Scalar>& tree, const TreeLoops<Scalar>& loops,
                   const TreePoint<Scalar>& query, Scalar limit, int number = 0) {
  const TreeNode<Scalar>& node = tree.nodes[number];
  int count = 0;
  for (auto left = loops.children_within(tree, number, query, limit); left != 0; left &= left - 1) {
    const int child = std::countr_zero(left);
    count += node.nodes[child] == 0 ? node.first[child + 1] - node.first[child]
                                    : points_touched(tree, loops, query, limit, node.nodes[child]);
  }
  return count;
}

// Wide points can also be measured pair by pair, which needs no tree. A tree's build takes as long
// as that does for about so many queries.
inline constexpr int queries_for_a_tree = 160;

// Whether a tree of wide points is the faster way. That depends on how many dimensions they really
// fill, so a few queries try it, with the limit that `limit_of(query)` gives.
template <class Scalar, class LimitOf>
bool tree_prunes(const KdTree<Scalar>& tree, const TreeQueries<Scalar>& queries,
                 const VectorLoops& loops, LimitOf limit_of) {
  constexpr int trials = 8;
  constexpr int point_cost = 3;  // in a leaf, over that in a block of pairs
  if (tree.size == 0 || queries.cloud.size < 32 * trials) return true;
  kernels::i64 touched = 0;
  for (int i = 0; i < trials; ++i) {
    const TreePoint<Scalar> query = queries.sample(i, trials);
    touched += points_touched(tree.view(), *loops.of<Scalar>().trees, query, limit_of(query));
  }
  return point_cost * touched <= kernels::i64{trials} * tree.size;
}

}  // namespace vicino::cpu
