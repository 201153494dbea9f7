#include <algorithm>
#include <bit>
#include <climits>

#include "ops/conv2d/plan.hpp"

namespace vicino::conv {
namespace {

using namespace kernels;

constexpr int max_box = 256;  // TMA's limit on each side of a box
constexpr int gathering_block = HopperConv::threads - 32 + HopperConv::gathering_threads;
constexpr int max_patch_slots = 8;
constexpr int max_halo_slots = 4;
constexpr int max_usual_stages = 18;  // of weights
constexpr int slot_barrier_bytes = 16;
constexpr int max_splits = 8;  // the largest cluster that every Hopper GPU runs

bool needs_parts(const ConvProblem& problem) {
  return problem.layer.type == Type::float32 && !problem.tf32;
}

// Only rounded floats have split-K, gathered patches, and tiles of any multiple of 8 pixels.
bool is_rounded(const ConvProblem& problem) {
  return problem.layer.type != Type::int8 && !needs_parts(problem);
}

// Why these loops cannot run this problem with any tile, or null.
const char* why_not_hopper(const ConvProblem& problem, const Limits& limits) {
  const Layer& layer = problem.layer;
  const Extent& extent = problem.params.extent;
  if (!limits.has_wgmma()) return "needs wgmma, which only sm_90 has";
  // The phases of a transposed convolution share one packed input.
  if (needs_parts(problem) && layer.transposed)
    return "takes a transposed layer in float32 only with tf32=True";
  if (needs_parts(problem) &&
      (layer.channels < tf32x3_terms || i64{layer.channels} * layer.taps() < 4 * tf32x3_terms))
    return "needs 16 channels and 64 terms in float32, unless tf32=True";
  if (layer.groups != 1) return "takes only one group";
  // A phase of a transposed convolution may start or end anywhere.
  const MapSpec range = as_im2col({}, layer.y, layer.x, extent);
  const auto is_far = [](int corner) { return corner < -128 || corner > 127; };
  if (!layer.y.suits_tma(extent.pad_top) || !layer.x.suits_tma(extent.pad_left) ||
      std::ranges::any_of(range.lower, is_far) || std::ranges::any_of(range.upper, is_far)) {
    return "needs strides up to 8, and padding and dilated filters up to 120";
  }
  return nullptr;
}

bool is_pointwise(const Layer& layer, const Extent& extent) {
  return layer.taps() == 1 && layer.x.stride == 1 && layer.y.stride == 1 && extent.pad_top == 0 &&
         extent.pad_left == 0 && extent.out_height == extent.height &&
         extent.out_width == extent.width;
}

// Whether TMA can read a transposed convolution's weight in place, as it can a channels-last one.
bool has_adjacent_filters(const ConvProblem& problem) {
  const Layer& layer = problem.layer;
  const auto [data, s] = problem.params.weight;
  if (!layer.transposed || size_of(layer.type) != 2 || s.image != 1 || s.channel <= 0 ||
      s.channel % 8 != 0 || std::bit_cast<u64>(data) % chunk_bytes != 0)
    return false;
  if (layer.spreads()) {
    return (layer.spread_x == 1 || s.x == layer.out_channels()) &&
           (layer.spread_y == 1 || s.y == i64{layer.spread_x} * layer.out_channels());
  }
  const auto runs_back = [](const Axis& axis, i64 stride) {
    return axis.taps == 1 || (stride < 0 && stride % 8 == 0);
  };
  return runs_back(layer.y, s.y) && runs_back(layer.x, s.x);
}

int step_channels(const Layer& layer) { return HopperConv::row_bytes / size_of(layer.type); }

bool can_split(const Layer& layer, int splits) {
  return splits >= 1 && splits <= max_splits &&
         ceil_div(layer.channels, step_channels(layer)) % splits == 0;
}

// A patch that is taller than the image holds several images, if they fill it exactly.
void stack_images(HopperConv& kernel, const Extent& extent) {
  const int pitch = kernel.layer.y.lattice_span(extent.out_height);
  if (kernel.rows <= extent.out_height) return;
  if ((kernel.rows - extent.out_height) % pitch != 0) return;
  kernel.images = 1 + (kernel.rows - extent.out_height) / pitch;
  kernel.rows = extent.out_height;
}

}  // namespace

PlanOrReason plan_hopper(const ConvProblem& problem, const ConvConfig& config,
                         const Limits& limits) {
  if (const char* reason = why_not_hopper(problem, limits)) return reason;
  if ((config.block_n != 64 && config.block_n != 128) ||
      (config.threads != HopperConv::threads && config.threads != gathering_block)) {
    return concat("has another shape than that loop: block_n is 64 or 128, and threads is ",
                  HopperConv::threads, " or ", gathering_block);
  }
  const int splits = config.block_k / step_channels(problem.layer);
  if (config.block_k % step_channels(problem.layer) != 0 || !can_split(problem.layer, splits)) {
    return concat("has an odd depth; block_k must be a multiple of ", step_channels(problem.layer),
                  " up to ", max_splits * step_channels(problem.layer), " that divides ",
                  round_up(problem.layer.channels, step_channels(problem.layer)),
                  ", the padded channels");
  }
  if (!is_rounded(problem) && (splits > 1 || config.threads == gathering_block)) {
    return concat("has no split-K and no gathering for int8 or true float32: block_k is ",
                  step_channels(problem.layer), ", and threads is ", HopperConv::threads);
  }
  const int unit = strip_width * 128 / config.block_n;
  const int step = unit * (is_rounded(problem) ? 1 : (needs_parts(problem) ? 2 : 4));
  const int most = unit * (needs_parts(problem) ? 16 : 32);
  if (config.block_m < step || config.block_m > most || config.block_m % step != 0) {
    return concat("has an odd size; block_m must be a multiple of ", step, " up to ", most);
  }

  const Extent& extent = problem.params.extent;
  HopperConv kernel{.layer = problem.layer,
                    .loader = PatchKind::halo,
                    .filters = config.block_n,
                    .rows = config.block_m / unit,
                    .images = 1,
                    .weight_slots = config.stages,
                    .patch_slots = 2,
                    .splits = splits,
                    .gathers = config.threads == gathering_block,
                    .transposed_weights = has_adjacent_filters(problem),
                    .in_parts = needs_parts(problem)};
  if (config.loop == ConvLoop::im2col) {
    kernel.loader = is_pointwise(problem.layer, extent) ? PatchKind::flat : PatchKind::im2col;
  } else {
    stack_images(kernel, extent);
    const int side = std::max(kernel.halo_height() * problem.layer.y.stride,
                              kernel.halo_width() * problem.layer.x.stride);
    if (side > max_box)
      return concat("needs ", side, " pixels of input along one axis at once; TMA allows ",
                    max_box);
  }

  if (const i64 blocks = kernel.blocks(extent, limits.multiprocessors); blocks > INT_MAX) {
    return concat("needs ", blocks, " blocks; a launch allows ", INT_MAX);
  }

  // A step's slots are released only after the next step's have been taken.
  if (config.stages < std::min(2, kernel.steps()) || config.stages > 32) {
    return "is out of range; stages must be from 2 to 32";
  }
  kernel.weight_slots = std::min(config.stages, kernel.steps());
  if (kernel.shared_bytes() > limits.shared_bytes) {
    return limits.lacks_shared(kernel.shared_bytes(), "fewer stages or a smaller tile");
  }
  // Patches get the memory that is left, as far as it helps.
  const int slot_bytes = kernel.patch_slot_bytes() + slot_barrier_bytes;
  kernel.patch_slots = std::min(kernel.has_halo() ? max_halo_slots : max_patch_slots,
                                2 + (limits.shared_bytes - kernel.shared_bytes()) / slot_bytes);
  if (splits > 1) kernel.patch_slots = std::min(kernel.patch_slots, kernel.patch_loads());
  return ConvPlan{config,
                  {.x = (problem.packing.x && !kernel.gathers) || kernel.in_parts,
                   .weight = problem.packing.weight && !kernel.transposed_weights,
                   .x_in_parts = kernel.in_parts},
                  kernel};
}

namespace {

// Gives the weights the most stages that fit. Streamed weights leave the patches as many slots,
// unless those have halos and so last for many steps. Split-K must fit in one wave.
bool choose_stages(ConvConfig& config, const ConvProblem& problem, const Limits& limits) {
  for (config.stages = max_usual_stages; config.stages >= 2; --config.stages) {
    const PlanOrReason result = plan_hopper(problem, config, limits);
    const auto* plan = std::get_if<ConvPlan>(&result);
    if (plan == nullptr) continue;
    const auto& kernel = std::get<HopperConv>(plan->kernel);
    const bool split = kernel.splits > 1;
    if (split &&
        kernel.blocks(problem.params.extent, limits.multiprocessors) > limits.multiprocessors)
      return false;
    const bool long_lived = kernel.has_halo() && kernel.layer.taps() > kernel.block_patches();
    const int wanted = std::min({kernel.keeps_weights() ? 4 : max_patch_slots, config.stages,
                                 split ? kernel.patch_loads() : INT_MAX});
    if (kernel.patch_slots <
        (long_lived ? std::min(wanted, kernel.block_patches() > 1 ? 3 : 1) : wanted))
      continue;
    config.stages = kernel.weight_slots;
    return true;
  }
  return false;
}

}  // namespace

std::vector<ConvConfig> hopper_configs(const ConvProblem& problem, const Limits& limits) {
  std::vector<ConvConfig> configs;
  if (why_not_hopper(problem, limits) != nullptr) return configs;
  for (const auto& [loop, threads] : {std::pair{ConvLoop::im2col, HopperConv::threads},
                                      {ConvLoop::halo, HopperConv::threads},
                                      {ConvLoop::im2col, gathering_block},
                                      {ConvLoop::halo, gathering_block}}) {
    if (threads == gathering_block && !(problem.packing.x && is_rounded(problem))) break;
    for (int splits = 1; splits <= (is_rounded(problem) ? max_splits : 1); ++splits) {
      if (!can_split(problem.layer, splits)) continue;
      for (const int filters : {128, 64}) {
        for (int rows = 32; rows >= 1; --rows) {
          ConvConfig config{.block_m = rows * strip_width * 128 / filters,
                            .block_n = filters,
                            .block_k = splits * step_channels(problem.layer),
                            .stages = 0,
                            .threads = threads,
                            .loop = loop};
          if (choose_stages(config, problem, limits)) configs.push_back(config);
        }
      }
    }
  }
  return configs;
}

}  // namespace vicino::conv
