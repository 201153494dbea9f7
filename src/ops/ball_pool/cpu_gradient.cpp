
#include <algorithm>

#include "ops/ball_lists/ball_lists.hpp"
#include "ops/ball_pool/ball_pool.hpp"
#include "points/cpu_scatter.hpp"

namespace vicino::cpu {
namespace {

using namespace kernels;

int first_row_beside(const SearchParams& params, int query_row) {
  return params.points.batch.cloud(params.queries.batch.cloud_at(query_row).id).first_row;
}

// A task owns some channels of some clouds.
template <class Feature>
void add_to_winners(const PoolProblem& problem, const Feature* gradient, Widened<Feature>* sums) {
  const i64 channels = problem.channels;
  const Batch& queries = problem.search.params.queries.batch;
  const auto points = static_cast<u32>(problem.search.params.points.batch.rows);
  const int* winners = problem.tensors.winners;
  if (queries.rows == 0) return;
  const int threads = threads_for(queries.rows * channels, 1 << 14);
  const int groups = std::min(threads, queries.clouds);
  const i64 width = round_up<i64>(ceil_div<i64>(channels, threads / groups), 16);
  parallel_for(groups * static_cast<int>(ceil_div(channels, width)), threads, [&](int task, int) {
    const i64 first = task / groups * width;
    const i64 end = std::min(channels, first + width);
    for (int id = task % groups; id < queries.clouds; id += groups) {
      const Cloud query_cloud = queries.cloud(id);
      for (i64 row = query_cloud.first_row; row < query_cloud.first_row + query_cloud.size; ++row) {
        if (row % 1024 == 0) check_interrupt();
        for (i64 c = first; c < end; ++c) {
          const auto winner = static_cast<u32>(winners[row * channels + c]);
          if (winner < points) sums[winner * channels + c] += widen(gradient[row * channels + c]);
        }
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
      listed += problem.tensors.counts[search.row_at(end++)];
    lists.clear();
    search.run(lists, first, end);
    for_each_owner(listed * channels, [&](const Owner& owner) {
      for (int turn = first; turn < end; ++turn) {
        if (turn % 64 == 0) check_interrupt();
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

template <class AddTerms>
void sum_up(const PoolProblem& problem, const Gradients& gradients, AddTerms add_terms) {
  const i64 elements = i64{problem.search.params.points.batch.rows} * problem.channels;
  with_stored(problem.feature_type, [&]<class Feature>(Feature) {
    scatter(static_cast<Feature*>(gradients.of_features), elements,
            [&](auto* sums) { add_terms(static_cast<const Feature*>(gradients.of_output), sums); });
  });
}

}  // namespace

void send_to_winners(const PoolProblem& problem, const Gradients& gradients) {
  sum_up(problem, gradients,
         [&](const auto* terms, auto* sums) { add_to_winners(problem, terms, sums); });
}

void send_shares(const PoolProblem& problem, const Gradients& gradients, const BallSearch& search) {
  sum_up(problem, gradients,
         [&](const auto* terms, auto* sums) { share_out(problem, terms, search, sums); });
}

}  // namespace vicino::cpu
