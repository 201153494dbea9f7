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

  void on_cpu(Buffers& buffers) const override;
  Prepared plan(const Limits& limits) const override {
    return plan_as(limits, needs_tree(problem));
  }
  std::vector<Prepared> every_plan(const Limits& limits) const override;

  // Limits under which any number of queries counts as few, and as many.
  static std::array<Limits, 2> for_few_and_many(const Limits& limits);

  // Past `tree_axes`, shortlists take the tree's place.
  Prepared plan_as(const Limits& limits, bool with_tree) const;

  // As a part of any call. `results_for(buffers)` gives the buffers that hold the two outputs.
  void add_launches(Prepared& call, const Limits& limits, bool with_tree,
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
