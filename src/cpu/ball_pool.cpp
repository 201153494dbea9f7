#include "cpu/ball_pool.hpp"

#include <algorithm>
#include <array>
#include <cstring>
#include <vector>

#include "base/ball.hpp"
#include "cpu/parallel.hpp"
#include "cpu/sort.hpp"
#include "points/sort_params.hpp"

namespace vicino::cpu {
namespace {

using namespace kernels;

constexpr int queries_per_task = 64;

// The queries in the order that they are served in.
template <class Scalar>
Buffer<Record<Scalar>> list_queries(const PoolProblem& problem,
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
  Pipeline(const PoolProblem& problem, const GridOf<Scalar>& grid, const VectorLoops& loops)
      : problem_(problem),
        params_(problem.params),
        grid_(grid),
        loops_(loops),
        element_size_(size_of(problem.feature_type)) {
    if (!grid.shape) return;
    lookup_ =
        grid_lookup(*grid.shape, grid.starts.data(), params_.limit, problem.coordinates.scalar());
  }

  void run(std::span<const Record<Scalar>> queries) {
    const auto count = std::ssize(queries);
    for (int i = 0; i < count + 2; ++i) {
      if (i < count) look_up(queries[i], balls_[i % 3]);
      if (i >= 1 && i <= count) search(balls_[(i - 1) % 3]);
      if (i >= 2) pool(balls_[(i - 2) % 3]);
    }
  }

 private:
  struct Ball {
    Record<Scalar> query;
    Cloud cloud;
    std::array<Run, max_runs> runs;
    int run_count;
    int candidates;
    std::vector<int> indices;
    int count;
  };

  void look_up(const Record<Scalar>& query, Ball& ball) {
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

  void search(Ball& ball) {
    if (std::ssize(ball.indices) < ball.candidates + vector_slack) {
      ball.indices.resize(ball.candidates + vector_slack);
    }
    int* indices = ball.indices.data();
    const BallSearch<Scalar> arguments{grid_.x.data(),
                                       grid_.y.data(),
                                       grid_.z.data(),
                                       ball.runs.data(),
                                       ball.run_count,
                                       ball.query.point,
                                       static_cast<Scalar>(params_.limit)};
    int near = 0;
    if constexpr (sizeof(Scalar) == 4) {
      near = loops_.search_float32(arguments, indices);
    } else {
      near = loops_.search_float64(arguments, indices);
    }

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
    prefetch_rows(ball);
  }

  // Only the first lines: more would push each other out, and a long reduction overlaps its own.
  // Inlined by force, since GCC drops a call that only prefetches.
  [[gnu::always_inline]] void prefetch_rows(const Ball& ball) const {
    constexpr int line = 64;
    constexpr int most_lines = 128;
    if (params_.features.column_stride != 1) return;
    const int bytes = std::min(problem_.channels * element_size_, 8 * line);
    const char* start = features_of(ball.cloud);
    const int rows = std::min(ball.count, most_lines * line / std::max(bytes, line));
    for (int i = 0; i <= rows; ++i) {
      const char* row = i == rows
                            ? output_of(ball)
                            : start + ball.indices[i] * params_.features.row_stride * element_size_;
      for (int at = 0; at < bytes; at += line) __builtin_prefetch(row + at);
      __builtin_prefetch(row + bytes - 1);  // rows seldom start at a line
    }
  }

  void pool(const Ball& ball) const {
    char* out = output_of(ball);
    if (params_.counts != nullptr) params_.counts[ball.query.row] = ball.count;
    if (ball.count == 0) {
      std::memset(out, 0, i64{problem_.channels} * element_size_);
      return;
    }
    loops_.reduce[static_cast<int>(problem_.feature_type)](
        {features_of(ball.cloud), params_.features.row_stride, params_.features.column_stride,
         problem_.channels, problem_.reduction, ball.indices.data(), ball.count, out});
  }

  char* output_of(const Ball& ball) const {
    return static_cast<char*>(params_.values) +
           i64{ball.query.row} * problem_.channels * element_size_;
  }

  const char* features_of(const Cloud& cloud) const {
    return static_cast<const char*>(params_.features.data) +
           params_.features.offset_of(cloud) * element_size_;
  }

  const PoolProblem& problem_;
  const PoolParams& params_;
  const GridOf<Scalar>& grid_;
  const VectorLoops& loops_;
  std::optional<GridLookup> lookup_;
  int element_size_;
  Cloud own_{};
  std::array<Ball, 3> balls_{};
};

template <class Scalar>
void pool_all(const PoolProblem& problem, const GridOf<Scalar>& grid, const VectorLoops& loops) {
  const int rows = problem.params.queries.batch.rows;
  const Buffer<Record<Scalar>> queries = list_queries<Scalar>(problem, grid.shape);
  const int threads = threads_for(rows + problem.params.points.batch.rows / 16, 256);
  const int per_task = std::clamp(rows / (4 * threads), 1, queries_per_task);
  std::vector<Pipeline<Scalar>> pipelines(threads, {problem, grid, loops});
  parallel_for(ceil_div(rows, per_task), threads, [&](int task, int thread) {
    const int first = task * per_task;
    pipelines[thread].run({&queries[first], static_cast<size_t>(std::min(per_task, rows - first))});
  });
}

}  // namespace

std::optional<GridShape> choose_grid(const PoolProblem& problem) {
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

void ball_pool(const PoolProblem& problem, const Grid* grid, const VectorLoops& loops) {
  const auto pool_with = [&](const auto& typed) { pool_all(problem, typed, loops); };
  if (grid != nullptr) return std::visit(pool_with, *grid);
  std::visit(pool_with,
             build_grid(problem.params.points, problem.coordinates, choose_grid(problem)));
}

}  // namespace vicino::cpu
