// The cost model that ranks plans.
#include <algorithm>
#include <cmath>

#include "ops/conv2d/plan.hpp"

namespace vicino::conv {
namespace {

using namespace kernels;

// Rates are for one multiprocessor and one cycle.
constexpr double shared_rate = 128;  // bytes
constexpr double memory_rate = 12;
constexpr double cluster_rate = 13;
constexpr double tma_share = 1 / 1.06;  // of the rate of L2
constexpr double load_latency = 900;    // cycles
constexpr double launch_cycles = 3000;

// Bytes from L2, when `busy` of the GPU's multiprocessors are reading.
double l2_rate(double busy) { return std::min(64.0, 48 / busy); }

// Blocks that run at once. A cluster stays within one group of about 16 multiprocessors, and a GPU
// is a few multiprocessors short of whole groups.
double room_for_clusters(int size, const Limits& limits) {
  return limits.multiprocessors * (size <= 2 ? 1 : (16 - 16 % size) / 17.5);
}

// Multiply-adds.
double math_rate(const Tile& tile, const Limits& limits) {
  if (tile.multiplier == Multiplier::fma) return limits.fma_rate;
  return limits.mma_rate * 2.0 / size_of(tile.type);
}

double cycles(const DirectConv& kernel, const Extent& extent, const Limits& limits) {
  const double products = 1.0 * extent.out_pixels() * kernel.layer.all_filters() *
                          kernel.layer.taps() * kernel.layer.channels;
  return products / 8 / limits.multiprocessors +
         100.0 * kernel.layer.taps() * kernel.layer.channels;
}

// It is bound by its instructions, of which a multiprocessor issues four warps' in a cycle, or by
// memory. A block's own time counts once, or more if few are resident.
double cycles(const DepthwiseConv& kernel, const Extent& extent, const Limits& limits) {
  const Layer& layer = kernel.layer;
  const double each = std::ceil(1.0 * kernel.blocks(extent) / limits.multiprocessors);
  const double outputs = 1.0 * kernel.rows * kernel.columns * kernel.width;
  const double loads = 1.0 * kernel.input_rows() * kernel.input_columns();
  const double staged = std::ceil(1.0 * kernel.channels * layer.taps() / kernel.threads);
  const double instructions =
      outputs * (layer.taps() + 3) + loads * (kernel.width + 5) + 12 * staged + 150;
  // Unless channels are the input's outer axis, short runs of them waste parts of sectors.
  const double run = kernel.channels * size_of(layer.type);
  const double waste = kernel.channels == 1 ? 1 : (std::ceil(run / 32) * 32 + 16) / run;
  const double read = loads * kernel.threads * kernel.width * size_of(layer.type) * waste;
  const double work = each * (instructions * kernel.threads / 128 + read / shared_rate);
  // Memory is a little faster where a block has whole pixels.
  const bool is_cut = kernel.channels > 1 && kernel.channels < layer.groups;
  const double moving = (1.0 * extent.in_pixels() + extent.out_pixels()) * layer.groups *
                        size_of(layer.type) * (is_cut ? 1 + 2 / run : 1) / memory_rate /
                        limits.multiprocessors;
  return std::max(work, moving) + 0.3 * std::min(work, moving) + instructions + 2 * load_latency;
}

double cycles(const GroupedConv& kernel, const Extent& extent, const Limits& limits) {
  const Tile& tile = kernel.tile;
  const auto blocks = static_cast<double>(kernel.blocks(extent));
  const double each = std::ceil(blocks / limits.multiprocessors);
  const double resident = std::clamp<double>(
      std::min(limits.shared_bytes / kernel.shared_bytes(), kernel.resident_blocks()), 1, each);
  const double reads = 2.0 * tile.m * tile.n * kernel.layer.taps() * kernel.layer.x.stride +
                       1.0 * kernel.patch_at() * tile.m / tile.warp_m();
  const double work =
      reads / shared_rate +
      kernel.shared_bytes() / l2_rate(std::min(1.0, blocks / limits.multiprocessors));
  return each * work + std::ceil(each / resident) * 2500 / std::sqrt(resident);
}

double cycles(const TiledConv& kernel, const Extent& extent, const Limits& limits) {
  const Tile& tile = kernel.tile;
  const auto blocks = static_cast<double>(kernel.blocks(extent));
  const double each = std::ceil(blocks / limits.multiprocessors);
  const int registers = std::min(255, tile.sums_per_thread() * 3 / 2 + 48);
  const double resident =
      std::clamp<double>(std::min((limits.shared_bytes + 1024) / (tile.shared_bytes() + 1024),
                                  65536 / (registers * tile.threads)),
                         1, each);

  const double warps = tile.threads / 32.0;
  const double reads = warps * (tile.warp_m() + tile.warp_n()) * tile.row_bytes();
  const double work =
      std::max({1.0 * tile.m * tile.n * tile.k / math_rate(tile, limits),
                (reads + tile.stage_bytes()) / shared_rate,
                tile.stage_bytes() / l2_rate(std::min(1.0, blocks / limits.multiprocessors))});
  // What a block waits for, the other resident blocks can fill. Turing prefetches one step only.
  const int ahead = std::min(tile.stages - 1, limits.has_async_copies() ? 8 : 1);
  const double stall =
      200 + (ahead == 0 ? load_latency : std::max(0.0, load_latency / ahead - work));
  const double ends = 2500 + 12.0 * tile.sums_per_thread();
  const double waiting = kernel.steps() * stall + ends;
  return each * kernel.steps() * work + std::ceil(each / resident) * waiting / std::sqrt(resident);
}

double cycles(const StemConv& kernel, const Extent& extent, const Limits& limits) {
  const Tile& tile = kernel.tile;
  const double tiles = 1.0 * kernel.tiles_down(extent) * kernel.tiles_across();
  const double each = std::ceil(tiles / limits.multiprocessors);
  const double resident = std::min<double>(each, kernel.resident_blocks());
  const double warps = tile.threads / 32.0;
  const double math =
      std::max(1.0 * tile.m * tile.n * tile.k / math_rate(tile, limits),
               warps * (tile.warp_m() + tile.warp_n()) * tile.row_bytes() / shared_rate);
  const double moving = warps * (6.0 * kernel.pixels_per_thread() + tile.sums_per_thread() / 2.0);
  // With few warps resident, loads and stores no longer hide behind the others' products.
  const double exposed = 1 + 4 / (kernel.resident_blocks() * warps);
  return each * (kernel.steps() * math + moving) * exposed + resident * kernel.patch_at() / 30 +
         std::ceil(each / resident) * 500;
}

double cycles(const HopperConv& kernel, const Extent& extent, const Limits& limits) {
  const auto blocks = static_cast<int>(kernel.blocks(extent, limits.multiprocessors));
  const double turns =
      ceil_div(kernel.tiles_down(extent), blocks / kernel.splits / kernel.tiles_across());
  const double waves = std::ceil(blocks / room_for_clusters(kernel.splits, limits));
  const double pixels = kernel.pixels();
  const double products =
      2.0 * kernel.layer.taps() * (4 * (kernel.channel_blocks() - 1) + kernel.last_slices());
  const double weights = 1.0 * kernel.steps() * kernel.weight_bytes();
  const double patches = 1.0 * kernel.patches() * kernel.patch_bytes() * kernel.patch_loads();
  const double loaded = patches + (kernel.keeps_weights() ? weights / turns : weights);

  const double tensor = products * pixels / 2;
  const double shared = (products * (64 + pixels) * 32 + loaded + 4 * pixels * 128) / shared_rate;
  const double l2 =
      loaded / tma_share / l2_rate(std::min(1.0, 1.0 * blocks / limits.multiprocessors));
  // A slot is refilled only once the step after it has begun.
  const int slots =
      kernel.has_halo() ? kernel.weight_slots : std::min(kernel.weight_slots, kernel.patch_slots);
  const double latency =
      kernel.keeps_weights() ? 0 : kernel.steps() * 1.5 * load_latency / (slots - 1);
  // Each turn of a gather waits for its loads. The patches of phases can run out as weights do.
  const int places = kernel.patches() * kernel.patch_bytes() / kernel.row_bytes;
  double patch_wait = 0;
  if (kernel.gathers) {
    patch_wait = ceil_div(places, kernel.gathering_threads) * 1.5 * load_latency;
  } else if (kernel.has_halo() && kernel.block_patches() > 1) {
    patch_wait = 1.5 * load_latency / std::max(kernel.patch_slots - 1, 1);
  }
  const double storing = kernel.stores_by_tma() ? 0 : pixels * (kernel.stages_outputs() ? 6 : 20);
  const double tile = std::max({tensor, shared, l2, latency, kernel.patch_loads() * patch_wait}) +
                      0.1 * (shared + l2) + 300 + storing;
  const double sent = 128 * pixels * sizeof(float) * (kernel.splits - 1) / kernel.splits;
  const double exchange = sent == 0 ? 0 : 200 + sent / cluster_rate;
  return waves * (turns * tile + exchange + (kernel.gathers ? patch_wait : 0) + 4 * pixels +
                  kernel.patches() * kernel.patch_bytes() / 40.0);
}

}  // namespace

double estimated_cycles(const ConvProblem& problem, const ConvPlan& plan, const Limits& limits) {
  const Packed packed = plan_packing(problem.layer, plan.packing, problem.params, nullptr);
  const double packing = plan.packs() ? launch_cycles + 2.0 * packed.pack.bytes() / memory_rate /
                                                            limits.multiprocessors
                                      : 0;
  return packing +
         std::visit([&](const auto& kernel) { return cycles(kernel, packed.conv.extent, limits); },
                    plan.kernel);
}

}  // namespace vicino::conv
