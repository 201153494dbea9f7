#include "gpu/point_programs.hpp"

#include <array>

#include "gpu/instantiate.hpp"

namespace vicino::gpu {
namespace {

using namespace kernels;

using gpu::literal;

std::string literal(Reduction reduction) {
  constexpr std::array names{"max", "min", "sum", "mean"};
  return concat("Reduction::", names.at(static_cast<std::size_t>(reduction)));
}

std::string literal(CapMethod method) {
  constexpr std::array names{"none", "in_queue", "recounting", "in_order"};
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

std::string literal(const CollectorConfig& config) {
  constexpr std::array names{"values", "winners", "sent_shares", "fetched_shares", "indices"};
  return concat(
      "CollectorConfig{.what = Collect::", names.at(static_cast<std::size_t>(config.what)),
      ", .rows = ", literal(config.rows), ", .reproducible = ", config.reproducible, "}");
}

std::string literal(Weighting weighting) {
  constexpr std::array names{"none", "given", "inverse_distance"};
  return concat("Weighting::", names.at(static_cast<std::size_t>(weighting)));
}

std::string literal(const ScatterConfig& config) {
  return concat("ScatterConfig{.type = ", literal(config.type),
                ", .reproducible = ", config.reproducible, "}");
}

// `params` applied to the collector's job.
std::string with_job(const char* params, const CollectorConfig& config) {
  constexpr std::array jobs{"PoolJob", "PoolJob", "SendJob", "FetchJob", "ListJob"};
  return concat(params, '<', jobs.at(static_cast<std::size_t>(config.what)), '>');
}

}  // namespace

cuda::Program sort_program(const SortConfig& config) {
  const std::string text = concat("SortConfig{.types = ", literal(config.types),
                                  ", .along_curve = ", config.along_curve, "}");
  return instantiate("points/sort.cuh", text, "SortParams",
                     {{"clear_table", prefix_threads},
                      {"count_rows", sort_threads},
                      {"sum_counts", prefix_threads},
                      {"place_rows", sort_threads}});
}

cuda::Program tree_program(const CoordinateTypes& types) {
  return instantiate("points/tree.cuh", literal(types), "TreeParams",
                     {{"find_frames", 32 * tree_warps}, {"bound_nodes", 32 * tree_warps}});
}

cuda::Program gather_program(const GatherConfig& config) {
  const std::string text = concat(
      "GatherConfig{.type = ", literal(config.type), ", .weighting = ", literal(config.weighting),
      ", .weight_type = ", literal(config.weight_type), ", .vector = ", config.vector,
      ", .reproducible = ", config.reproducible, "}");
  return instantiate("points/gather.cuh", text, "GatherLaunch",
                     {{"gather_rows", gather_threads}, {"spread_rows", gather_threads}});
}

cuda::Program lift_program(const Type& type) {
  return instantiate("points/lift.cuh", literal(type), "LiftParams",
                     {{"lift_pixels", lift_threads}});
}

cuda::Program scan_program(const ScanConfig& config) {
  const std::string text = concat(
      "ScanConfig{.coordinates = ", literal(config.coordinates),
      ", .collector = ", literal(config.collector), ", .dense_points = ", config.dense_points,
      ", .warps = ", config.warps, ", .queries_per_warp = ", config.queries_per_warp,
      ", .in_flight = ", config.in_flight, "}");
  return instantiate("points/scan_balls.cuh", text, with_job("ScanParams", config.collector),
                     {{"scan_balls", 32 * config.warps}});
}

cuda::Program grid_program(const GridConfig& config) {
  const std::string text =
      concat("GridConfig{.coordinates = ", literal(config.coordinates),
             ", .collector = ", literal(config.collector), ", .cap = ", literal(config.cap),
             ", .warps = ", config.warps, ", .resident_blocks = ", config.resident_blocks,
             ", .in_flight = ", config.in_flight, "}");
  return instantiate("points/grid_balls.cuh", text, with_job("GridParams", config.collector),
                     {{"grid_balls", 32 * config.warps, config.resident_blocks}});
}

cuda::Program offsets_program(const int& warps) {
  return instantiate("points/offsets.cuh", concat(warps), "OffsetParams",
                     {{"sum_offsets", 32 * warps}});
}

cuda::Program winners_program(const ScatterConfig& config) {
  return instantiate("points/winners.cuh", literal(config), "WinnerParams",
                     {{"send_to_winners", winner_threads}});
}

cuda::Program finish_program(const ScatterConfig& config) {
  return instantiate("points/scatter.cuh", literal(config), "ScatterParams",
                     {{"finish_sums", finish_threads}});
}

cuda::Program nearest_program(const NearestConfig& config) {
  const std::string text = concat("NearestConfig{.coordinates = ", literal(config.coordinates),
                                  ", .has_tree = ", config.has_tree, "}");
  return instantiate("points/nearest.cuh", text, "NearestParams",
                     {{"find_nearest", 32 * tree_warps, 8}});
}

cuda::Program sample_program(const SampleConfig& config) {
  const std::string text =
      concat("SampleConfig{.type = ", literal(config.type), ", .warps = ", config.warps,
             ", .in_registers = ", config.in_registers, ", .in_rounds = ", config.in_rounds, "}");
  return instantiate("points/sample.cuh", text, "SampleParams",
                     {{"sample_farthest", config.threads()}});
}

}  // namespace vicino::gpu
