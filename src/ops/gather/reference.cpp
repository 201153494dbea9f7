#include <cmath>

#include "ops/gather/gather.hpp"

namespace vicino::reference {
namespace {

using namespace kernels;

// The weight of each of a query's indices, before those that name no point are left out.
std::vector<long double> weights_of(const GatherProblem& problem, const Members& members) {
  const GatherParams& params = problem.params;
  std::vector<long double> weights(params.width, 1);
  for (int k = 0; k < params.width && problem.weighting != Weighting::none; ++k) {
    weights[k] =
        element(params.weights, problem.weight_type, i64{members.query_row} * params.width + k);
  }
  if (problem.weighting != Weighting::inverse_distance) return weights;
  long double total = 0;
  for (int k = 0; k < params.width; ++k) {
    weights[k] = members.index(k) < 0 ? 0 : 1 / (std::sqrt(weights[k]) + 1e-8L);
    total += weights[k];
  }
  if (total == 0) return {};
  for (long double& weight : weights) weight /= total;
  return weights;
}

// Calls `visit(output element, cloud, index, channel, weight)`.
template <class Visit>
void for_each_term(const GatherProblem& problem, Visit visit) {
  const GatherParams& params = problem.params;
  for (int row = 0; row < params.queries.rows; ++row) {
    const Members members{params, row};
    const std::vector<long double> weights = weights_of(problem, members);
    for (int k = 0; k < std::ssize(weights); ++k) {
      const i64 output_row =
          problem.weighting == Weighting::none ? i64{row} * params.width + k : row;
      for (int channel = 0; channel < params.channels && members.index(k) >= 0; ++channel) {
        visit(output_row * params.channels + channel, members.cloud, members.index(k), channel,
              weights[k]);
      }
    }
  }
}

}  // namespace

std::vector<Sum> gather(const GatherProblem& problem) {
  const GatherParams& params = problem.params;
  std::vector<Sum> sums(problem.output_rows() * params.channels);
  for_each_term(
      problem, [&](i64 at, const Cloud& cloud, int index, int channel, long double weight) {
        sums[at].add(weight * element(params.features, problem.type, cloud, index, channel));
      });
  return sums;
}

std::vector<Sum> gather_backward(const GatherProblem& problem, const void* of_output) {
  const int channels = problem.params.channels;
  std::vector<Sum> sums(i64{problem.params.points.rows} * channels);
  for_each_term(problem,
                [&](i64 at, const Cloud& cloud, int index, int channel, long double weight) {
                  sums[i64{cloud.first_row + index} * channels + channel].add(
                      weight * element(of_output, problem.type, at));
                });
  return sums;
}

}  // namespace vicino::reference
