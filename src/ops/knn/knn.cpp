#include "ops/knn/knn.hpp"

#include <bit>

#include "base/environment.hpp"
#include "nearest/shortlist.hpp"
#include "points/ball.hpp"
#include "points/cpu_nearest.hpp"
#include "points/kept_trees.hpp"

namespace vicino {

using namespace kernels;

// Past two walks for 32 neighbours each, a long list is the shorter way.
constexpr int most_in_short_lists = 64;
constexpr int few_wide_queries = 6;     // a multiprocessor
constexpr int resident_shortlists = 3;  // blocks a multiprocessor

static NearestParams with_results(NearestParams params, const Buffers& buffers) {
  params.indices = buffers.output<int>(0);
  params.distances = buffers.output(1);
  return params;
}

ops::Knn::Knn(const Args<TensorView>& args)
    : problem(nearest_problem({args.search, *this}, args.k, args.max_distance.value_or(INFINITY))) {
  problem.manhattan = args.manhattan;
  outputs = layouts(args);
}

NearestProblem ops::Knn::writing_to(const Buffers& buffers) const {
  NearestProblem bound = problem;
  bound.params = with_results(problem.params, buffers);
  return bound;
}

void ops::Knn::on_cpu(Buffers& buffers) const { cpu::knn(writing_to(buffers)); }

static int shortlist_blocks(const NearestProblem& problem) {
  return ceil_div(problem.params.queries.batch.rows, shortlist_warps * shortlist_queries);
}

ops::Knn::Choice ops::Knn::choose(const Limits& limits) const {
  const int slots = resident_shortlists * limits.multiprocessors;
  return {
      .with_tree = needs_tree(problem),
      .few_queries = problem.params.queries.batch.rows < few_wide_queries * limits.multiprocessors,
      .most_splits = std::min(slots / std::max(shortlist_blocks(problem), 1), 64)};
}

static void add_shortlists(Prepared& call, const NearestProblem& problem, const Limits& limits,
                           int most_splits,
                           const std::function<NearestParams(const Buffers&)>& search_for) {
  constexpr int threads = 32 * shortlist_warps, least_share = 256;  // points
  constexpr int list_bytes = 32 * sizeof(Neighbour<float>);
  const Batch& points = problem.params.points.batch;
  const int queries = problem.params.queries.batch.rows;
  const i64 room = 24 * (i64{points.rows} + queries) + (448 << 10);  // so that chamfer's two fit
  const auto splits =
      static_cast<int>(std::max<i64>(std::min<i64>({most_splits, points.capacity / least_share,
                                                    room / list_bytes / std::max(queries, 1)}),
                                     1));
  const std::size_t lists = call.reserve(splits > 1 ? i64{queries} * splits : 0, list_bytes);
  const auto params_for = [=](const Buffers& buffers) {
    return ShortlistParams{search_for(buffers), splits, buffers.scratch<Neighbour<float>>(lists)};
  };
  const ShortlistConfig config{problem.coordinates, limits.exact_multiplier(Type::float32)};
  const cuda::Module& module = instantiate(
      "nearest/shortlist.cuh", config, "ShortlistParams",
      {{"find_nearest_by_shortlist", threads, resident_shortlists}, {"merge_shortlists", threads}},
      config.shared_bytes());
  call.launch({module, 0}, {shortlist_blocks(problem), threads, splits}, params_for);
  if (splits > 1)
    call.launch({module, 1}, {ceil_div(queries, shortlist_warps), threads}, params_for);
}

void ops::Knn::add_launches(Prepared& call, const Limits& limits, Choice choice,
                            const std::function<Buffers(const Buffers&)>& results_for) const {
  const kernels::Clouds& points = problem.params.points;
  const int queries = problem.params.queries.batch.rows;
  const bool prunes = choice.with_tree && !problem.manhattan;
  const TreeFor tree_for = prunes && points.indexable() ? tree_of(call, problem) : nullptr;
  const auto params_for = [=, unbound = problem.params](const Buffers& buffers) {
    NearestParams params = with_results(unbound, results_for(buffers));
    if (tree_for) params.tree = tree_for(buffers);
    return params;
  };
  if (tree_for || !(points.wide() || problem.manhattan)) {
    const NearestConfig config{problem.coordinates, choice.with_tree, points.wide(),
                               problem.params.k > most_in_short_lists};
    return call.launch(
        {instantiate("nearest/nearest.cuh", config, "NearestParams",
                     {checking({"find_nearest", 32 * tree_warps, config.wide ? 6 : 8})})},
        one_warp_each(queries), params_for);
  }
  const int k = problem.params.k;
  const auto has_short_stride = [](const Rows& rows) { return is_short_stride(rows.row_stride); };
  const bool shortlists = prunes && k <= most_shortlisted && has_short_stride(points.xyz) &&
                          has_short_stride(problem.params.queries.xyz);
  if (shortlists) add_shortlists(call, problem, limits, choice.most_splits, params_for);
  const int list_length =
      k <= 32 ? 32 : clamp<int>(std::bit_ceil<u32>(k), long_list_length, longest_list_length);
  WideConfig config{problem.coordinates, problem.manhattan, shortlists, list_length,
                    choice.few_queries ? 16 : 4};
  while (config.shared_bytes() > limits.shared_bytes) config.warps /= 2;
  call.launch({instantiate("nearest/nearest_wide.cuh", config, "NearestParams",
                           {checking({"find_nearest_wide", 32 * config.warps, 16 / config.warps})},
                           config.shared_bytes())},
              {ceil_div(queries, config.queries()), 32 * config.warps}, params_for);
}

std::vector<Prepared> ops::Knn::every_plan(const Limits& limits) const {
  std::vector<Prepared> plans;
  Knn other = *this;
  for (const int k : {1, long_list_length, 2 * long_list_length, longest_list_length}) {
    other.problem.params.k = k;
    std::ranges::move(plan_every_choice(other, limits), std::back_inserter(plans));
  }
  return plans;
}

Prepared ops::Knn::plan_as(const Limits& limits, Choice choice) const {
  Prepared call = blank();
  add_launches(call, limits, choice,
               [](const Buffers& buffers) { return Buffers{buffers.outputs}; });
  return call;
}

std::size_t knn_workspace_size(const Points& points, const vicino::Clouds& queries) {
  return prepare(ops::Knn({.search = ops::search_of(points, queries), .k = 1})).workspace;
}

// Whether a call needs no plan: it has no tables to note, and no kernels to record for a bundle.
static bool is_direct(const PointIndex& index, const vicino::Clouds& queries) {
  static const bool records = !environment("VICINO_RECORD").empty();
  const ops::CheckedClouds& points = index.data().points;
  return !records && !points.xyz.device.is_cuda() && points.clouds.batch.table == nullptr &&
         !queries.lengths() && !queries.offsets();
}

// Null, unless the view is just that: so many adjacent values in host memory.
template <class T>
static T* as_vector(const TensorView& view, DType dtype, std::int64_t size) {
  const bool fits = view.rank == 1 && view.shape[0] == size && view.strides[0] == 1 &&
                    view.dtype == dtype && !view.device.is_cuda() &&
                    std::bit_cast<std::uintptr_t>(view.data) % sizeof(T) == 0;
  return fits ? static_cast<T*>(view.data) : nullptr;
}

// Even the checks take longer than one query does. So the usual call of that kind skips them, and
// any other returns false.
template <class Scalar>
static bool search_for_one(const ops::CheckedClouds& points, const TensorView& query,
                           double max_distance, const KnnOutputs& outputs) {
  constexpr bool doubles = same<Scalar, double>;
  constexpr DType dtype = doubles ? DType::float64 : DType::float32;
  const std::int64_t k = outputs.indices.shape[0];
  const auto* xyz = as_vector<Scalar>(query, dtype, points.clouds.axes);
  auto* indices = as_vector<int>(outputs.indices, DType::int32, k);
  auto* distances = as_vector<Scalar>(outputs.squared_distances, dtype, k);
  if (xyz == nullptr || indices == nullptr || distances == nullptr || points.xyz.dtype != dtype ||
      points.xyz.rank != 2 || points.clouds.wide() || k < 1 || k > max_k || !(max_distance >= 0))
    return false;
  cpu::find_nearest_to_one(points.trees->in<Scalar>()[0],
                           load_point<Scalar>(xyz, 1, points.clouds.axes), static_cast<int>(k),
                           ball_limit(max_distance, true, doubles ? Type::float64 : Type::float32),
                           indices, distances);
  return true;
}

// An Operator and its plan allocate, and take longer than a few queries do.
static void search_directly(const PointIndex& index, const TensorView& queries, double max_distance,
                            const KnnOutputs& outputs) {
  if (search_for_one<float>(index.data().points, queries, max_distance, outputs) ||
      search_for_one<double>(index.data().points, queries, max_distance, outputs))
    return;
  const std::int64_t k = ops::columns_of(outputs.indices);
  NearestProblem problem = ops::nearest_problem({index, queries}, k, max_distance);
  TensorView layout = ops::per_row(queries, {k}, DType::int32);
  problem.params.indices =
      static_cast<int*>(ops::check_contiguous(outputs.indices, "outputs.indices", layout));
  layout.dtype = public_type(problem.coordinates.scalar());
  problem.params.distances =
      ops::check_contiguous(outputs.squared_distances, "outputs.squared_distances", layout);
  cpu::knn(problem);
}

void knn(const Points& points, const vicino::Clouds& queries, double max_distance,
         const KnnOutputs& outputs, const Execution& execution) {
  if (const auto* index = std::get_if<PointIndex>(&points);
      index != nullptr && is_direct(*index, queries))
    return search_directly(*index, queries.xyz(), max_distance, outputs);
  ops::Knn call({.search = ops::search_of(points, queries),
                 .k = ops::columns_of(outputs.indices),
                 .max_distance = max_distance});
  call.bind(0, outputs.indices, "outputs.indices");
  call.bind(1, outputs.squared_distances, "outputs.squared_distances");
  run(call, execution);
}

}  // namespace vicino
