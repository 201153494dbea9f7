#include "points/cpu_balls.hpp"

#include <algorithm>
#include <array>
#include <ranges>
#include <vector>

#include "cpu/parallel.hpp"
#include "points/ball.hpp"
#include "points/cpu_hits.hpp"
#include "points/cpu_queries.hpp"
#include "points/cpu_sort.hpp"
#include "points/kept_trees.hpp"

namespace vicino::cpu {
namespace {

using namespace kernels;

constexpr int queries_per_task = 64;

// The queries in the order that they are served in.
template <class Scalar>
Buffer<Record<Scalar>> list_queries(const SearchProblem& problem,
                                    const std::optional<GridShape>& shape) {
  const kernels::Clouds& queries = problem.params.queries;
  const Type type = problem.coordinates.queries;
  Buffer<Record<Scalar>> list(queries.batch.rows);
  const auto put = [&](int place, int row, const Point<Scalar>& query) {
    list[place] = {query, row};
  };
  if (!shape) {
    for_all_rows<Scalar>(queries, type,
                         [&](const Cloud&, int row, const auto& query) { put(row, row, query); });
    return list;
  }
  const QueryOrder order = query_order(queries.batch);
  const auto find_buckets = [order, cells = *shape, &batch = queries.batch](
                                int first, const Columns<Scalar>& rows, int count, int* buckets) {
    Cloud cloud = batch.cloud(rows.indices[0]);
    for (int i = 0; i < count; ++i) {
      if (cloud.id != rows.indices[i]) cloud = batch.cloud(rows.indices[i]);
      const Point<Scalar> query = rows.point(i);
      buckets[i] = static_cast<int>(query.valid() ? order.bucket(cloud, cells.position(query))
                                                  : order.bucket_of_row(first + i));
    }
  };
  sort_rows<Scalar>(queries, type, static_cast<int>(order.buckets(queries.batch.rows)),
                    find_buckets, put);
  return list;
}

// Serves consecutive queries on one thread, in a software pipeline of four stages. Each stage
// prefetches for the next, which runs after other queries have had their turn.
template <class Scalar>
class alignas(64) Pipeline {
 public:
  // It searches the trees, unless they are null.
  Pipeline(const SearchProblem& problem, const GridOf<Scalar>* grid, const KdTree<Scalar>* trees,
           const VectorLoops& loops, Collector& collector)
      : params_(problem.params),
        query_type_(problem.coordinates.queries),
        loops_(loops),
        trees_(trees),
        collector_(collector),
        balls_(4, Stage{{problem.params, loops}}) {
    if (grid == nullptr) return;
    points_ = grid->columns();
    if (!grid->shape) return;
    table_stride_ = grid->table_stride;
    lookup_ =
        grid_lookup(*grid->shape, grid->starts.data(), params_.limit, problem.coordinates.scalar());
  }

  void run(std::span<const Record<Scalar>> queries, int thread) {
    const auto count = std::ssize(queries);
    for (int i = 0; i < count + 3; ++i) {
      if (balls_[i % 4].candidates > 4096 || params_.points.wide()) check_interrupt();
      if (i < count) locate(queries[i], balls_[i % 4]);
      if (i >= 1 && i <= count) look_up(balls_[(i - 1) % 4]);
      if (i >= 2 && i <= count + 1) search(balls_[(i - 2) % 4], thread);
      if (i >= 3) collector_.collect(balls_[(i - 3) % 4].found, thread);
    }
  }

 private:
  struct Stage {
    Hits<Scalar> hits;
    Point<Scalar> query{};
    Ball found{};
    const int* starts = nullptr;  // its cloud's table
    Spans spans{};
    std::array<Run, max_runs> runs{};
    int run_count = 0;
    int candidates = 0;
  };

  void locate(const Record<Scalar>& query, Stage& ball) {
    if (!query_cloud_.holds(query.row)) query_cloud_ = params_.queries.batch.cloud_at(query.row);
    ball.query = query.point;
    ball.found = {query.row, params_.points.batch.cloud(query_cloud_.id), {}};
    if (!lookup_ || !query.point.valid()) return;
    ball.starts = lookup_->starts + i64{query_cloud_.id} * table_stride_;
    loops_.find_spans(*lookup_, query_cloud_.id, lookup_->shape.position(query.point), ball.spans);
    for (int line = 0; line < ball_lines; ++line) {
      __builtin_prefetch(ball.starts + ball.spans.firsts[line]);
    }
  }

