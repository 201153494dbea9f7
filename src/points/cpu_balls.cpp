#include "points/cpu_balls.hpp"

#include <algorithm>
#include <array>
#include <vector>

#include "cpu/parallel.hpp"
#include "points/ball.hpp"
#include "points/cpu_sort.hpp"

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
  const auto bucket_of = [=, cells = *shape](const Cloud& cloud, int row, const auto& query) {
    return static_cast<int>(query.valid() ? order.bucket(cloud, cells.position(query))
                                          : order.bucket_of_row(row));
  };
  sort_rows<Scalar>(queries, type, static_cast<int>(order.buckets(queries.batch.rows)), bucket_of,
                    put);
  return list;
}

// One thread's work on consecutive queries. Each query goes through three stages, and each stage
// prefetches for the next, which runs after other queries have had their turn.
template <class Scalar>
class alignas(64) Pipeline {
 public:
  Pipeline(const SearchProblem& problem, const GridOf<Scalar>& grid, const VectorLoops& loops,
           Collector& collector)
      : params_(problem.params), grid_(grid), loops_(loops.of<Scalar>()), collector_(collector) {
    if (!grid.shape) return;
    lookup_ =
        grid_lookup(*grid.shape, grid.starts.data(), params_.limit, problem.coordinates.scalar());
  }

  void run(std::span<const Record<Scalar>> queries, int thread) {
    const auto count = std::ssize(queries);
    for (int i = 0; i < count + 2; ++i) {
      if (balls_[i % 3].candidates > 4096) check_interrupt();
      if (i < count) look_up(queries[i], balls_[i % 3]);
      if (i >= 1 && i <= count) search(balls_[(i - 1) % 3]);
      if (i >= 2) collector_.collect(balls_[(i - 2) % 3].found(), thread);
    }
  }

 private:
  struct Stage {
    Record<Scalar> query;
    Cloud cloud;
    std::array<Run, max_runs> runs;
    int run_count;
    int candidates;
    std::vector<int> indices;
    int count;

    Ball found() { return {query.row, cloud, std::span(indices).first(count)}; }
  };

  void look_up(const Record<Scalar>& query, Stage& ball) {
    if (!own_.holds(query.row)) own_ = params_.queries.batch.cloud_at(query.row);
    ball.query = query;
    ball.cloud = params_.points.batch.cloud(own_.id);
    ball.run_count = ball.candidates = 0;
    if (!query.point.valid()) return;
    int run_count = 0;
    int candidates = 0;
    const auto add_run = [&](int begin, int end) {
      ball.runs[run_count] = {begin, end};
      run_count += begin < end ? 1 : 0;
      candidates += end - begin;
    };
    if (lookup_) {
      lookup_->for_each_run(own_.id, query.point, add_run);
    } else {
      add_run(ball.cloud.first_row, ball.cloud.first_row + ball.cloud.size);
    }
    ball.run_count = run_count;
    ball.candidates = candidates;
    for (const Run& run : std::span(ball.runs).first(run_count)) {
      __builtin_prefetch(&grid_.x[run.begin]);
      __builtin_prefetch(&grid_.y[run.begin]);
      __builtin_prefetch(&grid_.z[run.begin]);
      __builtin_prefetch(&grid_.rows[run.begin]);
    }
  }

  void search(Stage& ball) {
    if (std::ssize(ball.indices) < ball.candidates + vector_slack) {
      ball.indices.resize(ball.candidates + vector_slack);
    }
    int* indices = ball.indices.data();
    const RunSearch<Scalar> arguments{grid_.x.data(),
                                      grid_.y.data(),
                                      grid_.z.data(),
                                      ball.runs.data(),
                                      ball.run_count,
                                      ball.query.point,
                                      static_cast<Scalar>(params_.limit)};
    const int near = loops_.search(arguments, indices);

    // From places in the grid to indices in the cloud, without the points of other clouds.
    const Cloud cloud = ball.cloud;
    const int* rows = grid_.rows.data();
    int count = 0;
    for (int i = 0; i < near; ++i) {
      const int row = rows[indices[i]];
      indices[count] = row - cloud.first_row;
      count += cloud.holds(row) ? 1 : 0;
    }
    if (count > params_.cap) {
      std::nth_element(indices, indices + params_.cap, indices + count);
      count = params_.cap;
    }
    ball.count = count;
    collector_.prefetch(ball.found());
  }

  const SearchParams& params_;
  const GridOf<Scalar>& grid_;
  const PointLoops<Scalar>& loops_;
  Collector& collector_;
  std::optional<GridLookup> lookup_;
  Cloud own_{};
  std::array<Stage, 3> balls_{};
};

}  // namespace

std::optional<GridShape> choose_grid(const SearchProblem& problem) {
  const Batch& points = problem.params.points.batch;
  const Batch& queries = problem.params.queries.batch;
  i64 pairs = 0;
  for (int id = 0; id < points.clouds; ++id) {
    pairs += i64{points.cloud(id).size} * queries.cloud(id).size;
  }
  // What a grid costs for each point and each query, in distance tests.
  if (pairs <= i64{64} * points.rows + i64{512} * queries.rows) return std::nullopt;
  return grid_shape(problem.params.limit, problem.coordinates.scalar(), points.rows, queries.rows);
}

BallSearch::BallSearch(const SearchProblem& problem, const Grid* index, const VectorLoops& loops)
    : problem(problem),
      loops(loops),
      grid_(index != nullptr
                ? *index
                : own_grid_.emplace(build_grid(problem.params.points, problem.coordinates,
                                               choose_grid(problem)))) {
  std::visit(
      [&]<class Scalar>(const GridOf<Scalar>& grid) {
        queries_ = list_queries<Scalar>(problem, grid.shape);
      },
      grid_);
}

int BallSearch::threads() const {
  return threads_for(queries() + problem.params.points.batch.rows / 16, 256);
}

int BallSearch::row_at(int turn) const {
  return std::visit([&](const auto& list) { return list[turn].row; }, queries_);
}

void BallSearch::run(Collector& collector, int first_turn, int end_turn) const {
  const int count = end_turn - first_turn;
  const int per_task = std::clamp(count / (4 * threads()), 1, queries_per_task);
  const auto run_on = [&]<class Scalar>(const GridOf<Scalar>& grid) {
    const std::span list(std::get<Buffer<Record<Scalar>>>(queries_).data() + first_turn, count);
    std::vector<Pipeline<Scalar>> pipelines(threads(), {problem, grid, loops, collector});
    parallel_for(ceil_div(count, per_task), threads(), [&](int task, int thread) {
      const int first = task * per_task;
      pipelines[thread].run(list.subspan(first, std::min(per_task, count - first)), thread);
    });
  };
  std::visit(run_on, grid_);
}

}  // namespace vicino::cpu
