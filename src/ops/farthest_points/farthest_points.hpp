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

template <class View>
struct SampleArgs {
  Searched<View> among;
  SizeOf<View> count;
  SizeOf<View> start = 0;
  // The rest are other libraries' habits, for the adapters.
  Maybe<View> starts{};  // int64, for each cloud; replaces `start`
  double ceiling = std::numeric_limits<double>::infinity();  // greater squared distances tie
  bool ends_at_duplicates = false;  // give -1 once every point coincides with a sample
  VICINO_FIELDS(SampleArgs, among, count, start, starts, ceiling, ends_at_duplicates)
};

struct FarthestPoints final : Operator {
  template <class View>
  using Args = SampleArgs<View>;
  static constexpr OpInfo info{.name = "farthest_points", .outputs = {"indices"}, .discrete = true};

  explicit FarthestPoints(const Args<TensorView>& args);

  template <class View>
  static std::vector<View> layouts(const Args<View>& args) {
    const View& points = args.among.points;
    const Maybe<View>& offsets = args.among.point_offsets;
    if (!offsets) return {layout(points, points.rank - 2, {args.count}, DType::int32)};
    return {layout(points, 0, {offsets->shape[0] - 1, args.count}, DType::int32)};
  }

  void on_cpu(Buffers& buffers) const override;
  Prepared plan(const Limits& limits) const override;
  std::vector<Prepared> every_plan(const Limits& limits) const override;

  // All that the kernels owe to the sizes. The workspace depends only on `blocks`.
  struct Choice {
    int small;             // the most points of a cloud that one block samples; at most small_cloud
    bool checks_order;     // of those clouds
    int blocks;            // for the cooperative groups; the GPU must run them all at once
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
