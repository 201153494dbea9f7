#pragma once

#include <limits>

#include "call/prepared.hpp"
#include "cpu/vector_loops.hpp"
#include "points/search.hpp"
#include "sample/sample_params.hpp"

namespace vicino {

struct SampleProblem {
  kernels::SampleParams params;
  kernels::Type type;
  std::shared_ptr<KeptTrees> trees;
};

namespace ops {

// All but `start` are other libraries' habits, for the drop-ins.
struct SampleOptions {
  std::int64_t start = 0;
  std::optional<TensorView> starts{};  // int64, for each cloud; replaces `start`
  double ceiling = std::numeric_limits<double>::infinity();  // greater squared distances tie
  bool ends_at_duplicates = false;  // give -1 once every point coincides with a sample
};

struct FarthestPoints final : Operator {
  FarthestPoints(const Points& points, std::int64_t count, const SampleOptions& options);

  // `offsets` is null unless the batch is packed.
  template <class View>
  static std::vector<View> layouts(const View& points, const View* offsets,
                                   const SizeOf<View>& count) {
    if (offsets == nullptr) return {layout(points, points.rank - 2, {count}, DType::int32)};
    return {layout(points, 0, {offsets->shape[0] - 1, count}, DType::int32)};
  }

  void on_cpu(Buffers& buffers) const override;
  Prepared plan(const Limits& limits) const override;
  std::vector<Prepared> every_plan(const Limits& limits) const override;

  // All that the kernels owe to the sizes. The workspace depends only on `blocks`.
  struct Choice {
    int small;             // the most points of a cloud that one block samples; at most small_cloud
    bool checks_order;     // of those clouds
    int blocks;            // for the teams of larger clouds; the GPU must run them all at once
    bool crowded = false;  // they have so many points that more threads repay their longer rounds
  };
  Choice choose(const Limits& limits) const;
  Prepared plan_as(const Limits& limits, const Choice& choice) const;

  SampleProblem writing_to(const Buffers& buffers) const;

  SampleProblem problem;

 private:
  Prepared plan_wide() const;
};

}  // namespace ops

namespace cpu {

struct SampleMethod {
  const VectorLoops& loops = *supported_loops().front();
  std::optional<bool> in_rounds{};  // by default, if that is faster
};

void farthest_points(const SampleProblem& problem, const SampleMethod& method = {});

}  // namespace cpu

namespace reference {
void farthest_points(const SampleProblem& problem);
}

}  // namespace vicino
