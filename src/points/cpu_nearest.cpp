#include "points/cpu_nearest.hpp"

#include <bit>
#include <numeric>

#include "points/cpu_wide.hpp"
#include "points/kept_trees.hpp"

namespace vicino::cpu {
namespace {

using namespace kernels;

template <class Scalar>
using Use = std::function<void(const Neighbours<Scalar>&)>;

// Gathers the points within a bound, and from time to time keeps only the k nearest, which tightens
// it. Ranking a few dozen at once costs far less than inserting each in its place.
template <class Scalar>
class Candidates {
 public:
  Neighbour<Scalar> bound{};
  int count = 0;

  // `indices` are by place, or null if places are indices. At most `step` points come at a time.
  Candidates(int k, int step, const int* indices, const PointLoops<Scalar>& loops)
      : k_(k), indices_(indices), loops_(loops), room_(full() + step + 2 * vector_slack) {
    for (List& list : lists_) {
      list = {std::vector<Scalar>(room_), std::vector<int>(room_), std::vector<int>(room_)};
    }
    ranks_.resize(room_);
  }

  int k() const { return k_; }
  int full() const { return 2 * k_ + 16; }

  void start(Scalar limit) {
    bound = {limit, no_index};
    count = 0;
  }

  Scalar* next_distances() { return &lists_[now_].distances[count]; }
  int* next_places() { return &lists_[now_].places[count]; }

  // Sorts them, and keeps at most k.
  void select() {
    List& from = lists_[now_];
    List& to = lists_[now_ ^= 1];
    const int all = count;
    for (int i = 0; i < all; ++i) {
      from.indices[i] = indices_ == nullptr ? from.places[i] : indices_[from.places[i]];
    }
    const auto move = [&](int i, int rank) {
      to.distances[rank] = from.distances[i];
      to.indices[rank] = from.indices[i];
      to.places[rank] = from.places[i];
    };
    count = std::min(all, k_);
    if (all <= most_ranked) {
      loops_.rank(from.distances.data(), from.indices.data(), all, ranks_.data());
      for (int i = 0; i < all; ++i) move(i, ranks_[i]);
    } else {
      check_interrupt();
      const auto key = [&](int i) { return std::pair(from.distances[i], from.indices[i]); };
      std::iota(ranks_.begin(), ranks_.begin() + all, 0);
      std::ranges::sort(ranks_.begin(), ranks_.begin() + all, {}, key);
      for (int rank = 0; rank < count; ++rank) move(ranks_[rank], rank);
    }
    if (count == k_) bound = {to.distances[k_ - 1], to.indices[k_ - 1]};
  }

  Neighbours<Scalar> found(int row, const Point<Scalar>& query, Columns<Scalar> points) const {
    const List& list = lists_[now_];
    return {row,   query, count, list.distances.data(), list.indices.data(), list.places.data(),
            points};
  }

 private:
  struct List {
    std::vector<Scalar> distances;
    std::vector<int> indices;
    std::vector<int> places;
  };

  int k_;
  const int* indices_;
  const PointLoops<Scalar>& loops_;
  int room_;
  std::array<List, 2> lists_;
  std::vector<int> ranks_;
  int now_ = 0;
};

// One thread's searches of one tree. Where a query follows a close one, its k-th distance is
// guessed from that one's. A ball of that size needs no order and only one selection, and if it
// holds k points, they are the nearest.
template <class Scalar>
class TreeSearch {
 public:
  TreeSearch(const KdTree<Scalar>& tree, const NearestParams& params, const VectorLoops& loops)
      : tree_(tree),
        points_(tree.columns()),
        loops_(loops.of<Scalar>()),
        limit_(static_cast<Scalar>(params.limit)),
        list_(std::clamp(tree.size, 1, params.k), search_leaf, points_.indices, loops_),
        margin_(1.2F + 5.0F / (list_.k() + 2)) {}

