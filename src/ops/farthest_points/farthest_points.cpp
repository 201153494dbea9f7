#include "ops/farthest_points/farthest_points.hpp"

#include <bit>

#include "cuda/stream.hpp"

namespace vicino {
namespace {

using namespace kernels;

// Blocks that hold a whole cloud in their registers, smallest first.
std::array<SampleConfig, 4> whole_cloud_configs(Type type) {
  return {{{type, 4, 4, false}, {type, 4, 8, false}, {type, 4, 16, false}, {type, 8, 16, false}}};
}

cuda::KernelRef kernel_of(const SampleConfig& config) {
  return {instantiate("sample/sample.cuh", config, "SampleParams",
                      {{"sample_farthest", config.threads()}})};
}

SampleParams with_results(SampleParams params, const Buffers& buffers) {
  params.indices = buffers.output<int>(0);
  return params;
}

}  // namespace

ops::FarthestPoints::FarthestPoints(const Points& points, std::int64_t count,
                                    const SampleOptions& options) {
  const CheckedClouds source = check_points(points);
  const Batch& batch = source.clouds.batch;
  device = source.xyz.device;
  problem = {{}, kernel_type(source.xyz.dtype), source.trees};
  SampleParams& params = problem.params;
  params.points = source.clouds;
  params.count = check_size(count, "count", 0, max_rows);
  params.start = check_size(options.start, "start", 0, std::max(batch.capacity - 1, 0));
  params.ceiling = options.ceiling;
  params.floor = options.ends_at_duplicates ? 0 : -1;
  if (!(options.ceiling > 0))
    fail_value("the ceiling is ", options.ceiling, "; it must be above 0");
  if (const auto& starts = options.starts) {
    check_like(*starts, "starts", {nullptr, DType::int64, {batch.clouds}, device}, "points");
    params.starts = {.table = starts->data,
                     .table_stride = starts->strides[0],
                     .clouds = batch.clouds,
                     .rows = 0,
                     .capacity = batch.capacity,
                     .packed = false,
                     .wide_table = true};
  }
  const vicino::Clouds clouds = clouds_of(points);
  outputs = layouts(source.xyz, clouds.offsets() ? &*clouds.offsets() : nullptr, count);
}

SampleProblem ops::FarthestPoints::writing_to(const Buffers& buffers) const {
  return {with_results(problem.params, buffers), problem.type, problem.trees};
}

void ops::FarthestPoints::on_cpu(Buffers& buffers) const {
  cpu::farthest_points(writing_to(buffers));
}

Prepared ops::FarthestPoints::plan(const Limits& limits) const {
  if (problem.params.points.wide()) return plan_wide();
  const Batch& points = problem.params.points.batch;
  for (const SampleConfig& config : whole_cloud_configs(problem.type)) {
    if (points.capacity <= config.slots()) return plan_in_registers(config);
  }
  // A stripe for each multiprocessor, but enough for a long shortlist, since short rounds are
  // costly. Stripes::places needs eight slots a stripe.
  const int clouds = std::max(points.clouds, 1);
  const int stripes =
      std::clamp<int>(std::bit_floor<unsigned>(limits.multiprocessors / clouds), 16, 128);
  return plan_rounds(stripes,
                     points.clouds * std::clamp(4 * limits.multiprocessors / clouds, 1, stripes));
}

std::vector<Prepared> ops::FarthestPoints::every_plan(const Limits& /*limits*/) const {
  if (problem.params.points.wide()) return {plan_wide()};
  std::vector plans{plan_rounds(16, 0), plan_rounds(128, 0)};
  for (const SampleConfig& config : whole_cloud_configs(problem.type))
    plans.push_back(plan_in_registers(config));
  return plans;
}

Prepared ops::FarthestPoints::plan_in_registers(const SampleConfig& config) const {
  Prepared call = blank();
  call.launch(
      kernel_of(config), {problem.params.points.batch.clouds, config.threads()},
      [params = problem.params](const Buffers& buffers) { return with_results(params, buffers); });
  return call;
}

Prepared ops::FarthestPoints::plan_wide() const {
  Prepared call = blank();
  const Batch& points = problem.params.points.batch;
  const std::size_t distances =
      call.reserve(points.rows, size_of(scalar_of(public_type(problem.type))));
  call.launch({instantiate("sample/sample_wide.cuh", problem.type, "WideSampleParams",
                           {{"sample_wide", wide_sample_threads}})},
              {points.clouds, wide_sample_threads},
              [=, params = problem.params](const Buffers& buffers) {
                return WideSampleParams{with_results(params, buffers), buffers.scratch(distances)};
              });
  return call;
}

Prepared ops::FarthestPoints::plan_rounds(int stripes, int blocks) const {
  Prepared call = blank();
  const Batch& points = problem.params.points.batch;
  const SampleConfig config{problem.type, 4, stripes == 16 ? 4 : 8, true};
  const bool wide = problem.type == Type::float64;
  const std::size_t progress = call.reserve(points.clouds, sizeof(Progress));
  const std::size_t candidates = call.reserve(
      Stripes::places(points.rows), wide ? sizeof(Candidate<double>) : sizeof(Candidate<float>));
  const std::size_t shortlists =
      call.reserve(points.rows, wide ? sizeof(Neighbour<double>) : sizeof(Neighbour<float>));
  call.steps.emplace_back([=](Buffers& buffers) {
    cuda::fill(buffers.scratch(progress), 0, candidates - progress, buffers.execution.stream);
  });
  call.launch(kernel_of(config), {blocks, config.threads()},
              [=, given = problem.params](const Buffers& buffers) {
                SampleParams params = with_results(given, buffers);
                params.rounds = {.stripe_bits = std::countr_zero<unsigned>(stripes),
                                 .listed = config.slots() / stripes,
                                 .clouds = buffers.scratch<Progress>(progress),
                                 .candidates = buffers.scratch(candidates),
                                 .shortlists = buffers.scratch(shortlists)};
                return params;
              });
  return call;
}

std::size_t farthest_points_workspace_size(const Points& points) {
  return prepare(ops::FarthestPoints(points, 1, {})).workspace;
}

void farthest_points(const Points& points, const TensorView& indices, std::int64_t start,
                     const Execution& execution) {
  ops::FarthestPoints call(points, ops::columns_of(indices), {.start = start});
  call.bind(0, indices, "indices");
  run(call, execution);
}

}  // namespace vicino
