#include <algorithm>
#include <array>
#include <vector>

#include "ops/knn/knn.hpp"
#include "points/cpu_sort.hpp"
#include "points/kd_tree.hpp"

namespace vicino::cpu {
namespace {

using namespace kernels;

constexpr int leaf_size = 64;

// Two ways to keep the k nearest of the points offered, of which there are at least k.
template <class Scalar>
class ShortList {
 public:
  ShortList(int k, const PointLoops<Scalar>& loops) : loops_(loops) { list_.size = k; }

  void clear() {
    const int used = round_up(list_.size, vector_slack);
    std::fill_n(list_.distances, used, infinity<Scalar>());
    std::fill_n(list_.indices, used, no_index);
  }

  Scalar reach() const { return list_.distances[list_.size - 1]; }
  void offer(const Neighbour<Scalar>* points, int count) { loops_.insert(list_, points, count); }
  void sort() {}
  Neighbour<Scalar> at(int i) const {
    return {list_.distances[i], static_cast<int>(list_.indices[i])};
  }

 private:
  const PointLoops<Scalar>& loops_;
  SortedPoints<Scalar> list_;
};

template <class Scalar>
class LongList {
 public:
  LongList(int k, const PointLoops<Scalar>& /*loops*/) : heap_(k) {}

  void clear() { std::ranges::fill(heap_, Neighbour<Scalar>::beyond_all()); }
  Scalar reach() const { return heap_.front().distance; }

  void offer(const Neighbour<Scalar>* points, int count) {
    for (const Neighbour<Scalar>& point : std::span(points, count)) {
      if (!point.nearer_than(heap_.front())) continue;
      std::ranges::pop_heap(heap_, nearer);
      heap_.back() = point;
      std::ranges::push_heap(heap_, nearer);
    }
  }

  void sort() { std::ranges::sort(heap_, nearer); }
  Neighbour<Scalar> at(int i) const { return heap_[i]; }

 private:
  static constexpr auto nearer = [](const auto& a, const auto& b) { return a.nearer_than(b); };

  std::vector<Neighbour<Scalar>> heap_;  // the farthest is on top
};

// One thread's searches of one tree.
template <class Scalar, class List>
class NearestSearch {
 public:
  NearestSearch(const KdTree<Scalar>& tree, int k, const VectorLoops& loops)
      : tree_(tree), loops_(loops.of<Scalar>()), k_(k), list_(std::min(k, tree.size), loops_) {}

  void find(const Point<Scalar>& query, int* indices, Scalar* distances) {
    const int found = query.valid() ? std::min(k_, tree_.size) : 0;
    if (found > 0) {
      check_interrupt();
      query_ = query;
      list_.clear();
      visit(tree_.nodes[0]);
      list_.sort();
    }
    for (int i = 0; i < k_; ++i) {
      const auto point = i < found ? list_.at(i) : Neighbour<Scalar>{infinity<Scalar>(), -1};
      indices[i] = point.index;
      distances[i] = point.distance;
    }
  }

 private:
  void visit(const typename KdTree<Scalar>::Node& node) {
    if (node.size > 0) return search_leaf({node.first, node.first + node.size});
    const auto* children = &tree_.nodes[node.first];
    const std::array gaps{children[0].box.gap(query_), children[1].box.gap(query_)};
    const int near = gaps[1] < gaps[0] ? 1 : 0;
    for (const int child : {near, 1 - near}) {
      if (gaps[child] <= list_.reach()) visit(children[child]);
    }
  }

  void search_leaf(Run run) {
    std::array<int, leaf_size + vector_slack> places;
    const int found = loops_.search(
        {tree_.x.data(), tree_.y.data(), tree_.z.data(), &run, 1, query_, list_.reach()},
        places.data());
    std::array<Neighbour<Scalar>, leaf_size> points;
    for (int i = 0; i < found; ++i) {
      points[i] = {squared_distance(tree_.point(places[i]), query_), tree_.indices[places[i]]};
    }
    list_.offer(points.data(), found);
  }

  const KdTree<Scalar>& tree_;
  const PointLoops<Scalar>& loops_;
  int k_;
  List list_;
  Point<Scalar> query_{};
};

template <class Scalar, template <class> class List>
void search_cloud(const NearestProblem& problem, int id, int threads, const VectorLoops& loops) {
  const NearestParams& params = problem.params;
  const Cloud own = params.queries.batch.cloud(id);
  const int rows = params.queries.batch.packed ? own.size : params.queries.batch.capacity;
  if (rows == 0) return;
  const KdTree<Scalar> tree(params.points, problem.coordinates.points,
                            params.points.batch.cloud(id), leaf_size, threads);
  constexpr int step = 128;
  parallel_for(ceil_div(rows, step), threads, [&](int task, int) {
    NearestSearch<Scalar, List<Scalar>> search(tree, params.k, loops);
    const auto answer = [&](const Cloud&, int row, const Point<Scalar>& query) {
      const i64 first = i64{row} * params.k;
      search.find(query, params.indices + first, static_cast<Scalar*>(params.distances) + first);
    };
    for_each_row<Scalar>(params.queries, problem.coordinates.queries, own.first_row + task * step,
                         own.first_row + std::min(rows, (task + 1) * step), answer);
  });
}

template <class Scalar>
auto search_for(int k) {
  return k <= SortedPoints<Scalar>::most ? search_cloud<Scalar, ShortList>
                                         : search_cloud<Scalar, LongList>;
}

}  // namespace

void knn(const NearestProblem& problem, const VectorLoops& loops) {
  const Batch& points = problem.params.points.batch;
  const int k = problem.params.k;
  const auto search =
      problem.coordinates.scalar() == Type::float64 ? search_for<double>(k) : search_for<float>(k);
  const int threads = threads_for(points.rows / 16 + i64{problem.params.queries.batch.rows}, 128);
  // With many clouds, each gets one thread. With few, each gets them all in turn.
  const bool many = points.clouds >= 4 * threads || points.clouds % threads == 0;
  parallel_for(points.clouds, many ? threads : 1,
               [&](int id, int) { search(problem, id, many ? 1 : threads, loops); });
}

}  // namespace vicino::cpu
