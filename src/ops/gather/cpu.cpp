
#include <array>

#include "ops/gather/gather.hpp"
#include "points/cpu_scatter.hpp"

namespace vicino::cpu {
namespace {

using namespace kernels;

template <class Visit>
void for_each_weighted(const GatherProblem& problem, const Members& members, Visit visit) {
  if (problem.weight_type == Type::float64) {
    members.for_each_weighted<double>(problem.weighting, visit);
  } else {
    members.for_each_weighted<float>(problem.weighting, visit);
  }
}

template <class Feature>
void copy_rows(const GatherParams& params, int query_row) {
  const Members members{params, query_row};
  const Rows& features = params.features;
  const auto* start = features.start_of<Feature>(members.cloud);
  const i64 channels = params.channels;
  auto* out = static_cast<Feature*>(params.rows) + channels * query_row * params.width;
  for (int k = 0; k < params.width; ++k, out += channels) {
    const int index = members.index(k);
    if (index < 0) {
      std::fill_n(out, channels, params.missing<Feature>());
    } else if (const Feature* row = start + index * features.row_stride;
               features.column_stride == 1) {
      std::copy_n(row, channels, out);
    } else {
      for (i64 c = 0; c < channels; ++c) out[c] = row[c * features.column_stride];
    }
  }
}

template <class Feature>
void mix_rows(const GatherProblem& problem, int query_row) {
  using Value = Widened<Feature>;
  constexpr int block = 512;  // channels
  const GatherParams& params = problem.params;
  const Members members{params, query_row};
  const Rows& features = params.features;
  auto* out = static_cast<Feature*>(params.rows) + i64{query_row} * params.channels;
  for (int first = 0; first < params.channels; first += block) {
    const int width = std::min(block, params.channels - first);
    const auto* start = features.start_of<Feature>(members.cloud) + first * features.column_stride;
    std::array<Value, block> sums;
    std::fill_n(sums.begin(), width, 0);
    for_each_weighted(problem, members, [&](int index, auto weight) {
      const Feature* row = start + index * features.row_stride;
      const auto factor = static_cast<Value>(weight);
      if (features.column_stride == 1) return add_row(sums.data(), row, width, factor);
      for (int c = 0; c < width; ++c) sums[c] += factor * widen(row[c * features.column_stride]);
    });
    for (int c = 0; c < width; ++c) out[first + c] = narrow<Feature>(sums[c]);
  }
}

template <class Feature>
void spread_rows(const GatherProblem& problem, const Feature* gradient, const Owner& owner,
                 Widened<Feature>* sums) {
  const GatherParams& params = problem.params;
  const i64 channels = params.channels;
  for (int query_row = 0; query_row < params.queries.rows; ++query_row) {
    if (query_row % 64 == 0) check_interrupt();
    const Members members{params, query_row};
    const auto spread = [&](int index, i64 row, auto weight) {
      if (const int target = members.cloud.first_row + index; index >= 0 && owner.owns(target)) {
        add_row(sums + target * channels, gradient + row * channels, channels,
                static_cast<Widened<Feature>>(weight));
      }
    };
    if (problem.weighting == Weighting::none) {
      for (int k = 0; k < params.width; ++k) {
        spread(members.index(k), i64{query_row} * params.width + k, 1);
      }
    } else {
      for_each_weighted(problem, members,
                        [&](int index, auto weight) { spread(index, query_row, weight); });
    }
  }
}

}  // namespace

void gather(const GatherProblem& problem) {
  const GatherParams& params = problem.params;
  prefer_huge_pages(params.rows, problem.output_rows() * params.channels * size_of(problem.type));
  const i64 per_query = i64{params.width} * (params.channels + 16) + 1;
  with_stored(problem.type, [&]<class Feature>(Feature) {
    parallel_each(params.queries.rows, static_cast<int>(ceil_div<i64>(1 << 16, per_query)),
                  [&](int row) {
                    problem.weighting == Weighting::none ? copy_rows<Feature>(params, row)
                                                         : mix_rows<Feature>(problem, row);
                  });
  });
}

void gather_backward(const GatherProblem& problem, const Gradients& gradients) {
  const GatherParams& params = problem.params;
  const i64 channels = params.channels;
  with_stored(problem.type, [&]<class Feature>(Feature) {
    scatter(
        static_cast<Feature*>(gradients.of_features), params.points.rows * channels,
        [&](auto* sums) {
          for_each_owner(channels * params.queries.rows * params.width, [&](const Owner& owner) {
            spread_rows(problem, static_cast<const Feature*>(gradients.of_output), owner, sums);
          });
        });
  });
}

}  // namespace vicino::cpu
