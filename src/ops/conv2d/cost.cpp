// The cost model that ranks plans, in cycles. docs/internals/cost-models.md explains it.
#include <algorithm>
#include <cmath>

#include "ops/conv2d/plan.hpp"

namespace vicino::conv {
namespace {

using namespace kernels;

// benchmarks/fit_cost_model.py reads and fits these, so keep them as one `double` to a line.
// A rate is in bytes for each cycle of one multiprocessor.
struct Costs {
  double shared_rate = 128;
  double memory_rate = 12;
  double l2_peak_rate = 64;
  double l2_busy_rate = 48;  // when all multiprocessors read
  double load_latency_cycles = 900;
  double launch_cycles = 3000;
  double direct_fmas_per_cycle = 8;
  double direct_term_cycles = 100;  // the latency of each term of one output
  double depthwise_output_instructions = 3;
  double depthwise_load_instructions = 5;
  double depthwise_weight_instructions = 12;  // to stage one in shared memory
  double depthwise_setup_instructions = 150;
  double depthwise_exposed_share = 0.3;  // of the shorter of compute and memory time
  double grouped_block_cycles = 2500;
  double few_pixels_warp_cycles = 10;  // to add one warp's share of the sums
  double tiled_step_cycles = 200;
  double tiled_block_cycles = 2500;
  double tiled_accumulator_cycles = 12;  // in the epilogue, for each of a thread's
  double stem_pixel_cycles = 6;          // for a warp to load a pixel in each lane
  double stem_exposed_warps = 4;         // so few resident warps double the time
  double stem_weight_rate = 30;
  double stem_turn_cycles = 500;
  double tma_slowdown = 1.06;  // beside plain loads from L2
  double hopper_refill_latencies = 1.5;
  double hopper_exposed_share = 0.1;  // of the shared-memory and L2 times
  double hopper_tile_cycles = 300;
  double hopper_chunk_store_cycles = 6;  // these three are for each pixel of a tile
  double hopper_element_store_cycles = 20;
  double hopper_drain_cycles = 4;
  double hopper_first_patch_rate = 40;
  double hopper_short_sum_cycles = 330;  // that a warp group waits in each of tf32x3's sums
  double split_k_cycles = 200;
  double split_k_rate = 13;

