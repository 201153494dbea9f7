#include "points/gpu_balls.hpp"

#include <cmath>

#include "points/ball.hpp"

namespace vicino {
namespace {

using namespace kernels;

// In the order of Collect.
constexpr std::array scan_params{"ScanParams<PoolTensors>", "ScanParams<PoolTensors>",
                                 "ScanParams<SendTensors>", "ScanParams<FetchTensors>",
                                 "ScanParams<ListTensors>"};
constexpr std::array grid_params{"GridParams<PoolTensors>", "GridParams<PoolTensors>",
                                 "GridParams<SendTensors>", "GridParams<FetchTensors>",
                                 "GridParams<ListTensors>"};

bool has_dense_points(const kernels::Clouds& points) {
  return points.axes == 3 && points.xyz.row_stride == 3 && points.xyz.column_stride == 1;
}

constexpr int most_helpers = 1024;
constexpr int totals_room = 1 << 17;  // bytes, whatever the features are

struct BlockShape {
  int warps;
  int resident;   // blocks on one multiprocessor
  int row_loads;  // that a lane has in flight
};

// Such a collector loads a row of winners beside each row of the gradient.
bool fetches_wins(const CollectorConfig& collector) {
  return collector.what == Collect::fetched_shares && !adds(collector.rows.reduction);
}

// Collectors that are not light take twice the registers, if a warp has several queries.
bool is_light(const CollectorConfig& collector) {
  const auto& [what, rows, reproducible] = collector;
  return what != Collect::sent_shares && !fetches_wins(collector) &&
         (what != Collect::winners || rows.type == Type::float32);
}

// With many queries, occupancy sets the time. So use small blocks, and few registers where they
// suffice.
BlockShape shape_for_many(const CollectorConfig& collector, Type scalar, bool in_order) {
  const auto& [what, rows, reproducible] = collector;
  const bool lean = what != Collect::sent_shares && what != Collect::indices && !in_order &&
                    scalar == Type::float32 && rows.type == Type::float32 && rows.dense &&
                    rows.vectors_per_lane() == 1;
  if (fetches_wins(collector)) return {.warps = 8, .resident = lean ? 5 : 4, .row_loads = 2};
  if (!lean) return {.warps = 8, .resident = 4, .row_loads = 4};
  // A load covers only one of these rows, so each warp needs more of them in flight.
  if (rows.lanes_per_row() == 32) return {.warps = 4, .resident = 9, .row_loads = 6};
  if (what == Collect::fetched_shares) return {.warps = 4, .resident = 12, .row_loads = 2};
  return {.warps = 8, .resident = what == Collect::values ? 5 : 4, .row_loads = 4};
}

// With few queries, the slowest block sets the time. So use large blocks and small pieces. A lane
// then has 64 registers, which allow more loads in flight unless a row takes several.
BlockShape shape_for_few(const CollectorConfig& collector) {
  const auto& [what, rows, reproducible] = collector;
  if (what == Collect::sent_shares) return {.warps = 16, .resident = 2, .row_loads = 4};
  if (fetches_wins(collector)) return {.warps = 32, .resident = 1, .row_loads = 2};
  const bool short_rows = what == Collect::values && rows.vectors_per_lane() <= 2;
  return {.warps = 32, .resident = 1, .row_loads = short_rows ? 8 : 4};
}

}  // namespace

bool scan_is_faster(const SearchParams& params) {
  if (!params.points.indexable()) return true;
  return brute_force_wins(params.points.batch, params.queries.batch.rows,
                          {.always_points = 1024, .at_most_points = 2048, .pairs = 32 << 20});
}

BallChoice choose_method(const SearchProblem& search, const Limits& limits,
                         std::optional<bool> scan) {
  const SearchParams& params = search.params;
  if (!params.points.indexable()) scan = true;
  const bool may_scan = !scan && !search.index && std::isfinite(params.limit);
  const bool spreads = may_scan && params.cap == no_cap && !params.points.wide();
  if (!scan) scan = may_scan && scan_is_faster(params);
  const int queries = params.queries.batch.rows;
  const bool may_sieve = *scan && !params.points.wide() && !params.points.batch.packed;
  return {.scan = *scan,
          .many = queries >= (*scan ? 64 : 256) * limits.multiprocessors,
          .cap = params.cap,
          .spread = spreads && queries <= 16 && params.points.batch.capacity >= 1 << 14,
          .sieve = may_sieve && params.points.batch.capacity >= 256 &&
                   params.queries.batch.capacity >= 64 && queries >= 24 * limits.multiprocessors,
          .in_waves = queries > 32 * limits.multiprocessors};
}

std::vector<BallChoice> every_method(const SearchProblem& search) {
  std::vector<BallChoice> choices;
  for (const bool scan : {false, true}) {
    for (const bool many : {false, true}) {
      for (const int cap : {search.wanted_cap, no_cap})
        choices.push_back(
            {.scan = scan || !search.params.points.indexable(), .many = many, .cap = cap});
    }
  }
  if (!search.params.points.indexable()) return choices;
  choices.push_back({.scan = false, .many = false, .cap = no_cap, .in_waves = true});
  if (search.params.points.wide()) return choices;
  choices.push_back({.scan = false, .many = false, .cap = no_cap, .spread = true});
  for (const int cap : {search.wanted_cap, no_cap})
    choices.push_back({.scan = true, .many = true, .cap = cap, .sieve = true});
  return choices;
}

std::vector<Prepared> BallOperator::every_plan(const Limits& limits) const {
  std::vector<Prepared> plans;
  for (const BallChoice& choice : every_method(search)) plans.push_back(plan_as(limits, choice));
  return plans;
}

BallPlan::BallPlan(Prepared& call, const SearchProblem& search, const Limits& limits,
                   BallChoice choice, bool pools)
    : call_(call), search_(search), multiprocessors_(limits.multiprocessors), choice_(choice) {
  if (choice.scan || (search.index && !choice.many)) return;
  const auto& [points, queries, limit, cap] = search.params;
  const GridShape shape = search.index ? search.index->data().shape
                                       : grid_shape(limit, search.coordinates.scalar(),
                                                    points.batch.rows, queries.batch.rows);
  // Among many queries a heavy ball matters less, and helpers would slow the rest.
  if (pools && !choice.many) totals_ = call.reserve(totals_room, 1);
  sort_.emplace(call, search.coordinates, shape, search.index ? nullptr : &points,
                choice.many ? queries : kernels::Clouds{},
                !search.index && skips_crowds() ? grid_crowd : no_index,
                totals_ ? 2 * (1 + most_helpers) : 0);
  sort_->add_launches(call, choice.gate);
}

// Few queries can afford to visit every point of a crowd.
bool BallPlan::skips_crowds() const { return choice_.many && choice_.cap != no_cap; }

BallPlan::Kernel BallPlan::scan_kernel(const CollectorConfig& collector) const {
  const bool wide = search_.params.points.wide();
  const bool many = choice_.many;
  const auto& [what, rows, reproducible] = collector;
  const bool shares_queries = wide && !many;
  int warps = 2;
  if (many && !wide) warps = is_light(collector) ? 32 : 16;
  // So many tiles of wide points fit in shared memory.
  if (shares_queries) warps = search_.coordinates.scalar() == Type::float64 ? 4 : 8;
  const ScanConfig config{.coordinates = search_.coordinates,
                          .collector = collector,
                          .dense_points = has_dense_points(search_.params.points),
                          .wide = wide,
                          .warps = warps,
                          .queries_per_warp = many || wide ? 4 : 1,
                          .in_flight = many ? 4 : 16,
                          .shares_queries = shares_queries};
  const int each = config.collecting_warps() * config.queries_per_warp;
  return {{instantiate("balls/scan_balls.cuh", config, scan_params.at(static_cast<int>(what)),
                       {checking({"scan_balls", 32 * config.warps})})},
          {ceil_div(search_.params.queries.batch.rows, each), 32 * config.warps, rows.slices()},
          each};
}

BallPlan::Kernel BallPlan::sieve_kernel(const CollectorConfig& collector) const {
  const auto& [what, rows, reproducible] = collector;
  const int row_bytes = what == Collect::indices ? 0 : rows.slice_channels() * size_of(rows.type);
  const bool is_small = search_.coordinates.scalar() == Type::float32 && is_light(collector);
  const SieveConfig config{.coordinates = search_.coordinates,
                           .collector = collector,
                           .warps = is_small ? 32 : 16,
                           .passes = row_bytes > 256 ? 4 : (row_bytes > 128 ? 2 : 1)};
  const Batch& queries = search_.params.queries.batch;
  const int blocks = std::max({ceil_div(queries.capacity, config.warps * sieve_queries),
                               multiprocessors_ / std::max(queries.clouds, 1), 1});
  const int each = std::max(ceil_div(queries.capacity, blocks), 1);
  return {{instantiate("balls/sieve_balls.cuh", config, scan_params.at(static_cast<int>(what)),
                       {checking({"sieve_balls", 32 * config.warps})})},
          {queries.clouds * ceil_div(queries.capacity, each), 32 * config.warps, rows.slices()},
          each};
}

GridShape BallPlan::slabs() const {
  return grid_shape(search_.params.limit, search_.coordinates.scalar(), 0, 0);
}

BallPlan::Kernel BallPlan::grid_kernel(CollectorConfig collector, bool in_order) const {
  const bool capped = choice_.cap != no_cap;
  const int queue =
      capped && choice_.cap > queue_capacity / 2 ? long_queue_capacity : queue_capacity;
  in_order |= capped && choice_.cap > queue / 2;
  BlockShape block = choice_.many
                         ? shape_for_many(collector, search_.coordinates.scalar(), in_order)
                         : shape_for_few(collector);
  const bool helped =
      totals_ && !capped && !in_order && collector.splits() && collector.rows.slices() == 1;
  // Idle helpers take time too, which shows when the queries fill only one wave.
  const int helpers = std::min({helped ? (choice_.in_waves ? 4 : 1) * multiprocessors_ : 0,
                                most_helpers, totals_room / collector.partials_bytes() * 2});
  // Helpers leave no slow block, so two blocks can overlap one's lookups with the other's work.
  if (helped && choice_.in_waves)
    block = {.warps = 16, .resident = 2, .row_loads = block.row_loads};
  if (queue == long_queue_capacity) block = {.warps = 8, .resident = 4, .row_loads = 4};
  const bool wide = search_.params.points.wide();
  // Further axes need more registers.
  if (wide) block = {.warps = 8, .resident = 2, .row_loads = 4};
  collector.rows.in_flight = block.row_loads;
  const GridConfig config{
      .coordinates = search_.coordinates,
      .collector = collector,
      .cap = in_order ? CapMethod::in_order : (capped ? CapMethod::in_queue : CapMethod::none),
      .queue = queue,
      .skips_crowds = skips_crowds(),
      .helped = helped,
      .warps = block.warps,
      .resident_blocks = block.resident,
      .in_flight = 4,
      .wide = wide};
  // Smaller blocks even out the atomics.
  const bool small = collector.what == Collect::sent_shares || queue == long_queue_capacity;
  const int waves = !choice_.many && small ? 4 : 1;
  const int queries = search_.params.queries.batch.rows;
  const int most = helped ? block.warps : 32;
  const int each = clamp(ceil_div(queries, waves * multiprocessors_), 1, most);
  return {
      {instantiate("balls/grid_balls.cuh", config, grid_params.at(static_cast<int>(collector.what)),
                   {checking({"grid_balls", 32 * block.warps, block.resident})})},
      {ceil_div(queries, each) + helpers, 32 * block.warps, collector.rows.slices()},
      each,
      helpers};
}

void BallPlan::list_long(const std::function<ListTensors(const Buffers&)>& tensors_for) const {
  call_.launch(
      {instantiate("balls/long_lists.cuh",
                   LongListConfig{search_.coordinates, search_.params.points.wide()},
                   "GridParams<ListTensors>", {{"list_long", long_list_threads}})},
      {std::min(search_.params.queries.batch.rows, 4 * multiprocessors_), long_list_threads},
      [=, params = search_.params, access = access_for(1)](const Buffers& buffers) {
        return GridParams<ListTensors>{params, tensors_for(buffers), access(buffers)};
      });
}

void add_spread_scan(Prepared& call, const SearchProblem& search, const Limits& limits,
                     CollectorConfig collector,
                     const std::function<PoolTensors(const Buffers&)>& tensors_for) {
  collector.rows.in_flight = collector.rows.vectors_per_lane() <= 2 ? 8 : 4;
  const ScanConfig config{.coordinates = search.coordinates,
                          .collector = collector,
                          .dense_points = has_dense_points(search.params.points),
                          .wide = false,
                          .warps = spread_warps,
                          .queries_per_warp = 1,
                          .in_flight = 8};
  const cuda::Module& steps = instantiate(
      "balls/spread_balls.cuh", config, "SpreadParams",
      {checking({"open_balls", 32}), {"spread_balls", 32 * spread_warps, 3}, {"close_balls", 32}});
  const int queries = search.params.queries.batch.rows;
  const int slices = collector.rows.slices();
  const int layers = std::clamp(ceil_div(search.params.points.batch.capacity, 1024 * spread_warps),
                                1, ceil_div(6 * limits.multiprocessors, std::max(queries, 1)));
  const std::size_t partials = call.reserve(i64{queries} * slices, collector.partials_bytes());
  const cuda::LaunchShape by_query{queries, 32, slices};
  for (int step = 0; step < 3; ++step) {
    call.launch(
        {steps, step},
        step == 1 ? cuda::LaunchShape{queries, 32 * spread_warps, slices, layers} : by_query,
        [=, params = search.params](const Buffers& buffers) {
          return SpreadParams{{params, tensors_for(buffers)}, buffers.scratch(partials)};
        });
  }
}

std::function<GridAccess(const Buffers&)> BallPlan::access_for(int queries_per_block) const {
  return [search = search_, sort = sort_, each = queries_per_block, gate = choice_.gate,
          piece = choice_.many ? 256 : 128](const Buffers& buffers) {
    const SortParams sorted = sort ? sort->params(buffers) : SortParams{};
    const DeviceGrid grid = search.index
                                ? *search.grid<DeviceGrid>()
                                : DeviceGrid{sorted.grid, sorted.table, sorted.sorted_points};
    return GridAccess{
        grid_lookup(grid.shape, grid.starts, search.params.limit, search.coordinates.scalar()),
        grid.points,
        sorted.sorted_queries,
        each,
        piece,
        gate.in(buffers)};
  };
}

std::function<HelperParams(const Buffers&)> BallPlan::helpers_for(const Kernel& grid) const {
  if (grid.helpers == 0) return [](const Buffers&) { return HelperParams{}; };
  return [sort = sort_, totals = totals_.value(), shard_size = choice_.shard_size,
          blocks = grid.shape.blocks, count = grid.helpers](const Buffers& buffers) {
    auto* zeros = reinterpret_cast<u64*>(sort->spare_zeros(buffers));
    return HelperParams{.first_block = blocks - count,
                        .count = count,
                        .shard_size = shard_size,
                        .tally = zeros,
                        .shards = zeros + 1,
                        .totals = buffers.scratch(totals)};
  };
}

}  // namespace vicino
