// Plans the depthwise and the grouped kernel, for layers of many small groups.
#include <algorithm>
#include <bit>
#include <climits>

#include "ops/conv2d/plan.hpp"

namespace vicino::conv {
namespace {

using namespace kernels;

// Both kernels are unrolled over their windows.
constexpr int max_taps = 81;
constexpr int max_span = 40;  // of the input under a depthwise thread's outputs

// A thread's channels. Large windows take fewer, since their weights need the registers.
int depthwise_width(const ConvProblem& problem) {
  const Layer& layer = problem.layer;
  int width = layer.taps() <= 9 ? 4 : 2;
  while (width > 1 && (layer.groups % width != 0 ||
                       !has_runs_of(problem.params.x, layer.type, width * size_of(layer.type))))
    width /= 2;
  return width;
}

bool has_narrow_groups(const Layer& layer) {
  return size_of(layer.type) == 2 && layer.groups > 1 && layer.channels == layer.filters &&
         layer.channels >= 4 && 32 % layer.channels == 0 && layer.all_filters() % 8 == 0;
}

}  // namespace

PlanOrReason plan_depthwise(const ConvProblem& problem, const ConvConfig& config,
                            const Limits& limits) {
  const Layer& layer = problem.layer;
  if (!layer.is_depthwise() || layer.spreads() || layer.taps() > max_taps)
    return concat("needs one channel and one filter in each group, and at most ", max_taps,
                  " taps");
  const int rows = config.block_m / DepthwiseConv::columns;
  if (config.block_m % DepthwiseConv::columns != 0 || rows < 1 || rows > 4 || config.block_k != 1 ||
      config.stages != 1 || (config.threads != 64 && config.threads != 128)) {
    return "has another shape than that loop: block_m is 4, 8, 12 or 16, block_k and stages are 1, "
           "and threads is 64 or 128";
  }
  int width = depthwise_width(problem);
  while (config.block_n % width != 0) width /= 2;
  if (config.block_n < 1 || config.block_n / width > config.threads)
    return concat("has an odd size; block_n must be from 1 to ", width * config.threads);
  const DepthwiseConv kernel{.layer = layer,
                             .rows = rows,
                             .width = width,
                             .channels = config.block_n,
                             .threads = config.threads};
  if (std::max(kernel.input_rows(), kernel.input_columns()) > max_span)
    return concat("gives a thread more than ", max_span,
                  " pixels of input along one axis. Use the direct loop.");
  return if_it_fits(problem, config, {}, kernel, limits);
}

PlanOrReason plan_grouped(const ConvProblem& problem, const ConvConfig& config,
                          const Limits& limits) {
  const Layer& layer = problem.layer;
  const ConvParams& params = problem.params;
  if (!has_narrow_groups(layer) || layer.taps() > max_taps ||
      std::max(layer.y.span(2), layer.x.span(2)) > max_span) {
    return concat(
        "needs a 16-bit type, a multiple of 8 channels in groups of 4, 8, 16 or 32 with as many "
        "filters, and a small window of at most ",
        max_taps, " taps");
  }
  if (!limits.has_mma(layer.type))
    return concat("needs tensor cores for ", public_type(layer.type), ", which sm_", limits.arch,
                  " lacks");
  if (config.block_m % 64 != 0 || config.block_m < 64 || config.block_m > 128 ||
      (config.block_n != 32 && config.block_n != 64) || config.block_k != 16 ||
      config.stages != 1 || config.threads != 128) {
    return "has another shape than that loop: 64 or 128 by 32 or 64 by 16, in 1 stage, on 128 "
           "threads";
  }
  GroupedConv kernel{
      .layer = layer,
      .tile = {layer.type, Multiplier::mma, config.block_m, config.block_n, 16, 1, config.threads},
      .short_taps = false};
  if (!kernel.pairs()) return if_it_fits(problem, config, problem.packing, kernel, limits);

  // Packing pads each group to a chunk. That does no harm to a weight, but would split the pairs.
  const Strides& x = params.x.strides;
  if (!has_runs_of(params.x, layer.type, chunk_bytes) || x.x <= 0 || x.x > INT_MAX ||
      x.y != params.extent.width * x.x)
    return "needs a channels-last, aligned input for groups of 4";
  kernel.short_taps =
      !layer.transposed && std::bit_cast<u64>(params.weight.data) % chunk_bytes == 0 &&
      params.weight.strides == Strides::channels_last(layer.channels, layer.y.taps, layer.x.taps);
  return if_it_fits(problem, config, {.x = false, .weight = !kernel.short_taps}, kernel, limits);
}

std::vector<ConvConfig> group_configs(const ConvProblem& problem) {
  const Layer& layer = problem.layer;
  std::vector<ConvConfig> configs;
  if (has_narrow_groups(layer)) {
    for (const int m : {64, 128}) {
      for (const int n : {32, 64}) configs.push_back({m, n, 16, 1, 128, ConvLoop::grouped});
    }
  }
  if (!layer.is_depthwise()) return configs;
  // Lanes take adjacent channels if those are adjacent in memory, and otherwise adjacent pixels.
  const int width = depthwise_width(problem);
  const int columns = problem.params.x.strides.channel == 1 ? layer.groups / width : 1;
  for (int lanes = 1; lanes <= std::min(columns, 64); ++lanes) {
    if (lanes != columns && (lanes < 8 || (columns % lanes != 0 && lanes % 16 != 0))) continue;
    for (const int pixels : {4, 8, 16}) {
      for (const int threads : {64, 128})
        configs.push_back({pixels, lanes * width, 1, 1, threads, ConvLoop::depthwise});
    }
  }
  return configs;
}

}  // namespace vicino::conv