  Neighbours<Scalar> find(int row, const Point<Scalar>& query) {
    list_.count = 0;
    if (!query.valid() || tree_.size == 0) return list_.found(row, query, points_);
    const bool follows = squared_distance(query, query_) <= 32 * usual_;
    query_ = query;
    Scalar reach = follows ? std::min(usual_ * margin_, limit_) : limit_;
    for (int attempt = 0;; ++attempt) {
      is_guess_ = follows && attempt < 2 && reach < infinity<Scalar>();
      list_.start(reach);
      visit(tree_.nodes[0]);
      if (list_.count >= list_.k() || reach >= limit_) break;
      reach = attempt == 0 && list_.count > 0 ? std::min(2 * reach, limit_) : limit_;
    }
    list_.select();
    const Scalar last = list_.bound.distance;
    usual_ = follows && last < 2 * usual_ && usual_ < 2 * last ? (usual_ + last) / 2 : last;
    return list_.found(row, query, points_);
  }

 private:
  void visit(const typename KdTree<Scalar>::Node& node) {
    alignas(64) Scalar gaps[fan_out];
    u32 left = loops_.boxes_within(node, query_, list_.bound.distance, gaps) & node.all();
    while (left != 0) {
      int child = std::countr_zero(left);
      if (!is_guess_) {
        for (u32 rest = left & (left - 1); rest != 0; rest &= rest - 1) {
          const int other = std::countr_zero(rest);
          child = gaps[other] < gaps[child] ? other : child;
        }
        if (gaps[child] > list_.bound.distance) return;
      }
      left &= ~(1U << child);
      if (!Neighbour<Scalar>{gaps[child], node.lowest[child]}.nearer_than(list_.bound)) continue;
      node.nodes[child] == 0 ? search_leaf_at(node.run(child))
                             : visit(tree_.nodes[node.nodes[child]]);
    }
  }

  void search_leaf_at(Run run) {
    list_.count += loops_.measure(points_, run, query_, list_.bound.distance,
                                  list_.next_distances(), list_.next_places());
    const bool unbounded = !is_guess_ && list_.bound.index == no_index;
    if (list_.count < (unbounded ? list_.k() : list_.full())) return;
    list_.select();
    is_guess_ = false;
  }