  // `busy` is the share of the GPU's multiprocessors that are reading.
  double l2_rate(double busy) const { return std::min(l2_peak_rate, l2_busy_rate / busy); }
};

// Blocks that run at once. A cluster stays within one GPC of about 16 multiprocessors, and a GPU is
// a few multiprocessors short of whole GPCs.
double room_for_clusters(int size, const Limits& limits) {
  return limits.multiprocessors * (size <= 2 ? 1 : (16 - 16 % size) / 17.5);
}

// Multiply-adds for each cycle of one multiprocessor.
double math_rate(const Tile& tile, const Limits& limits) {
  if (tile.multiplier == Multiplier::fma) return limits.fma_rate;
  if (tile.multiplier == Multiplier::tf32x3) return limits.mma_rate / 13.0;  // with the splits
  return limits.mma_rate * 2.0 / size_of(tile.type);
}

double cycles(const DirectConv& kernel, const Extent& extent, const Limits& limits,
              const Costs& c) {
  const double products = 1.0 * extent.out_pixels() * kernel.layer.all_filters() *
                          kernel.layer.taps() * kernel.layer.channels;
  return products / c.direct_fmas_per_cycle / limits.multiprocessors +
         c.direct_term_cycles * kernel.layer.taps() * kernel.layer.channels;
}

// The kernel is bound by memory or by instruction issue, which is four warps a cycle. A block's
// latency counts once.
double cycles(const DepthwiseConv& kernel, const Extent& extent, const Limits& limits,
              const Costs& c) {
  const Layer& layer = kernel.layer;
  const double each = std::ceil(1.0 * kernel.blocks(extent) / limits.multiprocessors);
  const double outputs = 1.0 * kernel.rows * kernel.columns * kernel.width;
  const double loads = 1.0 * kernel.input_rows() * kernel.input_columns();
  const double staged = std::ceil(1.0 * kernel.channels * layer.taps() / kernel.threads);
  const double instructions = outputs * (layer.taps() + c.depthwise_output_instructions) +
                              loads * (kernel.width + c.depthwise_load_instructions) +
                              c.depthwise_weight_instructions * staged +
                              c.depthwise_setup_instructions;
  // Unless channels are the input's outer axis, short runs of them waste some of each 32-byte
  // sector.
  const double run = kernel.channels * size_of(layer.type);
  const double waste = kernel.channels == 1 ? 1 : (std::ceil(run / 32) * 32 + 16) / run;
  const double read = loads * kernel.threads * kernel.width * size_of(layer.type) * waste;
  const double work = each * (instructions * kernel.threads / 128 + read / c.shared_rate);
  // Memory is a little faster where a block has whole pixels.
  const bool is_cut = kernel.channels > 1 && kernel.channels < layer.groups;
  const double moving = (1.0 * extent.in_pixels() + extent.out_pixels()) * layer.groups *
                        size_of(layer.type) * (is_cut ? 1 + 2 / run : 1) / c.memory_rate /
                        limits.multiprocessors;
  return std::max(work, moving) + c.depthwise_exposed_share * std::min(work, moving) +
         instructions + 2 * c.load_latency_cycles;
}

// For a kernel whose blocks fill their shared memory once, and then read `reads` bytes of it.
template <class Kernel>
double patch_cycles(const Kernel& kernel, double reads, const Extent& extent, const Limits& limits,
                    const Costs& c) {
  const auto blocks = static_cast<double>(kernel.blocks(extent));
  const double each = std::ceil(blocks / limits.multiprocessors);
  const double resident = std::clamp<double>(
      std::min(limits.shared_bytes / kernel.shared_bytes(), kernel.resident_blocks()), 1, each);
  const double work =
      reads / c.shared_rate +
      kernel.shared_bytes() / c.l2_rate(std::min(1.0, blocks / limits.multiprocessors));
  return each * work + std::ceil(each / resident) * c.grouped_block_cycles / std::sqrt(resident);
}

double cycles(const GroupedConv& kernel, const Extent& extent, const Limits& limits,
              const Costs& c) {
  const Tile& tile = kernel.tile;
  const double reads = 2.0 * tile.m * tile.n * kernel.layer.taps() * kernel.layer.x.stride +
                       1.0 * kernel.patch_at() * tile.m / tile.warp_m();
  return patch_cycles(kernel, reads, extent, limits, c);
}

double cycles(const FewFiltersConv& kernel, const Extent& extent, const Limits& limits,
              const Costs& c) {
  const Layer& layer = kernel.layer;
  const double rows = std::min(layer.y.span(kernel.warp_rows), layer.y.taps * kernel.warp_rows);
  const double reads = 2.0 * FewFiltersConv::warps * layer.channels * layer.x.taps *
                       (FewFiltersConv::width * rows + 8 * layer.y.taps);
  return patch_cycles(kernel, reads, extent, limits, c);
}

// As in the other kernels' estimates, the first load's latency is left out.
double cycles(const FewPixelsConv& kernel, const Extent& extent, const Limits& limits,
              const Costs& c) {
  const Layer& layer = kernel.layer;
  const auto blocks = static_cast<double>(kernel.blocks(extent));
  const double rows = std::min(FewPixelsConv::pixels, extent.out_pixels());
  const auto loaded = [&](double count, bool in_chunks) {
    return count * layer.channels * (in_chunks ? size_of(layer.type) : chunk_bytes);
  };
  const double loads =
      (loaded(rows, kernel.x_in_chunks) + loaded(kernel.filters, kernel.weight_in_chunks)) /
      c.l2_rate(std::min(1.0, blocks / limits.multiprocessors));
  const double math = 1.0 * FewPixelsConv::pixels * kernel.filters * layer.channels /
                      (kernel.by_mma ? limits.mma_rate : limits.fma_rate);
  return std::ceil(blocks / limits.multiprocessors) * (loads + math) +
         (kernel.turns() - 1) * c.load_latency_cycles + c.few_pixels_warp_cycles * kernel.warps();
}

double cycles(const TiledConv& kernel, const Extent& extent, const Limits& limits, const Costs& c) {
  const Tile& tile = kernel.tile;
  const auto blocks = static_cast<double>(kernel.blocks(extent));
  const double each = std::ceil(blocks / limits.multiprocessors);
  const int split_operands = tile.multiplier == Multiplier::tf32x3 ? tile.warp_m() : 0;
  const int registers = std::min(255, tile.sums_per_thread() * 3 / 2 + 48 + split_operands);
  const double resident =
      std::clamp<double>(std::min((limits.shared_bytes + 1024) / (tile.shared_bytes() + 1024),
                                  65536 / (registers * tile.threads)),
                         1, each);

  const double warps = tile.threads / 32.0;
  const double reads = warps * (tile.warp_m() + tile.warp_n()) * tile.row_bytes();
  const double work =
      std::max({1.0 * tile.m * tile.n * tile.k / math_rate(tile, limits),
                (reads + tile.stage_bytes()) / c.shared_rate,
                tile.stage_bytes() / c.l2_rate(std::min(1.0, blocks / limits.multiprocessors))});
  // What a block waits for, the other resident blocks can fill. Turing prefetches one step only.
  const int ahead = std::min(tile.stages - 1, limits.has_async_copies() ? 8 : 1);
  const double stall =
      c.tiled_step_cycles +
      (ahead == 0 ? c.load_latency_cycles : std::max(0.0, c.load_latency_cycles / ahead - work));
  const double ends = c.tiled_block_cycles + c.tiled_accumulator_cycles * tile.sums_per_thread();
  const double waiting = kernel.steps() * stall + ends;
  return each * kernel.steps() * work + std::ceil(each / resident) * waiting / std::sqrt(resident);
}

double cycles(const StemConv& kernel, const Extent& extent, const Limits& limits, const Costs& c) {
  const Tile& tile = kernel.tile;
  const double tiles = 1.0 * kernel.tiles_down(extent) * kernel.tiles_across();
  const double each = std::ceil(tiles / limits.multiprocessors);
  const double resident = std::min<double>(each, kernel.resident_blocks());
  const double warps = tile.threads / 32.0;
  const double math =
      std::max(1.0 * tile.m * tile.n * tile.k / math_rate(tile, limits),
               warps * (tile.warp_m() + tile.warp_n()) * tile.row_bytes() / c.shared_rate);
  const double moving =
      warps * (c.stem_pixel_cycles * kernel.pixels_per_thread() + tile.sums_per_thread() / 2.0);
  // With few warps resident, loads and stores no longer hide behind the others' products.
  const double exposed = 1 + c.stem_exposed_warps / (kernel.resident_blocks() * warps);
  return each * (kernel.steps() * math + moving) * exposed +
         resident * kernel.patch_at() / c.stem_weight_rate +
         std::ceil(each / resident) * c.stem_turn_cycles;
}

double cycles(const HopperConv& kernel, const Extent& extent, const Limits& limits,
              const Costs& c) {
  const auto blocks = static_cast<int>(kernel.blocks(extent, limits.multiprocessors));
  const double turns =
      ceil_div(kernel.tiles_down(extent), blocks / kernel.splits / kernel.tiles_across());
  const double waves = std::ceil(blocks / room_for_clusters(kernel.splits, limits));
  const double pixels = kernel.pixels();
  const double products =
      2.0 * kernel.layer.taps() * (4 * (kernel.channel_blocks() - 1) + kernel.last_slices());
  const double weights = 1.0 * kernel.steps() * kernel.weight_bytes();
  const double patches =
      1.0 * kernel.patches() * kernel.parts() * kernel.patch_bytes() * kernel.patch_loads();
  const double loaded = patches + (kernel.keeps_weights() ? weights / turns : weights);

  // A short sum has six products. Its group then passes over the accumulators twice.
  const double short_sum = std::max(6 * pixels, c.hopper_short_sum_cycles + 4.5 * pixels);
  const double tensor = kernel.in_parts ? products / 4 * short_sum : products * pixels / 2;
  const double shared = (products * (64 + pixels) * 32 + loaded + 4 * pixels * 128) / c.shared_rate;
  const double l2 = loaded / (1 / c.tma_slowdown) /
                    c.l2_rate(std::min(1.0, 1.0 * blocks / limits.multiprocessors));
  // A slot is refilled only once the step after it has begun.
  const int slots =
      kernel.has_halo() ? kernel.weight_slots : std::min(kernel.weight_slots, kernel.patch_slots);
  const double latency = kernel.keeps_weights() ? 0
                                                : kernel.steps() * c.hopper_refill_latencies *
                                                      c.load_latency_cycles / (slots - 1);
  // Each turn of a gather waits for its loads. The patches of phases can run out as weights do.
  const int places = kernel.patches() * kernel.patch_bytes() / kernel.row_bytes;
  double patch_wait = 0;
  if (kernel.gathers) {
    patch_wait = ceil_div(places, kernel.gathering_threads) * c.hopper_refill_latencies *
                 c.load_latency_cycles;
  } else if (kernel.has_halo() && kernel.block_patches() > 1) {
    patch_wait =
        c.hopper_refill_latencies * c.load_latency_cycles / std::max(kernel.patch_slots - 1, 1);
  }
  const double storing = kernel.stores_by_tma()
                             ? 0
                             : pixels * (kernel.stages_outputs() ? c.hopper_chunk_store_cycles
                                                                 : c.hopper_element_store_cycles);
  const double tile = std::max({tensor, shared, l2, latency, kernel.patch_loads() * patch_wait}) +
                      c.hopper_exposed_share * (shared + l2) + c.hopper_tile_cycles + storing;
  const double sent = 128 * pixels * sizeof(float) * (kernel.splits - 1) / kernel.splits;
  const double exchange = sent == 0 ? 0 : c.split_k_cycles + sent / c.split_k_rate;
  return waves * (turns * tile + exchange + (kernel.gathers ? patch_wait : 0) +
                  c.hopper_drain_cycles * pixels +
                  kernel.patches() * kernel.patch_bytes() / c.hopper_first_patch_rate);
}

double cycles(const ConvProblem& problem, const ConvPlan& plan, const Limits& limits,
              const Costs& c) {
  const Packed packed = plan_packing(problem.layer, plan.packing, problem.params, nullptr);
  const double packing = plan.packs() ? c.launch_cycles + 2.0 * packed.pack.bytes() /
                                                              c.memory_rate / limits.multiprocessors
                                      : 0;
  return packing +
         std::visit(
             [&](const auto& kernel) { return cycles(kernel, packed.conv.extent, limits, c); },
             plan.kernel);
}

}  // namespace

double estimated_cycles(const ConvProblem& problem, const ConvPlan& plan, const Limits& limits) {
  return cycles(problem, plan, limits, Costs{});
}

}  // namespace vicino::conv
