#include <algorithm>
#include <cmath>
#include <numeric>
#include <span>

#include "ops/ball_pool/ball_pool.hpp"

namespace vicino::reference {
namespace {

using namespace kernels;

long double reduce(const std::vector<double>& values, Reduction reduction) {
  if (values.empty()) return 0;
  if (std::ranges::any_of(values, [](double value) { return std::isnan(value); })) return NAN;
  const auto less = [](double a, double b) {
    return a < b || (a == b && std::signbit(a) && !std::signbit(b));
  };
  if (reduction == Reduction::max) return std::ranges::max(values, less);
  if (reduction == Reduction::min) return std::ranges::min(values, less);
  const long double sum = std::accumulate(values.begin(), values.end(), 0.0L);
  return reduction == Reduction::sum ? sum : sum / values.size();
}

// One element of the output, and what goes into it.
struct Terms {
  int query_row;
  int channel;
  Cloud cloud;
  std::span<const int> ball;
  const std::vector<double>& features;
};

template <class Visit>
void for_each_output(const PoolProblem& problem, Visit visit) {
  const SearchParams& params = problem.search.params;
  const std::vector<std::vector<int>> found = balls(problem.search);
  std::vector<double> values;
  for (int row = 0; row < params.queries.batch.rows; ++row) {
    const Cloud cloud = params.points.batch.cloud(params.queries.batch.cloud_at(row).id);
    for (int channel = 0; channel < problem.channels; ++channel) {
      values.clear();
      for (const int i : found[row]) {
        values.push_back(
            element(problem.tensors.features, problem.feature_type, cloud, i, channel));
      }
      visit(i64{row} * problem.channels + channel, Terms{row, channel, cloud, found[row], values});
    }
  }
}

}  // namespace

void ball_pool(const PoolProblem& problem) {
  const PoolTensors& tensors = problem.tensors;
  for_each_output(problem, [&](i64 at, const Terms& terms) {
    const long double result = reduce(terms.features, problem.reduction);
    with_stored(problem.feature_type, [&]<class T>(T) {
      static_cast<T*>(tensors.values)[at] =
          std::isnan(result) ? not_a_number<T>() : narrow<T>(static_cast<Widened<T>>(result));
      if (terms.ball.empty()) static_cast<T*>(tensors.values)[at] = tensors.empty_value<T>();
    });
    if (tensors.counts != nullptr)
      tensors.counts[terms.query_row] = static_cast<int>(terms.ball.size());
  });
}

std::vector<Sum> ball_pool_backward(const PoolProblem& problem, const void* of_output) {
  std::vector<Sum> sums(i64{problem.search.params.points.batch.rows} * problem.channels);
  for_each_output(problem, [&](i64 at, const Terms& terms) {
    long double share = element(of_output, problem.feature_type, at);
    std::span<const int> receivers = terms.ball;
    if (receivers.empty()) return;
    if (problem.reduction == Reduction::mean) share /= receivers.size();
    if (!adds(problem.reduction)) {
      const long double result = reduce(terms.features, problem.reduction);
      const auto winner = std::ranges::find_if(
          terms.features, [&](double value) { return value == result || std::isnan(value); });
      receivers = receivers.subspan(winner - terms.features.begin(), 1);
    }
    for (const int i : receivers) {
      sums[i64{terms.cloud.first_row + i} * problem.channels + terms.channel].add(share);
    }
  });
  return sums;
}

}  // namespace vicino::reference
