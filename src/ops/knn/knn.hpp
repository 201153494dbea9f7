#pragma once

#include "points/gpu_tree.hpp"

namespace vicino {
namespace ops {

template <class View>
struct KnnArgs {
  Search<View> search;
  SizeOf<View> k;
  Maybe<double> max_distance{};
  bool manhattan = false;  // distances are sums of magnitudes, and not squared
  VICINO_FIELDS(KnnArgs, search, k, max_distance, manhattan)
};

struct Knn final : Operator {
  template <class View>
  using Args = KnnArgs<View>;
  static constexpr OpInfo info{.name = "knn", .outputs = {"indices", "distances"}};

  explicit Knn(const Args<TensorView>& args);

  template <class View>
  static std::vector<View> layouts(const Args<View>& args) {
    const View& queries = args.search.queries;
    return {per_row(queries, {args.k}, DType::int32),
            per_row(queries, {args.k}, scalar_of(args.search.among.points.dtype, queries.dtype))};
  }

  // What a GPU's plan takes from the call's sizes.
  struct Choice {
    bool with_tree;            // past `tree_axes`, shortlists take the tree's place
    bool few_queries = false;  // so that many warps share each wide one
    int most_splits = 1;       // blocks that share a cloud's points for their shortlists
  };
  static constexpr std::array<Choice, 4> every_choice{
      {{false, true, 1}, {true, false, 1}, {true, true, 64}, {false, false, 1}}};

  // For `every_plan` of a call that searches with `add_launches`.
  template <class Call>
  static std::vector<Prepared> plan_every_choice(const Call& call, const Limits& limits) {
    std::vector<Prepared> plans(every_choice.size());
    std::ranges::transform(every_choice, plans.begin(),
                           [&](Choice choice) { return call.plan_as(limits, choice); });
    return plans;
  }

  void on_cpu(Buffers& buffers) const override;
  Prepared plan(const Limits& limits) const override { return plan_as(limits, choose(limits)); }
  std::vector<Prepared> every_plan(const Limits& limits) const override;

  Choice choose(const Limits& limits) const;
  Prepared plan_as(const Limits& limits, Choice choice) const;

  // As a part of any call. `results_for(buffers)` gives the buffers that hold the two outputs.
  void add_launches(Prepared& call, const Limits& limits, Choice choice,
                    const std::function<Buffers(const Buffers&)>& results_for) const;

  NearestProblem writing_to(const Buffers& buffers) const;

  NearestProblem problem;
};

}  // namespace ops

namespace cpu {
void knn(const NearestProblem& problem, const VectorLoops& loops = *supported_loops().front());
}

namespace reference {
void knn(const NearestProblem& problem);
}

}  // namespace vicino
