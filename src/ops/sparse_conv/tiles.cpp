// Which tiles a sparse layer can run on. They depend on the layer alone.
#include <bit>

#include "ops/sparse_conv/sparse_conv.hpp"

namespace vicino {
namespace {

using namespace kernels;

class Candidates {
 public:
  Candidates(const SparseLayer& layer, const Limits& limits) : layer_(layer), limits_(limits) {}

  // With weights that stay in shared memory.
  void add_narrow(int widest, int threads, int row_registers) {
    if (!limits_.has_mma(layer_.type)) return;
    const int k = layer_.channels <= 16 ? 16 : round_up(layer_.channels, 32);
    const int n = std::min<int>(widest, std::max(std::bit_ceil<u32>(layer_.filters), 16U));
    const int in_flight = std::min({2 * row_registers / k, 9, layer_.taps});
    const SparseTiles config{layer_,
                             {layer_.type, Multiplier::mma, group_rows, n, k, in_flight, threads}};
    // Each slice of the filters gathers the rows again.
    if (in_flight > 0 && layer_.filters <= 2 * n && n / 2 + row_registers + 16 <= 65536 / threads &&
        config.shared_bytes() + sparse_static_bytes <= limits_.shared_bytes) {
      add(config.tile);
    }
  }

  // With as many stages as leave room for `resident` blocks on a multiprocessor.
  void add_wide(int m, int widest, int threads, int resident) {
    const bool mma = limits_.has_mma(layer_.type);
    const bool wgmma = mma && limits_.has_wgmma();
    const int row_bytes = round_up(layer_.channels * size_of(layer_.type), 64);
    const int slices = ceil_div(layer_.filters, wgmma ? widest : std::min(widest, mma ? 128 : 64));
    const int columns = round_up(ceil_div(layer_.filters, slices), 32);
    Tile tile{.type = layer_.type,
              .multiplier = wgmma ? Multiplier::wgmma : (mma ? Multiplier::mma : Multiplier::fma),
              .m = m,
              .n = wgmma ? columns : static_cast<int>(std::bit_ceil<u32>(columns)),
              .k = (row_bytes % 128 == 0 && (wgmma || m == 64) ? 128 : 64) / size_of(layer_.type),
              .stages = 0,
              .threads = threads};
    const int most_stages = wgmma ? 8 : (limits_.has_async_copies() ? 3 : 2);
    tile.stages = std::min(
        most_stages, (limits_.shared_bytes / resident - sparse_static_bytes) / tile.stage_bytes());
    if (tile.stages >= (wgmma ? 3 : 2) && tile.warps_cover_it() &&
        tile.sums_per_thread() + 32 <=
            std::min(65536 / ((threads + (wgmma ? gathering_threads : 0)) * resident), 192)) {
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
  const bool wgmma = limits.has_wgmma() && limits.has_mma(layer.type);
  if (layer.channels <= 16 && layer.filters <= 32) all.add_narrow(32, 1024, 24);
  if (layer.channels <= 32 && layer.filters <= 32) all.add_narrow(32, 768, 32);
  if (few_rows) all.add_wide(64, 64, 128, 2);
  if (layer.channels <= 32 || !wgmma) all.add_narrow(64, 512, 64);
  if (wgmma) {
    if (layer.filters <= 64) all.add_wide(128, 64, 256, 2);
    all.add_wide(256, 128, 512, 1);
    all.add_wide(128, 256, 256, 1);
    all.add_wide(128, 128, 256, 1);
    all.add_wide(64, 128, 128, 2);
  } else {
    all.add_wide(128, 128, 128, 2);
    all.add_wide(64, 128, 128, 1);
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
          .multiplier = wgmma ? Multiplier::wgmma : (mma ? Multiplier::mma : Multiplier::fma),
          .m = m,
          .n = side(layer.channels, wgmma ? 2 * m : 128),
          .k = (wgmma ? 128 : 64) / size_of(layer.type),
          .stages = wgmma ? 4 : (limits.has_async_copies() ? 3 : 2),
          .threads = 2 * m};
}

}  // namespace vicino
