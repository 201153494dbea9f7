#include "points/cpu_nearest.hpp"

#include "points/cpu_candidates.hpp"
#include "points/cpu_queries.hpp"
#include "points/kept_trees.hpp"

namespace vicino::cpu {
namespace {

using namespace kernels;

// The node at which this thread's last search ended, so that calls of one query each gain from it
// too. It may be of another tree.
thread_local int last_hint = 0;

// One thread's searches of one tree. Where a query follows a close one, its k-th distance is
// guessed from that one's. A ball of that size needs no order and only one selection, and if it
// holds k points, they are the nearest.
template <class Scalar>
class TreeSearch {
 public:
  TreeSearch(const KdTree<Scalar>& tree, int k, double limit, const VectorLoops& loops)
      : tree_(tree.view()),
        loops_(*loops.of<Scalar>().trees),
        limit_(static_cast<Scalar>(limit)),
        list_(std::clamp(tree.size, 1, k), tree_.points.indices, loops.of<Scalar>()),
        margin_(1.2F + 5.0F / (list_.k() + 2)),
        hint_(last_hint < tree_.node_count ? last_hint : 0) {}
  ~TreeSearch() { last_hint = hint_; }
  TreeSearch(const TreeSearch&) = delete;
  TreeSearch& operator=(const TreeSearch&) = delete;

  Neighbours<Scalar> find(int row, const TreePoint<Scalar>& query) {
    if (!query.xyz.valid() || tree_.node_count == 0) return {row, 0, nullptr, nullptr, query.xyz};
    if (list_.k() == 1) {
      list_.start(limit_);
      list_.places[0] = loops_.find_nearest(tree_, query, hint_, list_.bound);
      return {row,
              list_.places[0] < 0 ? 0 : 1,
              &list_.bound.distance,
              &list_.bound.index,
              query.xyz,
              list_.places,
              tree_.points};
    }
    find_several(query);
    return {row,       list_.count,  list_.distances, list_.indices(),
            query.xyz, list_.places, tree_.points};
  }

  // The limit of the ball that the last search had to look through.
  Scalar reach() const { return list_.bound.distance; }

 private:
  void find_several(const TreePoint<Scalar>& query) {
    const bool follows = squared_distance(query, last_, tree_.further_axes) <= 32 * usual_;
    last_ = query;
    Scalar limit = follows ? std::min(usual_ * margin_, limit_) : limit_;
    for (int attempt = 0;; ++attempt) {
      list_.start(limit, follows && attempt < 2 && limit < infinity<Scalar>());
      loops_.gather(tree_, query, hint_, list_);
      if (list_.count >= list_.k() || limit >= limit_) break;
      limit = attempt == 0 && list_.count > 0 ? std::min(2 * limit, limit_) : limit_;
    }
    list_.keep_nearest();
    const Scalar last = reach();
    usual_ = follows && last < 2 * usual_ && usual_ < 2 * last ? (usual_ + last) / 2 : last;
  }

  TreeView<Scalar> tree_;
  const TreeLoops<Scalar>& loops_;
  Scalar limit_;
  Candidates<Scalar> list_;
  Scalar margin_;
  int hint_;
  TreePoint<Scalar> last_{};
  Scalar usual_ = -1;
};

template <class Scalar>
void search_cloud(const NearestProblem& problem, const KdTree<Scalar>* kept, int id, int threads,
                  const VectorLoops& loops, const UseNeighbours<Scalar>& use) {
  const NearestParams& params = problem.params;
  const kernels::Clouds& points = params.points;
  TreeQueries<Scalar> queries(params.queries, problem.coordinates.queries, id);
  if (queries.rows == 0) return;
  const bool repays_a_tree = kept != nullptr || queries.cloud.size >= queries_for_a_tree;
  if (problem.manhattan || points.axes > (repays_a_tree ? tree_axes : 3))
    return find_nearest_in_pairs(problem, id, threads, loops, use);

  std::optional<KdTree<Scalar>> built;
  const KdTree<Scalar>& tree = kept != nullptr
                                   ? *kept
                                   : built.emplace(points, problem.coordinates.points,
                                                   points.batch.cloud(id), search_leaf, threads);
  const auto reach_of = [&](const TreePoint<Scalar>& query) {
    TreeSearch<Scalar> search(tree, params.k, params.limit, loops);
    search.find(0, query);
    return search.reach();
  };
  if (points.wide() && !tree_prunes(tree, queries, loops, reach_of))
    return find_nearest_in_pairs(problem, id, threads, loops, use);

  if (queries.are(points, problem.coordinates.points)) {
    queries.follow(tree);
  } else if (queries.cloud.size >= std::max(256, tree.size / 16) &&
             (params.k > 1 || !queries.come_in_order())) {
    queries.sort(threads);
  }
  queries.in_tasks(threads, [&](auto each) {
    TreeSearch<Scalar> search(tree, params.k, params.limit, loops);
    each([&](int row, const TreePoint<Scalar>& query) { use(search.find(row, query)); });
  });
}

}  // namespace

template <class Scalar>
void find_nearest(const NearestProblem& problem, const VectorLoops& loops,
                  const UseNeighbours<Scalar>& use) {
  const Batch& points = problem.params.points.batch;
  const Batch& queries = problem.params.queries.batch;
  const KdTree<Scalar>* kept = problem.trees ? problem.trees->in<Scalar>().data() : nullptr;
  // Work is counted in searches for a few neighbours.
  const double per_point =
      kept != nullptr && !problem.manhattan && !problem.params.points.wide() ? 0 : 1.0 / 16;
  const int per_query = 1 + problem.params.k / 16;
  const auto work = [&](int point_count, int query_count) {
    return per_point * point_count + 1.0 * per_query * query_count;
  };
  const int threads = threads_for(static_cast<i64>(work(points.rows, queries.rows)), 128);
  for_each_cloud(
      queries.clouds, threads, 0.5 / threads,
      [&](int id) { return work(points.cloud(id).size, queries.cloud(id).size); },
      [&](int id, int cloud_threads) {
        search_cloud(problem, kept != nullptr ? kept + id : nullptr, id, cloud_threads, loops, use);
      });
}

template <class Scalar>
void find_nearest_to_one(const KdTree<Scalar>& tree, const Point<Scalar>& query, int k,
                         double limit, int* indices, Scalar* distances) {
  static const VectorLoops& loops = *supported_loops().front();
  TreeSearch<Scalar>(tree, k, limit, loops).find(0, {query}).write(k, indices, distances);
}

template void find_nearest_to_one(const KdTree<float>&, const Point<float>&, int, double, int*,
                                  float*);
template void find_nearest_to_one(const KdTree<double>&, const Point<double>&, int, double, int*,
                                  double*);
template void find_nearest(const NearestProblem&, const VectorLoops&, const UseNeighbours<float>&);
template void find_nearest(const NearestProblem&, const VectorLoops&, const UseNeighbours<double>&);

}  // namespace vicino::cpu