  void look_up(Stage& ball) {
    ball.run_count = ball.candidates = 0;
    if (!ball.query.valid() || trees_ != nullptr) return;
    int count = 0;
    const auto add = [&](Run run) {
      ball.runs[count] = run;
      count += run.begin < run.end ? 1 : 0;
    };
    if (lookup_) {
      const int* starts = ball.starts;
      const u32 buckets = lookup_->shape.buckets();
      for (int line = 0; line < ball_lines; ++line) {
        const u32 stop = ball.spans.stops[line];
        if (stop > buckets) add({starts[0], starts[stop - buckets]});
        add({starts[ball.spans.firsts[line]], starts[std::min(stop, buckets)]});
      }
    } else {
      add({ball.found.cloud.first_row, ball.found.cloud.first_row + ball.found.cloud.size});
    }
    ball.run_count = count;
    for (const Run& run : std::span(ball.runs).first(count)) {
      ball.candidates += run.end - run.begin;
      __builtin_prefetch(&points_.x[run.begin]);
      __builtin_prefetch(&points_.y[run.begin]);
      __builtin_prefetch(&points_.z[run.begin]);
      __builtin_prefetch(&points_.indices[run.begin]);
    }
  }

  void search(Stage& ball, int thread) {
    const Cloud cloud = ball.found.cloud;
    Hits<Scalar>& hits = ball.hits;
    hits.start(ball.query, cloud.size);
    if (trees_ != nullptr) {
      const Cloud own = params_.queries.batch.cloud(cloud.id);
      TreePoint<Scalar> query{ball.query};
      if (query.xyz.valid() && trees_[cloud.id].size > 0 &&
          read_further(params_.queries, query_type_, own, ball.found.query_row - own.first_row,
                       query.further)) {
        hits.add_tree(trees_[cloud.id].view(), query);
      }
      ball.candidates = static_cast<int>(hits.finish().size());
    } else if (ball.candidates / 16 - 16 < params_.cap) {
      hits.add(points_, cloud.first_row, std::span(ball.runs).first(ball.run_count),
               ball.candidates);
    } else if (lookup_) {
      // A bucket's indices ascend. The middle line comes first, since it has the most hits.
      for (int turn = 0; turn < ball_lines; ++turn) {
        const int line = (turn + ball_lines / 2) % ball_lines;
        for (u32 i = ball.spans.firsts[line]; i < ball.spans.stops[line]; ++i) {
          const int* start = ball.starts + (i & (lookup_->shape.buckets() - 1));
          hits.add_ascending(points_, cloud.first_row, {start[0], start[1]});
        }
      }
    } else {
      hits.add_ascending(points_, cloud.first_row, ball.runs[0]);
    }
    ball.found.indices = hits.finish();
    collector_.prefetch(ball.found, thread);
  }

