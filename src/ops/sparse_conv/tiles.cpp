// The tiles that a sparse layer can run on, best guess first, by fixed rules and no cost model.
#include <bit>

#include "ops/sparse_conv/sparse_conv.hpp"

namespace vicino {
namespace {

using namespace kernels;

constexpr int registers_per_sm = 65536;

struct NarrowShape {
  int max_filters;  // of a block
  int threads;
  int row_registers;  // that a thread has for gathered rows
};

struct WideShape {
  int rows;         // of a tile
  int max_filters;  // likewise
  int threads;
  int resident;  // blocks on a multiprocessor
};

Multiplier multiplier_for(const SparseLayer& layer, const Limits& limits) {
  const Multiplier exact = limits.exact_multiplier(layer.type);
  // A site may have one neighbour, and then its sum has only so many terms.
  if (exact == Multiplier::tf32x3 && layer.channels < tf32x3_terms) return Multiplier::fma;
  return limits.on_wgmma_if_any(exact);
}

bool is_by_groups(const SparseLayer& layer, const Limits& limits) {
  const Multiplier multiplier = multiplier_for(layer, limits);
  return multiplier == Multiplier::wgmma || multiplier == Multiplier::tf32x3_by_groups;
}

class Candidates {
 public:
  Candidates(const SparseLayer& layer, const Limits& limits) : layer_(layer), limits_(limits) {}

  // A tile for narrow.cuh, whose weights stay in shared memory.
  void add_narrow(NarrowShape shape) {
    const auto [widest, threads, row_registers] = shape;
    if (!limits_.has_mma(layer_.type)) return;
    const int k = layer_.channels <= 16 ? 16 : round_up(layer_.channels, 32);
    const int n = std::min<int>(widest, std::max(std::bit_ceil<u32>(layer_.filters), 16U));
    const int in_flight = std::min({2 * row_registers / k, 9, layer_.taps});
    const SparseTiles config{layer_,
                             {layer_.type, Multiplier::mma, group_rows, n, k, in_flight, threads}};
    // Each slice of the filters gathers the rows again.
    if (in_flight > 0 && layer_.filters <= 2 * n &&
        n / 2 + row_registers + 16 <= registers_per_sm / threads &&
        config.shared_bytes() + sparse_static_bytes <= limits_.shared_bytes) {
      add(config.tile);
    }
  }

  // A tile for wide.cuh or hopper.cuh, with as many stages as leave room for `resident` blocks.
  void add_wide(WideShape shape) {
    const auto [m, widest, threads, resident] = shape;
    const bool mma = limits_.has_mma(layer_.type);
    const bool wgmma = is_by_groups(layer_, limits_);
    const int row_bytes = round_up(layer_.channels * size_of(layer_.type), 64);
    // Without tensor cores, a warp has 32 columns, and idle ones cost as much as the others.
    const bool in_threes = !mma && !wgmma && widest >= 96 && layer_.filters % 96 == 0;
    const int most_columns = wgmma ? widest : std::min(widest, mma ? 128 : (in_threes ? 96 : 64));
    const int slices = ceil_div(layer_.filters, most_columns);
    const int columns = round_up(ceil_div(layer_.filters, slices), 32);
    Tile tile{.type = layer_.type,
              .multiplier = multiplier_for(layer_, limits_),
              .m = m,
              .n = wgmma || in_threes ? columns : static_cast<int>(std::bit_ceil<u32>(columns)),
              .k = (row_bytes % 128 == 0 && (wgmma || m == 64) ? 128 : 64) / size_of(layer_.type),
              .stages = 0,
              .threads = in_threes ? threads * 3 / 2 : threads};
    const int most_stages = wgmma ? 8 : (limits_.has_async_copies() ? 3 : 2);
    tile.stages = std::min(most_stages, (limits_.shared_bytes / resident - sparse_static_bytes -
                                         SparseTiles{layer_, tile}.inbox_bytes()) /
                                            tile.stage_bytes());
    if (tile.stages >= (wgmma ? 3 : 2) && tile.warps_cover_it() &&
        (!tile.b_in_parts() || tile.n <= 128) &&
        ops::least_registers(tile) <=
            std::min(
                registers_per_sm / ((tile.threads + (wgmma ? gathering_threads : 0)) * resident),
                192)) {
      add(tile);
    }
  }

  std::vector<Tile> tiles;

 private:
  void add(const Tile& tile) {
    if (std::ranges::count(tiles, tile) == 0) tiles.push_back(tile);
  }

  const SparseLayer& layer_;
  const Limits& limits_;
};

}  // namespace

std::vector<Tile> ops::sparse_tiles(const SparseLayer& layer, const Limits& limits, bool few_rows) {
  Candidates all(layer, limits);
  const bool wgmma = is_by_groups(layer, limits);
  if (layer.channels <= 16 && layer.filters <= 32)
    all.add_narrow({.max_filters = 32, .threads = 1024, .row_registers = 24});
  if (layer.channels <= 32 && layer.filters <= 32)
    all.add_narrow({.max_filters = 32, .threads = 768, .row_registers = 32});
  if (few_rows) all.add_wide({.rows = 64, .max_filters = 64, .threads = 128, .resident = 2});
  if (layer.channels <= 32 || !wgmma)
    all.add_narrow({.max_filters = 64, .threads = 512, .row_registers = 64});
  if (wgmma) {
    if (layer.filters <= 64)
      all.add_wide({.rows = 128, .max_filters = 64, .threads = 256, .resident = 2});
    all.add_wide({.rows = 256, .max_filters = 128, .threads = 512, .resident = 1});
    all.add_wide({.rows = 128, .max_filters = 256, .threads = 256, .resident = 1});
    all.add_wide({.rows = 128, .max_filters = 128, .threads = 256, .resident = 1});
    all.add_wide({.rows = 64, .max_filters = 128, .threads = 128, .resident = 2});
  } else {
    // FMA is bound by arithmetic, and smaller tiles have fewer taps that most of their rows lack.
    if (multiplier_for(layer, limits) == Multiplier::fma)
      all.add_wide({.rows = 64, .max_filters = 128, .threads = 128, .resident = 1});
    all.add_wide({.rows = 128, .max_filters = 128, .threads = 128, .resident = 2});
    all.add_wide({.rows = 64, .max_filters = 128, .threads = 128, .resident = 1});
  }
  return all.tiles;
}

Tile ops::weight_gradient_tile(const SparseLayer& layer, const Limits& limits) {
  const bool mma = limits.has_mma(layer.type);
  const bool wgmma = mma && limits.has_wgmma();
  const auto side = [&](int count, int most) {
    return clamp(static_cast<int>(std::bit_ceil<u32>(count)), 64, mma ? most : 64);
  };
  const int m = side(layer.filters, 128);
  return {.type = layer.type,
          .multiplier = wgmma ? Multiplier::wgmma : limits.exact_multiplier(layer.type),
          .m = m,
          .n = side(layer.channels, wgmma ? 2 * m : 128),
          .k = (wgmma ? 128 : 64) / size_of(layer.type),
          .stages = wgmma ? 4 : (limits.has_async_copies() ? 3 : 2),
          .threads = 2 * m};
}

}  // namespace vicino
