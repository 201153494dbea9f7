#include "gpu/recording.hpp"

#include <algorithm>
#include <filesystem>
#include <fstream>

#include "base/checksum.hpp"
#include "base/environment.hpp"
#include "gpu/conv_programs.hpp"
#include "gpu/gather.hpp"
#include "gpu/point_programs.hpp"
#include "plan/sample_plan.hpp"

namespace vicino::gpu {
namespace {

using namespace kernels;
namespace fs = std::filesystem;

// A folder whose name is the architecture's number.
const fs::path& folder() {
  static const fs::path path = environment("VICINO_RECORD");
  return path;
}

// Processes that race here write the same bytes to the same places.
void note(const cuda::Program& program) {
  const fs::path file = folder() / checksum(program.source);
  if (fs::exists(file)) return;
  if (!(std::ofstream(file) << program.source << std::flush)) {
    fail_runtime("a kernel could not be recorded in ", file);
  }
}

void note(const plan::BallWork& work, int cap) {
  note(sort_program({work.search.coordinates, false}));
  SearchProblem search = work.search;
  const plan::BallWork variant{search, work.collector, work.in_order};
  for (const int queries : {1, 1 << 20}) {
    search.params.queries.batch.rows = queries;
    note(scan_program(plan::plan_scan(variant, 1)));
    // A cap that a small cloud cannot reach is dropped.
    for (const int reachable : {cap, no_cap}) {
      search.params.cap = reachable;
      note(grid_program(plan::plan_grid(variant, nullptr, 1).config));
    }
  }
}

void note(const plan::ConvPlan& plan) {
  for (const cuda::Program& program : programs_of(plan)) note(program);
}

}  // namespace

void record(const PoolProblem& problem, std::optional<std::int64_t> max_neighbors,
            const Gradients* gradients) {
  if (folder().empty()) return;
  const auto cap = static_cast<int>(std::min<std::int64_t>(max_neighbors.value_or(no_cap), no_cap));
  if (gradients == nullptr) return note(plan::pool_work(problem), cap);
  const ScatterConfig sums{problem.feature_type, gradients->deterministic};
  note(finish_program(sums));
  adds(problem.reduction) ? note(plan::sending_work(problem, *gradients), cap)
                          : note(winners_program(sums));
  if (!plan::can_fetch(problem, *gradients)) return;
  note(plan::fetching_work(plan::reversed(problem.search), problem, *gradients), no_cap);
}

void record_lists(const SearchProblem& problem, bool ragged) {
  if (folder().empty()) return;
  note(plan::list_work(problem), no_cap);
  if (!ragged) return;
  note(plan::count_work(problem), no_cap);
  note(offsets_program(offset_warps));
}

void record(const SortConfig& config) {
  if (!folder().empty()) note(sort_program(config));
}

void record(const NearestProblem& problem) {
  if (folder().empty()) return;
  note(sort_program({problem.coordinates, true}));
  note(tree_program(problem.coordinates));
  for (const bool has_tree : {false, true}) note(nearest_program({problem.coordinates, has_tree}));
}

void record(const SampleProblem& problem) {
  if (folder().empty()) return;
  SampleProblem variant = problem;
  variant.params.points.batch.clouds = 1;
  for (int size = 1; size <= 1 << 16; size *= 2) {
    variant.params.points.batch.capacity = size;
    for (const int multiprocessors : {1, 132}) {
      note(sample_program(plan::plan_sample(variant, multiprocessors).config));
    }
  }
}

void record(const GatherProblem& problem, const Gradients* gradients) {
  if (folder().empty()) return;
  note(gather_program(gather_config(problem, gradients)));
  if (gradients != nullptr) note(finish_program({problem.type, gradients->deterministic}));
}

void record(const LiftProblem& problem) {
  if (!folder().empty()) note(lift_program(problem.type));
}

void record(const ConvProblem& problem, const std::optional<ConvConfig>& config,
            const std::optional<plan::ConvPlan>& used) {
  if (folder().empty()) return;
  const plan::Limits limits = plan::limits_of(std::stoi(folder().filename()));
  if (config) return note(plan::plan_conv(problem, *config, limits));
  if (used) {
    const plan::PlanOrReason same = plan::try_plan(problem, used->config, limits);
    if (const auto* plan = std::get_if<plan::ConvPlan>(&same)) note(*plan);
  }
  // The best guess, and the best of the plain tiles, which serve images of any size.
  const std::vector<plan::ConvPlan> plans = plan::ranked_plans(problem, limits);
  note(plans.front());
  const auto tiled = std::ranges::find_if(plans, [](const plan::ConvPlan& plan) {
    return std::holds_alternative<TiledConv>(plan.kernel);
  });
  if (tiled != plans.end()) note(*tiled);
}

}  // namespace vicino::gpu
