#include "ops/farthest_points/farthest_points.hpp"

#include "points/gpu_sort.hpp"

namespace vicino {
namespace {

using namespace kernels;

SampleParams with_results(SampleParams params, const Buffers& buffers) {
  params.indices = buffers.output<int>(0);
  return params;
}

void add_order_check(Prepared& call, const SampleParams& params, Type type, const Limits& limits) {
  const int clouds = params.points.batch.clouds;
  const cuda::Module& steps =
      instantiate("sample/in_order.cuh", type, "SampleParams",
                  {{"measure_order", order_threads}, {"check_order", order_threads}});
  const int each = std::clamp(2 * limits.multiprocessors / std::max(clouds, 1), 1,
                              std::max(ceil_div(params.small, 32), 1));
  for (int step = 0; step < 2; ++step) {
    call.launch({steps, step}, {clouds, order_threads, each},
                [=](const Buffers& buffers) { return with_results(params, buffers); });
  }
}

void add_small(Prepared& call, SampleParams params, Type type) {
  const std::array<SampleConfig, 4> configs{
      {{type, 4, 4}, {type, 4, 8}, {type, 8, 8}, {type, 8, 16}}};
  const SampleConfig config =
      *std::ranges::lower_bound(configs, params.small, {}, &SampleConfig::slots);
  // Rounds start to pay after some dozens of samples, and must then repay their sort.
  params.in_turn = params.count <= 128 ? params.count : (config.warps == 4 ? 64 : 32);
  call.launch({instantiate("sample/small.cuh", config, "SampleParams",
                           {checking({"sample_small", config.threads()})}, config.dynamic_bytes())},
              {.blocks = params.points.batch.clouds,
               .threads = config.threads(),
               .spreads = params.order_known},
              [=](const Buffers& buffers) { return with_results(params, buffers); });
}

// It leaves some of a multiprocessor's memory to its cache.
RoundsConfig rounds_config(Type type, const Limits& limits, bool crowded) {
  return {type, crowded ? 1024 : 512, std::min(limits.shared_bytes, 160 * 1024) / 32768 * 32768};
}

template <class Scalar>
void add_rounds(Prepared& call, const SampleParams& params, const RoundsConfig& config,
                int blocks) {
  const Batch& points = params.points.batch;
  const int mail_zeros = blocks * static_cast<int>(sizeof(Mailbox) / sizeof(int));
  const int group_zeros =
      mail_zeros + blocks * static_cast<int>(sizeof(Shortlist<Scalar>) / sizeof(int));
  const SortPlan sort(
      call, {config.type, config.type}, params.points,
      {.crowd = 4096, .shift = 3, .spare_zeros = group_zeros + points.clouds * arrival_spacing});
  sort.add_launches(call);
  static_assert(sizeof(Ticket) >= sizeof(Scalar), "the distances take the sort's tickets' place");
  const std::size_t leaves =
      call.reserve(points.rows / 32 + points.clouds + 1, sizeof(Leaf<Scalar>));
  const std::size_t taken = call.reserve(points.rows, sizeof(Neighbour<Scalar>));
  call.launch({instantiate("sample/rounds.cuh", config, "RoundsParams",
                           {checking({"sample_in_rounds", config.threads})}, config.shared_bytes)},
              {.blocks = blocks, .threads = config.threads, .together = true},
              [=](const Buffers& buffers) {
                const SortParams sorted = sort.params(buffers);
                return RoundsParams{.sample = with_results(params, buffers),
                                    .listed_alone = blocks >= 64 * points.clouds ? 180 : 128,
                                    .curve = sorted.curve,
                                    .starts = sorted.table,
                                    .records = sorted.sorted_points,
                                    .distances = sorted.tickets,
                                    .leaves = buffers.scratch(leaves),
                                    .taken = buffers.scratch(taken),
                                    .shortlists = sort.spare_zeros(buffers) + mail_zeros,
                                    .arrivals = sort.spare_zeros(buffers) + group_zeros,
                                    .mail = reinterpret_cast<Mailbox*>(sort.spare_zeros(buffers))};
              });
}

}  // namespace

ops::FarthestPoints::FarthestPoints(const Args<TensorView>& args) {
  const CheckedClouds source = check_points(args.among, *this);
  const Batch& batch = source.clouds.batch;
  problem = {{}, kernel_type(source.xyz.dtype), source.trees};
  SampleParams& params = problem.params;
  params.points = source.clouds;
  params.count = check_size(args.count, "count", 0, max_rows);
  params.start = check_size(args.start, "start", 0, std::max(batch.capacity - 1, 0));
  params.ceiling = args.ceiling;
  params.floor = args.ends_at_duplicates ? 0 : -1;
  if (!(args.ceiling > 0)) fail_value("the ceiling is ", args.ceiling, "; it must be above 0");
  if (const auto& starts = args.starts) {
    check_like(*starts, "starts", {nullptr, DType::int64, {batch.clouds}, device}, "points");
    params.starts = {.table = starts->data,
                     .table_stride = starts->strides[0],
                     .clouds = batch.clouds,
                     .rows = 0,
                     .capacity = batch.capacity,
                     .packed = false,
                     .wide_table = true};
  }
  outputs = layouts(args);
}

SampleProblem ops::FarthestPoints::writing_to(const Buffers& buffers) const {
  return {with_results(problem.params, buffers), problem.type, problem.trees};
}

void ops::FarthestPoints::on_cpu(Buffers& buffers) const {
  cpu::farthest_points(writing_to(buffers));
}

ops::FarthestPoints::Choice ops::FarthestPoints::choose(const Limits& limits) const {
  const SampleParams& params = problem.params;
  const Batch& points = params.points.batch;
  const bool all_large = points.table == nullptr && points.capacity > small_cloud(problem.type);
  const int small = all_large ? -1 : std::min(points.capacity, small_cloud(problem.type));
  const int count = std::min(params.count, small);
  return {.small = small,
          .checks_order = count >= 128 && params.start == 0 && params.starts.table == nullptr,
          .blocks = std::clamp(points.rows / 256, 1, std::min(limits.multiprocessors, most_blocks)),
          .crowded = points.rows / limits.multiprocessors > 8192};
}

Prepared ops::FarthestPoints::plan(const Limits& limits) const {
  return plan_as(limits, choose(limits));
}

std::vector<Prepared> ops::FarthestPoints::every_plan(const Limits& limits) const {
  FarthestPoints large = *this;
  large.problem.params.points.batch.capacity = small_cloud(problem.type) + 1;
  std::vector plans{large.plan_as(limits, {0, true, 1}),
                    large.plan_as(limits, {-1, false, 1, true})};
  for (int small = 512; small <= small_cloud(problem.type); small *= 2)
    plans.push_back(plan_as(limits, {small, false, 1}));
  return plans;
}

Prepared ops::FarthestPoints::plan_as(const Limits& limits, const Choice& choice) const {
  if (problem.params.points.wide()) return plan_wide();
  Prepared call = blank();
  SampleParams params = problem.params;
  params.small = choice.small;
  params.order_known = choice.checks_order;
  if (choice.checks_order) add_order_check(call, params, problem.type, limits);
  if (choice.small >= 0) add_small(call, params, problem.type);
  if (params.points.batch.capacity > choice.small) {
    (problem.type == Type::float64
         ? add_rounds<double>
         : add_rounds<float>)(call, params, rounds_config(problem.type, limits, choice.crowded),
                              choice.blocks);
  }
  return call;
}

Prepared ops::FarthestPoints::plan_wide() const {
  Prepared call = blank();
  const Batch& points = problem.params.points.batch;
  const std::size_t distances =
      call.reserve(points.rows, size_of(scalar_of(public_type(problem.type))));
  call.launch({instantiate("sample/sample_wide.cuh", problem.type, "WideSampleParams",
                           {checking({"sample_wide", wide_sample_threads})})},
              {points.clouds, wide_sample_threads},
              [=, params = problem.params](const Buffers& buffers) {
                return WideSampleParams{with_results(params, buffers), buffers.scratch(distances)};
              });
  return call;
}

std::size_t farthest_points_workspace_size(const Points& points) {
  return prepare(ops::FarthestPoints({.among = ops::searched(points), .count = 1})).workspace;
}

void farthest_points(const Points& points, const TensorView& indices, std::int64_t start,
                     const Execution& execution) {
  ops::FarthestPoints call({ops::searched(points), ops::columns_of(indices), start});
  call.bind(0, indices, "indices");
  run(call, execution);
}

}  // namespace vicino
