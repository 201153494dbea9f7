#include "gpu/point_programs.hpp"

#include <array>

#include "gpu/instantiate.hpp"
#include "points/sort_params.hpp"

namespace vicino::gpu {
namespace {

using namespace kernels;

using gpu::literal;

std::string literal(Reduction reduction) {
  constexpr std::array names{"max", "min", "sum", "mean"};
  return concat("Reduction::", names.at(static_cast<std::size_t>(reduction)));
}

std::string literal(CapMethod method) {
  constexpr std::array names{"none", "in_queue", "recounting"};
  return concat("CapMethod::", names.at(static_cast<std::size_t>(method)));
}

std::string literal(const CoordinateTypes& types) {
  return concat("CoordinateTypes{", literal(types.points), ", ", literal(types.queries), "}");
}

std::string literal(const RowConfig& config) {
  return concat("RowConfig{.type = ", literal(config.type),
                ", .reduction = ", literal(config.reduction), ", .channels = ", config.channels,
                ", .vector = ", config.vector, ", .dense = ", config.dense,
                ", .in_flight = ", config.in_flight, "}");
}

}  // namespace

cuda::Program sort_program(const CoordinateTypes& types) {
  return instantiate("points/sort.cuh", literal(types), "SortParams",
                     {{"clear_table", prefix_threads},
                      {"count_rows", sort_threads},
                      {"sum_counts", prefix_threads},
                      {"place_rows", sort_threads}});
}

cuda::Program scan_pool_program(const ScanConfig& config) {
  const std::string text = concat(
      "ScanConfig{.coordinates = ", literal(config.coordinates), ", .rows = ", literal(config.rows),
      ", .dense_points = ", config.dense_points, ", .warps = ", config.warps,
      ", .queries_per_warp = ", config.queries_per_warp, ", .in_flight = ", config.in_flight, "}");
  return instantiate("points/scan_pool.cuh", text, "PoolParams",
                     {{"scan_pool", 32 * config.warps}});
}

cuda::Program grid_pool_program(const GridConfig& config) {
  const std::string text = concat(
      "GridConfig{.coordinates = ", literal(config.coordinates), ", .rows = ", literal(config.rows),
      ", .cap = ", literal(config.cap), ", .warps = ", config.warps,
      ", .resident_blocks = ", config.resident_blocks, ", .in_flight = ", config.in_flight, "}");
  return instantiate("points/grid_pool.cuh", text, "GridPoolParams",
                     {{"grid_pool", 32 * config.warps, config.resident_blocks}});
}

}  // namespace vicino::gpu
