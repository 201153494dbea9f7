// Plans the kernels for layers with few pixels, and with few filters in a group.
#include <bit>

#include "ops/conv2d/plan.hpp"

namespace vicino::conv {
namespace {

using namespace kernels;

constexpr int most_usual_pixels = 128;
constexpr int max_window = 16;  // of a window, since the kernel for few filters is unrolled over it
constexpr int max_channels = 512;

bool suits_few_pixels(const ConvProblem& problem) {
  const Layer& layer = problem.layer;
  const Extent& extent = problem.params.extent;
  return layer.type != Type::int8 && layer.taps() == 1 && layer.groups == 1 && !layer.transposed &&
         extent.pad_top == 0 && extent.pad_left == 0 &&
         layer.y.span(extent.out_height) <= extent.height &&
         layer.x.span(extent.out_width) <= extent.width;
}

bool suits_few_filters(const Layer& layer) {
  return size_of(layer.type) == 2 && layer.filters <= 8 && layer.channels % 16 == 0 &&
         layer.channels <= max_channels && !layer.spreads() && layer.y.span(2) <= max_window &&
         layer.x.span(2) <= max_window;
}

}  // namespace

PlanOrReason plan_few_pixels(const ConvProblem& problem, const ConvConfig& config,
                             const Limits& limits) {
  if (!suits_few_pixels(problem))
    return "needs a floating type, one group, a 1x1 filter and no padding";
  const Layer& layer = problem.layer;
  const bool by_mma = limits.has_mma(layer.type);
  const bool has_filters =
      config.block_n == 8 || (by_mma && (config.block_n == 16 || config.block_n == 32));
  if (config.block_m != FewPixelsConv::pixels || !has_filters || config.block_k != 1 ||
      config.stages != 1 || !std::has_single_bit(static_cast<u32>(config.threads)) ||
      config.threads < 4 * config.block_n || config.threads > 512) {
    return "has another shape than that loop: block_m is 16, block_n is 8 or on tensor cores 16 or "
           "32, "
           "block_k and stages are 1, and threads is a power of two from 4 * block_n to 512";
  }
  const auto in_chunks = [&](const Image& image) {
    return layer.channels % layer.chunk_channels() == 0 &&
           has_runs_of(image, layer.type, chunk_bytes);
  };
  const FewPixelsConv kernel{.layer = layer,
                             .filters = config.block_n,
                             .threads = config.threads,
                             .by_mma = by_mma,
                             .x_in_chunks = in_chunks(problem.params.x),
                             .weight_in_chunks = in_chunks(problem.params.weight)};
  return if_it_fits(problem, config, {}, kernel, limits);
}

PlanOrReason plan_few_filters(const ConvProblem& problem, const ConvConfig& config,
                              const Limits& limits) {
  const Layer& layer = problem.layer;
  if (!suits_few_filters(layer) || !limits.has_mma(layer.type)) {
    return concat(
        "needs a 16-bit type on tensor cores, a small window, and groups of up to 8 filters on a "
        "multiple of 16 channels, up to ",
        max_channels);
  }
  constexpr int unit = FewFiltersConv::warps * FewFiltersConv::width;
  if (config.block_m % unit != 0 || config.block_m < unit || config.block_m > 4 * unit ||
      config !=
          ConvConfig{config.block_m, 8, 16, 1, FewFiltersConv::block_threads(), config.loop}) {
    return "has another shape than that loop: 64, 128, 192 or 256 by 8 by 16, in 1 stage, on 128 "
           "threads";
  }
  return if_it_fits(problem, config, problem.packing, FewFiltersConv{layer, config.block_m / unit},
                    limits);
}

std::vector<ConvConfig> few_configs(const ConvProblem& problem) {
  std::vector<ConvConfig> configs;
  if (suits_few_filters(problem.layer)) {
    for (const int m : {64, 128, 192, 256})
      configs.push_back({m, 8, 16, 1, 128, ConvLoop::few_filters});
  }
  if (!suits_few_pixels(problem) || problem.params.extent.out_pixels() > most_usual_pixels)
    return configs;
  for (const int n : {8, 16, 32}) {
    // A further warp must have channels to load.
    for (int threads = 4 * n; threads <= 512; threads *= 2) {
      configs.push_back({FewPixelsConv::pixels, n, 1, 1, threads, ConvLoop::few_pixels});
      if (threads / 8 >= problem.layer.tap_chunks()) break;
    }
  }
  return configs;
}

}  // namespace vicino::conv
