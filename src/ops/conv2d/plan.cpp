#include "ops/conv2d/plan.hpp"

#include <algorithm>
#include <bit>
#include <climits>

namespace vicino::conv {
namespace {

using namespace kernels;

constexpr int max_registers = 255;

bool is_power_of_two(int value, int low, int high) {
  return value >= low && value <= high && std::has_single_bit(static_cast<unsigned>(value));
}

PlanOrReason plan_direct(const ConvProblem& problem, const ConvConfig& config) {
  if (config != ConvConfig{0, 0, 0, 0, 0, ConvLoop::direct}) {
    return "has no tile; its sizes, stages and threads must be 0";
  }
  const Layer& layer = problem.layer;
  const int width = std::min(8, layer.chunk_channels());
  const bool reads_chunks =
      layer.taps() == 0 ||
      (layer.is_depthwise() && has_runs_of(problem.params.x, layer.type, chunk_bytes));
  const bool by_vectors =
      reads_chunks && layer.outputs != Outputs::strided && layer.all_filters() % width == 0;
  return ConvPlan{config, {}, DirectConv{layer, by_vectors ? width : 1}};
}

bool suits_tensor_cores(const ConvProblem& problem, const Limits& limits) {
  return limits.has_mma(problem.layer.type) || (problem.tf32 && limits.has_tf32());
}

ConvLoop tiled_loop(const ConvProblem& problem, const Limits& limits) {
  if (suits_tensor_cores(problem, limits)) return ConvLoop::mma;
  const bool splits = limits.exact_multiplier(problem.layer.type) == Multiplier::tf32x3;
  return splits && problem.layer.channels >= tf32x3_terms ? ConvLoop::tf32x3 : ConvLoop::fma;
}

Multiplier multiplier_of(ConvLoop loop) {
  if (loop == ConvLoop::tf32x3) return Multiplier::tf32x3;
  return loop == ConvLoop::fma ? Multiplier::fma : Multiplier::mma;
}

bool is_stem(const Layer& layer) {
  const auto is_small = [](const Axis& axis) { return axis.stride <= 16 && axis.span(1) <= 16; };
  return size_of(layer.type) == 2 && layer.groups == 1 && layer.channels <= 8 && !layer.spreads() &&
         is_small(layer.y) && is_small(layer.x);
}

PlanOrReason plan_stem(const ConvProblem& problem, const ConvConfig& config, const Tile& tile,
                       const Limits& limits) {
  if (!is_stem(problem.layer)) {
    return "needs a 16-bit type, one group of at most 8 channels, and strides and windows up to 16";
  }
  if (tile.k != 16 || tile.stages != 1)
    return "has another shape than that loop: block_k is 16, in 1 stage";
  const StemConv kernel{problem.layer, tile};
  if (kernel.shared_bytes() > limits.shared_bytes)
    return limits.lacks_shared(kernel.shared_bytes(), "a smaller tile");
  if (kernel.registers() > max_registers) {
    return concat("needs about ", kernel.registers(), " registers a thread; sm_", limits.arch,
                  " allows ", max_registers, ". Use a smaller tile.");
  }
  return ConvPlan{config, {}, kernel};
}

PlanOrReason plan_tiled(const ConvProblem& problem, const ConvConfig& config,
                        const Limits& limits) {
  const Type type = problem.layer.type;
  if (config.loop == ConvLoop::tf32x3) {
    if (type != Type::float32 || !limits.has_tf32() || config.block_k < tf32x3_terms)
      return "needs float32, sm_80 or later, and a block_k of 16 or more. Use the auto loop.";
  } else if (config.loop != ConvLoop::fma && !suits_tensor_cores(problem, limits)) {
    if (type == Type::float32 && limits.has_tf32())
      return "needs tf32=True for float32. Allow that, or use the fma loop.";
    return concat("needs tensor cores for ", public_type(type), ", which sm_", limits.arch,
                  " lacks. Use the fma loop.");
  }
  if (!is_power_of_two(config.block_m, 16, 256) || !is_power_of_two(config.block_n, 32, 256)) {
    return "has an odd size; block_m must be a power of two from 16 to 256, and block_n from 32";
  }
  if (!is_power_of_two(config.block_k, 32 / size_of(type), 256 / size_of(type))) {
    return concat("has an odd depth; for ", public_type(type),
                  ", block_k must be a power of two from ", 32 / size_of(type), " to ",
                  256 / size_of(type));
  }
  if (!is_power_of_two(config.threads, 32, 512) || config.stages < 1 || config.stages > 16) {
    return "is out of range; threads must be a power of two from 32 to 512, and stages from 1 to "
           "16";
  }

  const Tile tile{type,           multiplier_of(config.loop),
                  config.block_m, config.block_n,
                  config.block_k, config.stages,
                  config.threads};
  if (std::string reason = limits.lacks_room(tile); !reason.empty()) return reason;
  if (tile.sums_per_thread() < 16) {
    return concat("leaves a warp less than 16x32 outputs. Use at most ", tile.m * tile.n / 16,
                  " threads.");
  }
  if (config.loop == ConvLoop::stem) return plan_stem(problem, config, tile, limits);
  const TiledConv kernel{problem.layer, tile};
  if (const i64 blocks = kernel.blocks(problem.params.extent); blocks > INT_MAX) {
    return concat("needs ", blocks, " blocks; a launch allows ", INT_MAX);
  }
  return ConvPlan{config, problem.packing, kernel};
}

std::vector<ConvConfig> tiled_configs(const ConvProblem& problem, const Limits& limits) {
  const Layer& layer = problem.layer;
  std::vector<int> depths{32, 64};
  if (layer.type == Type::float32) depths.push_back(16);
  if (layer.type == Type::int8) depths.push_back(128);
  const ConvLoop loop = tiled_loop(problem, limits);
  std::vector<ConvConfig> configs;
  for (const int m : {32, 64, 128, 256}) {
    for (const int n : {32, 64, 128, 256}) {
      for (const int threads : {128, 256}) {
        if (is_stem(layer)) configs.push_back({m, n, 16, 1, threads, ConvLoop::stem});
        // The split operands take the registers of a larger tile's accumulators.
        if (loop == ConvLoop::tf32x3 && m * n / threads > 64) continue;
        for (const int k : depths) {
          for (int stages = 1; stages <= 4; ++stages)
            configs.push_back({m, n, k, stages, threads, loop});
        }
      }
    }
  }
  return configs;
}

}  // namespace

bool has_runs_of(const Image& image, Type type, int bytes) {
  const Strides& strides = image.strides;
  return strides.channel == 1 && (std::bit_cast<u64>(image.data) |
                                  (strides.x | strides.y | strides.image) * size_of(type)) %
                                         bytes ==
                                     0;
}

PlanOrReason try_plan(const ConvProblem& problem, ConvConfig config, const Limits& limits) {
  switch (config.loop) {
    case ConvLoop::automatic:
      config.loop = tiled_loop(problem, limits);
      if (config.loop == ConvLoop::tf32x3 && config.block_k < tf32x3_terms)
        config.loop = ConvLoop::fma;
      [[fallthrough]];
    case ConvLoop::fma:
    case ConvLoop::tf32x3:
    case ConvLoop::stem:
    case ConvLoop::mma: return plan_tiled(problem, config, limits);
    case ConvLoop::direct: return plan_direct(problem, config);
    case ConvLoop::depthwise: return plan_depthwise(problem, config, limits);
    case ConvLoop::grouped: return plan_grouped(problem, config, limits);
    case ConvLoop::few_pixels: return plan_few_pixels(problem, config, limits);
    case ConvLoop::few_filters: return plan_few_filters(problem, config, limits);
    default: return plan_hopper(problem, config, limits);
  }
}

ConvPlan plan_conv(const ConvProblem& problem, const ConvConfig& config, const Limits& limits) {
  const PlanOrReason result = try_plan(problem, config, limits);
  if (const auto* reason = std::get_if<std::string>(&result)) {
    fail_value("conv2d: ", config, ' ', *reason);
  }
  return std::get<ConvPlan>(result);
}

std::vector<ConvPlan> ranked_plans(const ConvProblem& problem, const Limits& limits) {
  const ConvConfig direct{0, 0, 0, 0, 0, ConvLoop::direct};
  if (problem.layer.taps() == 0) return {plan_conv(problem, direct, limits)};
  std::vector<std::pair<double, ConvPlan>> timed;
  for (const std::vector<ConvConfig>& configs :
       {hopper_configs(problem, limits), tiled_configs(problem, limits), group_configs(problem),
        few_configs(problem), std::vector{direct}}) {
    for (const ConvConfig& config : configs) {
      const PlanOrReason result = try_plan(problem, config, limits);
      if (const auto* plan = std::get_if<ConvPlan>(&result)) {
        timed.emplace_back(estimated_cycles(problem, *plan, limits), *plan);
      }
    }
  }
  std::ranges::stable_sort(timed, {}, &std::pair<double, ConvPlan>::first);
  std::vector<ConvPlan> plans;
  plans.reserve(timed.size());
  for (const auto& entry : timed) plans.push_back(entry.second);
  return plans;
}

}  // namespace vicino::conv
