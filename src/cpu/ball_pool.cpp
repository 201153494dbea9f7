#include "cpu/ball_pool.hpp"

#include <algorithm>
#include <cstring>

#include "cpu/ball_lists.hpp"
#include "cpu/scatter.hpp"

namespace vicino::cpu {
namespace {

using namespace kernels;

// Reduces each ball's rows, or, given `winners`, finds which points hold the results.
class RowReducer final : public Collector {
 public:
  RowReducer(const PoolProblem& problem, const VectorLoops& loops, int* winners)
      : problem_(problem),
        job_(problem.job),
        loops_(loops),
        winners_(winners),
        element_size_(size_of(problem.feature_type)) {}

  // Only the first lines: more would push each other out, and a long reduction overlaps its own.
  void prefetch(const Ball& ball) const override {
    constexpr int line = 64;
    constexpr int most_lines = 128;
    if (job_.features.column_stride != 1) return;
    const int bytes = std::min(problem_.channels * element_size_, 8 * line);
    const char* start = features_of(ball.cloud);
    const int rows = std::min(count_of(ball), most_lines * line / std::max(bytes, line));
    for (int i = 0; i <= rows; ++i) {
      const char* row = i == rows
                            ? output_of(ball)
                            : start + ball.indices[i] * job_.features.row_stride * element_size_;
      for (int at = 0; at < bytes; at += line) __builtin_prefetch(row + at);
      __builtin_prefetch(row + bytes - 1);  // rows seldom start at a line
    }
  }

  void collect(const Ball& ball, int /*thread*/) override {
    const i64 channels = problem_.channels;
    const RowReduction rows{features_of(ball.cloud),
                            job_.features.row_stride,
                            job_.features.column_stride,
                            problem_.channels,
                            problem_.reduction,
                            ball.indices.data(),
                            count_of(ball),
                            output_of(ball),
                            winners_ == nullptr ? nullptr : winners_ + ball.query_row * channels};
    if (winners_ == nullptr && job_.counts != nullptr) job_.counts[ball.query_row] = rows.count;
    if (winners_ != nullptr || rows.count > 0) {
      loops_.reduce[static_cast<int>(problem_.feature_type)](rows);
    } else {
      std::memset(rows.out, 0, channels * element_size_);
    }
  }

 private:
  static int count_of(const Ball& ball) { return static_cast<int>(ball.indices.size()); }

  char* output_of(const Ball& ball) const {
    return static_cast<char*>(job_.values) +
           i64{ball.query_row} * problem_.channels * element_size_;
  }

  const char* features_of(const Cloud& cloud) const {
    return static_cast<const char*>(job_.features.data) +
           job_.features.offset_of(cloud) * element_size_;
  }

  const PoolProblem& problem_;
  const PoolJob& job_;
  const VectorLoops& loops_;
  int* winners_;
  int element_size_;
};

int first_row_beside(const SearchParams& params, int query_row) {
  return params.points.batch.cloud(params.queries.batch.cloud_at(query_row).id).first_row;
}

// A task owns some channels of some clouds. It takes queries in the search's order, in which
// neighbours follow each other and find their winners' rows in the cache.
template <class Feature>
void send_to_winners(const PoolProblem& problem, const Feature* gradient, const BallSearch& search,
                     Widened<Feature>* sums) {
  const i64 channels = problem.channels;
  const Buffer<int> winners(search.queries() * channels);
  RowReducer finder(problem, search.loops, winners.data());
  search.run(finder);

  const SearchParams& params = problem.search.params;
  const int threads = threads_for(search.queries() * channels, 1 << 14);
  const int groups = std::min(threads, params.queries.batch.clouds);
  const i64 width = round_up<i64>(ceil_div<i64>(channels, threads / groups), 16);
  parallel_for(groups * static_cast<int>(ceil_div(channels, width)), threads, [&](int task, int) {
    const i64 first = task / groups * width;
    const i64 end = std::min(channels, first + width);
    for (int turn = 0; turn < search.queries(); ++turn) {
      const int row = search.row_at(turn);
      const int id = params.queries.batch.cloud_at(row).id;
      if (id % groups != task % groups) continue;
      const i64 ahead = search.row_at(std::min(turn + 4, search.queries() - 1)) * channels;
      for (i64 c = first; c < end; c += 16) {
        __builtin_prefetch(&winners[ahead + c]);
        __builtin_prefetch(gradient + ahead + c);
      }
      auto* cloud_sums = sums + params.points.batch.cloud(id).first_row * channels;
      for (i64 c = first; c < end; ++c) {
        const int winner = winners[row * channels + c];
        if (winner == no_index) continue;
        cloud_sums[winner * channels + c] += widen(gradient[row * channels + c]);
      }
    }
  });
}

// Lists the balls of as many queries as fit a budget, then adds to their points.
template <class Feature>
void share_out(const PoolProblem& problem, const Feature* gradient, const BallSearch& search,
               Widened<Feature>* sums) {
  using Value = Widened<Feature>;
  constexpr i64 budget = 1 << 20;
  const SearchParams& params = problem.search.params;
  const i64 channels = problem.channels;
  BallLists lists(search);
  for (int first = 0, end = 0; first < search.queries(); first = end) {
    i64 listed = 0;
    while (end < search.queries() && listed < budget)
      listed += problem.job.counts[search.row_at(end++)];
    lists.clear();
    search.run(lists, first, end);
    for_each_owner(listed * channels, [&](const Owner& owner) {
      for (int turn = first; turn < end; ++turn) {
        const int row = search.row_at(turn);
        const std::span<const int> ball = lists.of(row);
        const int first_row = first_row_beside(params, row);
        const Value weight =
            problem.reduction == Reduction::mean && !ball.empty() ? Value{1} / ball.size() : 1;
        for (const int index : ball) {
          if (!owner.owns(first_row + index)) continue;
          add_row(sums + (first_row + index) * channels, gradient + row * channels, channels,
                  weight);
        }
      }
    });
  }
}

}  // namespace

void ball_pool(const PoolProblem& problem, const BallSearch& search) {
  RowReducer reducer(problem, search.loops, nullptr);
  search.run(reducer);
}

void ball_pool_backward(const PoolProblem& problem, const Gradients& gradients,
                        const BallSearch& search) {
  const i64 elements = i64{problem.search.params.points.batch.rows} * problem.channels;
  with_stored(problem.feature_type, [&]<class Feature>(Feature) {
    scatter(static_cast<Feature*>(gradients.of_features), elements, [&](auto* sums) {
      const auto send = adds(problem.reduction) ? share_out<Feature> : send_to_winners<Feature>;
      send(problem, static_cast<const Feature*>(gradients.of_output), search, sums);
    });
  });
}

}  // namespace vicino::cpu
