#include "ops/sparse_map/sparse_map.hpp"

#include <climits>

namespace vicino {
namespace {

using namespace kernels;
using Window = ops::Windowed<TensorView>;

SiteWindow check_window(const Window& options, bool submanifold, bool backwards) {
  SiteWindow window{};
  window.backwards = backwards;
  for (int axis = 0; axis < 3; ++axis) {
    window.size[axis] = ops::check_size(options.kernel[axis], "a side of kernel", 1, max_side);
    window.stride[axis] = ops::check_size(options.stride[axis], "stride", 1, max_step);
    window.padding[axis] = ops::check_size(options.padding[axis], "padding", 0, max_step);
    const int dilation = ops::check_size(options.dilation[axis], "dilation", 1, max_step);
    window.set_dilation(axis, dilation);
    if (!submanifold) continue;
    const int centre = window.size[axis] / 2 * dilation;
    if (window.size[axis] % 2 == 0 || window.stride[axis] != 1 ||
        (window.padding[axis] != 0 && window.padding[axis] != centre)) {
      fail_value("a submanifold map has kernel ", ops::text_of(options.kernel), ", stride ",
                 ops::text_of(options.stride), " and padding ", ops::text_of(options.padding),
                 "; it needs odd sides, stride 1, and padding that centres them or none");
    }
    window.padding[axis] = centre;
  }
  if (window.taps() > max_taps) {
    fail_value("kernel is ", ops::text_of(options.kernel), ", which has ", window.taps(),
               " taps; the limit is ", max_taps);
  }
  return window;
}

// Candidates are numbered in 32 bits.
std::int64_t check_candidates(const SiteRows& sites, const SiteWindow& window) {
  const std::int64_t count = std::int64_t{sites.count} * window.taps();
  if (count > INT_MAX) {
    fail_value("sites has ", sites.count, " rows; with ", window.taps(), " taps the limit is ",
               INT_MAX / window.taps());
  }
  return count;
}

// The search for pairs has marked these rows as padding.
void refuse_lost_sites(const MapSide& side, const char* name) {
  for (int row = 0; row < side.sites.count; ++row) {
    if (side.pair(0, row) != padding_row) continue;
    const Site site = side.sites.raw(row);
    if (site.cloud == -1) continue;
    ops::check_site(side.sites, row, name);
    fail_value(name, '[', row, "] is ", ops::text_of(site), ", and so is ", name, '[',
               side.table.find(side.sites, site), "]; no site may come twice");
  }
}

// `slots` holds both sides' tables, and then a word for each.
MapPairs with_memory(MapPairs job, u32* slots, const Buffers& buffers) {
  job.outputs.table.slots = slots;
  job.outputs.pairs = buffers.output<int>(0);
  job.inputs.table.slots = slots + job.outputs.table.size();
  job.inputs.pairs = buffers.output<int>(1);
  job.outputs.distinct = job.inputs.table.slots + job.inputs.table.size();
  job.inputs.distinct = job.outputs.distinct + 1;
  job.outputs.earlier = job.inputs.earlier = buffers.output<int>(2);
  if (job.submanifold) job.inputs = job.outputs;
  return job;
}

std::size_t slots_of(const MapPairs& job) {
  return job.outputs.table.size() + job.inputs.table.size() + 2;
}

MapConfig config_of(const Window& options, bool submanifold) {
  const auto axis = [&](int i) {
    return Axis{static_cast<int>(options.kernel[i]), static_cast<int>(options.stride[i]),
                static_cast<int>(options.dilation[i])};
  };
  return {axis(0), axis(1), axis(2), submanifold};
}

// Both calls of a map share one module. In a strided map, the kernels of WindowSites come first.
constexpr int window_sites_kernels = 3;

const cuda::Module& steps_of(const MapConfig& config) {
  const int linking = config.linking_threads();
  const Entry insert{"insert_sites", site_threads};
  const Entry link{"link_sites", linking, 1536 / linking};
  const Entry place{"place_shapes", schedule_threads};
  const Entry write{"write_schedule", schedule_threads};
  if (config.submanifold)
    return instantiate("sparse/schedule.cuh", config, "MapParams", {insert, link, place, write});
  const auto of_sites = [](const char* function, int threads) {
    return Entry{.function = function, .threads = threads, .params = "Distinct<WindowCells>"};
  };
  return instantiate(
      "sparse/map.cuh", config, "MapParams",
      {of_sites("insert_windows", site_threads), of_sites("count_firsts", count_threads),
       of_sites("write_windows", site_threads), insert, link, place, write});
}

}  // namespace

std::optional<Cells> ops::shape_across(const Window& options, bool backwards) {
  if (!options.shape) return {};
  check_shape(options.shape);
  Cells shape;
  for (int axis = 0; axis < 3; ++axis) {
    const std::int64_t cells = (*options.shape)[axis];
    const std::int64_t dilation = backwards ? 1 : options.dilation[axis];
    const std::int64_t overhang =
        dilation * (options.kernel[axis] - 1) + 1 - 2 * options.padding[axis];
    shape[axis] = backwards ? (cells - 1) * options.stride[axis] + overhang
                            : (cells - overhang + options.stride[axis]) / options.stride[axis];
    if (shape[axis] > 0) continue;
    fail_value("shape is ", text_of(*options.shape), ", which leaves no output for kernel ",
               text_of(options.kernel), " with padding ", text_of(options.padding));
  }
  return shape;
}

ops::WindowSites::WindowSites(const Args<TensorView>& args) {
  const SiteRows rows = check_sites(args.window.sites, {});
  const SiteWindow window = check_window(args.window, false, args.backwards);
  shape = shape_across(args.window, args.backwards);
  cells = {.source = {rows, window, check_shape(shape)},
           .candidates = check_candidates(rows, window),
           .most = std::int64_t{rows.count} * window.most_met(),
           .capacity = {}};
  if (args.capacity) cells.capacity = check_size(*args.capacity, "capacity", 0, max_rows);
  config = config_of(args.window, false);
  device = args.window.sites.device;
  outputs = layouts(args);
}

Prepared ops::WindowSites::plan(const Limits& /*limits*/) const {
  Prepared call = blank();
  cells.add_to(call, steps_of(config), cells.source.window.most_met());
  return call;
}

ops::SitePairs::SitePairs(const Args<TensorView>& args) {
  const bool submanifold = !args.output_sites;
  const SiteRows from = check_sites(args.window.sites, args.window.shape);
  const SiteWindow window = check_window(args.window, submanifold, false);
  device = args.window.sites.device;
  SiteRows to = from;
  if (args.output_sites) {
    check_tensor(*args.output_sites, "output_sites", device, "sites");
    to = check_sites(*args.output_sites, shape_across(args.window, false), "output_sites");
  }
  // Most searches of the outputs' table fail, and a vacant slot ends those at once.
  pairs = {.inputs = {from, table_for(submanifold ? 0 : from.count, 3, from.count), nullptr},
           .outputs = {to, table_for(to.count, submanifold ? 8 : 4, to.count), nullptr},
           .window = window,
           .submanifold = submanifold};
  if (args.inputs_repeat && args.outputs_repeat)
    fail_value("only one side of a map may repeat its sites");
  pairs.inputs.may_repeat = args.inputs_repeat;
  pairs.outputs.may_repeat = args.outputs_repeat || (submanifold && args.inputs_repeat);
  config = config_of(args.window, submanifold);
  outputs = layouts(args);
}

void ops::SitePairs::on_cpu(Buffers& buffers) const {
  const cpu::Buffer<u32> slots(slots_of(pairs));
  cpu::fill(slots.data(), 0xff, slots_of(pairs) * sizeof(u32));
  for (int side = 0; side < (pairs.submanifold ? 1 : 2); ++side) {
    const std::size_t bytes = element_count(outputs[side]) * sizeof(int);
    cpu::prefer_huge_pages(buffers.output(side), bytes);
    cpu::fill(buffers.output(side), 0xff, bytes);
  }
  const MapPairs job = with_memory(pairs, slots.data(), buffers);
  cpu::find_pairs(job);
  refuse_lost_sites(job.inputs, "sites");
  if (!job.submanifold) refuse_lost_sites(job.outputs, "output_sites");
}

Prepared ops::SitePairs::plan(const Limits& /*limits*/) const {
  Prepared call = blank();
  const int sides = config.submanifold ? 1 : 2;
  const i64 first_rows = pairs.outputs.sites.count;
  const i64 rows = first_rows + (sides - 1) * i64{pairs.inputs.sites.count};
  constexpr int side_bins = (1 + bin_copies) * schedule_bins;
  const std::size_t slots = call.reserve(slots_of(pairs), sizeof(u32));
  const std::size_t bins = call.reserve(sides * side_bins, sizeof(int));
  const std::size_t checked = call.reserve(rows + 1, sizeof(Site));
  const std::size_t shapes = call.reserve(rows, sizeof(u32));
  const std::size_t tickets = call.reserve(rows, sizeof(MapParams::Ticket));
  add_clearing(call, checked, [=](const Buffers& buffers) {
    return ClearParams{{cleared(buffers.scratch(slots), bins - slots, SiteTable::vacant),
                        cleared(buffers.scratch(bins), checked - bins, 0)}};
  });
  const auto params_for = [=, unbound = pairs](const Buffers& buffers) {
    const MapPairs job = with_memory(unbound, buffers.scratch<u32>(slots), buffers);
    const auto side_of = [&](const MapSide& map_side, int number) {
      const i64 first = number * first_rows;
      return MapParams::Side{.rows = map_side,
                             .checked = buffers.scratch<Pack<int, 4>>(checked) + first,
                             .shapes = buffers.scratch<u32>(shapes) + first,
                             .bins = buffers.scratch<int>(bins) + number * side_bins,
                             .by_bin = buffers.scratch<MapParams::Ticket>(tickets) + first};
    };
    const auto& [a, b, c] = job.window.padding;
    return MapParams{
        {side_of(job.outputs, 0), side_of(job.inputs, sides - 1)}, {a, b, c}, buffers.reporter};
  };

  const cuda::Module& steps = steps_of(config);
  const int first = config.submanifold ? 0 : window_sites_kernels;
  const auto over_rows = [&](int each, int threads) {
    return cuda::LaunchShape{ceil_div(pairs.rows(), each), threads, sides};
  };
  call.launch({steps, first}, over_rows(site_threads, site_threads), params_for);
  call.launch({steps, first + 1}, over_rows(config.linked_rows(), config.linking_threads()),
              params_for);
  for (const int step : {2, 3})
    call.launch({steps, first + step}, over_rows(schedule_threads, schedule_threads), params_for);
  return call;
}

}  // namespace vicino