  const KdTree<Scalar>& tree_;
  Columns<Scalar> points_;
  const PointLoops<Scalar>& loops_;
  Scalar limit_;
  Candidates<Scalar> list_;
  Scalar margin_;
  Point<Scalar> query_{};
  Scalar usual_ = -1;
  bool is_guess_ = false;
};

int rows_of(const Batch& queries, const Cloud& query_cloud) {
  return queries.packed ? query_cloud.size : queries.capacity;
}

// Each query is the point of its own index.
bool searches_itself(const NearestProblem& problem, const Cloud& cloud, const Cloud& query_cloud) {
  const Rows& points = problem.params.points.xyz;
  const Rows& queries = problem.params.queries.xyz;
  return problem.coordinates.points == problem.coordinates.queries && points.data == queries.data &&
         points.offset_of(cloud) == queries.offset_of(query_cloud) &&
         cloud.size == query_cloud.size && points.row_stride == queries.row_stride &&
         points.column_stride == queries.column_stride;
}

template <class Scalar>
void search_tree(const NearestProblem& problem, const KdTree<Scalar>& tree, int id, int threads,
                 const VectorLoops& loops, const Use<Scalar>& use) {
  const NearestParams& params = problem.params;
  const Cloud query_cloud = params.queries.batch.cloud(id);
  const int rows = rows_of(params.queries.batch, query_cloud);
  const int step = std::clamp(rows / (8 * threads), 1, 1024);
  const auto in_tasks = [&](int count, auto work) {
    parallel_for(ceil_div(count, step), threads, [&](int task, int) {
      TreeSearch<Scalar> search(tree, params, loops);
      work(search, task * step, std::min(count, (task + 1) * step));
    });
  };
  // A tree's order puts close queries one after another, which pays for a tree of their own.
  const bool itself = searches_itself(problem, params.points.batch.cloud(id), query_cloud);
  const bool in_order = itself || query_cloud.size >= std::max(256, tree.size / 16);
  if (in_order) {
    const auto other = itself ? KdTree<Scalar>()
                              : KdTree<Scalar>(params.queries, problem.coordinates.queries,
                                               query_cloud, search_leaf, threads);
    const KdTree<Scalar>& order = itself ? tree : other;
    in_tasks(order.size, [&, queries = order.columns()](auto& search, int begin, int end) {
      for (int place = begin; place < end; ++place) {
        use(search.find(query_cloud.first_row + queries.indices[place], queries.point(place)));
      }
    });
    if (order.size == rows) return;
  }
  in_tasks(rows, [&](auto& search, int begin, int end) {
    for_each_row<Scalar>(params.queries, problem.coordinates.queries, query_cloud.first_row + begin,
                         query_cloud.first_row + end,
                         [&](const Cloud&, int row, const Point<Scalar>& query) {
                           if (!in_order || !query.valid()) use(search.find(row, query));
                         });
  });
}

template <class Scalar>
void search_wide(const NearestProblem& problem, int id, int threads,
                 const PointLoops<Scalar>& loops, const Use<Scalar>& use) {
  using Wide = WideCloud<Scalar>;
  const NearestParams& params = problem.params;
  const Cloud query_cloud = params.queries.batch.cloud(id);
  const int rows = rows_of(params.queries.batch, query_cloud);
  const Wide cloud(params.points, problem.coordinates.points, params.points.batch.cloud(id),
                   threads, problem.manhattan);
  constexpr int step = 32;
  const Candidates<Scalar> blank(std::clamp(cloud.size, 1, params.k), step, nullptr, loops);
  std::vector lists(threads, std::vector(Wide::most_queries, blank));
  parallel_for(ceil_div(rows, Wide::most_queries), threads, [&](int task, int thread) {
    const int first = task * Wide::most_queries;
    const int count = std::min(Wide::most_queries, rows - first);
    const Buffer<Scalar> queries(count * cloud.axes);
    for (int q = 0; q < count; ++q) {
      read_wide(params.queries, problem.coordinates.queries, query_cloud, first + q,
                &queries[q * cloud.axes], 1);
      lists[thread][q].start(static_cast<Scalar>(params.limit));
    }
    cloud.measure(
        queries.data(), count, {0, cloud.size}, loops, [&](int q, Run run, const Scalar* all) {
          Candidates<Scalar>& list = lists[thread][q];
          for (int at = run.begin; at < run.end; at += step) {
            list.count +=
                loops.keep(all + (at - run.begin), {at, std::min(run.end, at + step)},
                           list.bound.distance, list.next_distances(), list.next_places());
            if (list.count >= list.full()) list.select();
          }
        });
    for (int q = 0; q < count; ++q) {
      lists[thread][q].select();
      use(lists[thread][q].found(query_cloud.first_row + first + q, {}, {}));
    }
  });
}

}  // namespace

template <class Scalar>
void find_nearest(const NearestProblem& problem, const VectorLoops& loops, const Use<Scalar>& use) {
  const kernels::Clouds& points = problem.params.points;
  const Batch& queries = problem.params.queries.batch;
  const auto* kept = problem.trees ? &problem.trees->in<Scalar>() : nullptr;
  const int threads = threads_for(points.batch.rows / 16 + i64{queries.rows}, 128);
  const auto weight = [&](int id) {
    return points.batch.cloud(id).size / 16.0 + queries.cloud(id).size;
  };
  for_each_cloud(queries.clouds, threads, 0.5 / threads, weight, [&](int id, int cloud_threads) {
    if (rows_of(queries, queries.cloud(id)) == 0) return;
    if (problem.measures_all())
      return search_wide(problem, id, cloud_threads, loops.of<Scalar>(), use);
    if (kept != nullptr) return search_tree(problem, (*kept)[id], id, cloud_threads, loops, use);
    const KdTree<Scalar> tree(points, problem.coordinates.points, points.batch.cloud(id),
                              search_leaf, cloud_threads);
    search_tree(problem, tree, id, cloud_threads, loops, use);
  });
}

template void find_nearest(const NearestProblem&, const VectorLoops&, const Use<float>&);
template void find_nearest(const NearestProblem&, const VectorLoops&, const Use<double>&);

}  // namespace vicino::cpu