  const SearchParams& params_;
  Type query_type_;
  const VectorLoops& loops_;
  const KdTree<Scalar>* trees_;
  Columns<Scalar> points_{};
  Collector& collector_;
  std::optional<GridLookup> lookup_;
  int table_stride_ = 0;
  Cloud query_cloud_{};
  std::vector<Stage> balls_;
};

// Serves some turns of wide queries. A cloud's queries have the turns that are its rows.
template <class Scalar>
void search_wide(const SearchParams& params,
                 const std::vector<std::optional<WideBalls<Scalar>>>& clouds,
                 const Record<Scalar>* queries, Run turns, const VectorLoops& loops,
                 Collector& collector, int thread) {
  constexpr int most = WideBalls<Scalar>::most_queries;
  std::vector hits(std::min(most, turns.end - turns.begin), Hits<Scalar>(params, loops));
  for (int turn = turns.begin, count = 0; turn < turns.end; turn += count) {
    const Cloud query_cloud = params.queries.batch.cloud_at(turn);
    const Cloud cloud = params.points.batch.cloud(query_cloud.id);
    count = clamp(std::min(turns.end, query_cloud.first_row + query_cloud.size) - turn, 1, most);
    int indices[most];
    for (int q = 0; q < count; ++q) indices[q] = queries[turn + q].row - query_cloud.first_row;
    clouds[query_cloud.id]->search({indices, std::size_t(count)}, hits.data());
    for (int q = 0; q < count; ++q)
      collector.collect({queries[turn + q].row, cloud, hits[q].finish()}, thread);
  }
}

}  // namespace

std::optional<GridShape> choose_grid(const SearchProblem& problem) {
  const Batch& points = problem.params.points.batch;
  const Batch& queries = problem.params.queries.batch;
  i64 pairs = 0;
  for (int id = 0; id < points.clouds; ++id) {
    pairs += i64{points.cloud(id).size} * queries.cloud(id).size;
  }
  constexpr i64 point_cost = 64, query_cost = 512;  // of a grid, in distance tests
  if (pairs <= point_cost * points.rows + query_cost * queries.rows) return std::nullopt;
  return grid_shape(problem.params.limit, problem.coordinates.scalar(), points.rows, queries.rows);
}

BallSearch::BallSearch(const SearchProblem& problem, const Grid* index, const VectorLoops& loops)
    : problem(problem), loops(loops) {
  if (problem.coordinates.scalar() == Type::float64) {
    prepare(state_.emplace<State<double>>(), index);
  } else {
    prepare(state_.emplace<State<float>>(), index);
  }
}

// Null if measuring every pair is faster, as the cloud with the most pairs tells.
template <class Scalar>
const KdTree<Scalar>* BallSearch::trees_of_wide_points() {
  const SearchParams& params = problem.params;
  const Batch& points = params.points.batch;
  if (params.points.axes > tree_axes || points.clouds == 0) return nullptr;
  const int id = std::ranges::max(std::views::iota(0, points.clouds), {}, [&](int other) {
    return i64{points.cloud(other).size} * params.queries.batch.cloud(other).size;
  });
  const TreeQueries<Scalar> queries(params.queries, problem.coordinates.queries, id);
  if (!trees_) {
    if (queries.cloud.size < queries_for_a_tree) return nullptr;
    trees_ = std::make_shared<KeptTrees>(params.points, problem.coordinates.points);
  }
  const std::vector<KdTree<Scalar>>& trees = trees_->in<Scalar>();
  const auto limit = [&](const auto& /*query*/) { return static_cast<Scalar>(params.limit); };
  return tree_prunes(trees[id], queries, loops, limit) ? trees.data() : nullptr;
}

template <class Scalar>
void BallSearch::prepare(State<Scalar>& state, const Grid* index) {
  const kernels::Clouds& points = problem.params.points;
  std::optional<GridShape> order;
  if (points.wide()) {
    state.trees = trees_of_wide_points<Scalar>();
  } else if (index == nullptr && trees_) {
    state.trees = trees_->in<Scalar>().data();
  }
  if (state.trees != nullptr) {
    order = choose_grid(problem);
  } else if (points.wide()) {
    const Batch& batch = points.batch;
    state.wide.resize(batch.clouds);
    for_each_cloud(
        batch.clouds, threads(), 1.0 / threads(), [&](int id) { return batch.cloud(id).size; },
        [&](int id, int cloud_threads) {
          state.wide[id].emplace(problem, id, loops, cloud_threads);
        });
  } else {
    if (index == nullptr)
      index = &built_grid_.emplace(build_grid(points, problem.coordinates, choose_grid(problem)));
    state.grid = &std::get<GridOf<Scalar>>(*index);
    order = state.grid->shape;
  }
  state.queries = list_queries<Scalar>(problem, order);
  for (int id = 0; id < std::ssize(state.wide); ++id) {
    const int first = problem.params.queries.batch.cloud(id).first_row;
    for (int turn = first; const int query : state.wide[id]->query_order())
      state.queries[turn++].row = first + query;
  }
}

int BallSearch::threads() const {
  return threads_for(queries() + problem.params.points.batch.rows / 16, 256);
}

int BallSearch::row_at(int turn) const {
  return std::visit([&](const auto& state) { return state.queries[turn].row; }, state_);
}

void BallSearch::run(Collector& collector, int first_turn, int end_turn) const {
  const int count = end_turn - first_turn;
  const auto run_on = [&]<class Scalar>(const State<Scalar>& state) {
    const int per_task =
        state.wide.empty()
            ? std::clamp(count / (4 * threads()), 1, queries_per_task)
            : std::clamp(ceil_div(count, threads()), 1, WideBalls<Scalar>::most_queries);
    std::vector<Pipeline<Scalar>> pipelines(threads(),
                                            {problem, state.grid, state.trees, loops, collector});
    parallel_for(ceil_div(count, per_task), threads(), [&](int task, int thread) {
      const int first = first_turn + task * per_task;
      const int end = std::min(first + per_task, end_turn);
      if (!state.wide.empty())
        return search_wide(problem.params, state.wide, state.queries.data(), {first, end}, loops,
                           collector, thread);
      pipelines[thread].run({&state.queries[first], std::size_t(end - first)}, thread);
    });
  };
  std::visit(run_on, state_);
}

}  // namespace vicino::cpu
