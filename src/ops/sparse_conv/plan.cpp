// The launches of a sparse layer and of its weight gradient.
#include <bit>
#include <climits>

#include "ops/sparse_conv/sparse_conv.hpp"

namespace vicino {
namespace {

using namespace kernels;

struct RowsOfTaps {
  TapRows values;
  int rows;
  int taps;
  int columns;
  bool from_float = false;  // it is float32, and must be rounded to the layer's type
  bool in_parts = false;    // the tile needs its high and low parts
};

// Where the tiles find an operand: in place if its rows are whole chunks, or else in a copy.
struct InChunks {
  const void* data = nullptr;
  std::optional<std::size_t> copy{};

  const void* operator()(const Buffers& buffers) const {
    return copy ? buffers.scratch(*copy) : data;
  }
};

// A step that reads only the call's inputs can run beside any launch of the same call.
bool launches_from(const Prepared& call, std::size_t first_step = 0) {
  return std::any_of(call.steps.begin() + std::ptrdiff_t(first_step), call.steps.end(),
                     [](const auto& step) { return std::get<Launch>(step).shape.blocks > 0; });
}

InChunks in_chunks(Prepared& call, const SparseLayer& layer, const RowsOfTaps& operand,
                   bool pad_anyway) {
  const auto& [values, rows, taps, columns, from_float, in_parts] = operand;
  const int element = size_of(layer.type);
  const int chunks = layer.chunks_of(columns);
  if (!pad_anyway && !from_float && !in_parts && chunks * chunk_bytes == columns * element &&
      values.rows.column_stride == 1 && (taps == 1 || values.tap_stride == columns) &&
      (rows <= 1 || values.rows.row_stride == i64{taps} * columns) &&
      std::bit_cast<u64>(values.rows.data) % chunk_bytes == 0) {
    return {values.rows.data};
  }
  const std::size_t copy =
      call.reserve(i64{rows} * taps * chunks, (in_parts ? 2 : 1) * chunk_bytes);
  call.launch(
      {instantiate("sparse/pad_rows.cuh", PadRows{layer.type, from_float, in_parts},
                   "PadRowsParams", {{"pad_rows", element_threads, 8}})},
      {static_cast<int>(ceil_div<i64>(i64{rows} * chunks, element_threads)), element_threads, taps},
      [=, beside = launches_from(call)](const Buffers& buffers) {
        return PadRowsParams{.from = operand.values,
                             .rows = operand.rows,
                             .columns = operand.columns,
                             .chunks = chunks,
                             .to = buffers.scratch(copy),
                             .beside = beside};
      });
  return {nullptr, copy};
}

// As many blocks as a multiprocessor's shared memory and registers can hold.
int resident_blocks(const Tile& tile, int threads, const Limits& limits, int more_bytes = 0) {
  const int operands = tile.multiplier == Multiplier::tf32x3 ? 128 : 96;
  const int registers =
      tile.by_groups() ? ops::least_registers(tile) : tile.sums_per_thread() + operands;
  return std::clamp(
      std::min(limits.shared_bytes / (tile.shared_bytes() + more_bytes + sparse_static_bytes),
               65536 / (threads * registers)),
      1, 4);
}

int threads_of(const Tile& tile) {
  return tile.threads + (tile.by_groups() ? gathering_threads : 0);
}

const cuda::Module& module_of(const SparseTiles& config, const Limits& limits) {
  const int threads = threads_of(config.tile);
  const auto program = [&](const char* header, const char* function, int resident) -> auto& {
    return instantiate(header, config, "ScheduledConvParams",
                       {{function, threads, resident, config.splits()}}, config.shared_bytes());
  };
  if (config.is_narrow()) return program("sparse/narrow.cuh", "narrow_sparse_conv", 1);
  const int resident = resident_blocks(config.tile, threads, limits, config.inbox_bytes());
  return config.tile.by_groups() ? program("sparse/hopper.cuh", "hopper_sparse_conv", resident)
                                 : program("sparse/wide.cuh", "wide_sparse_conv", resident);
}

cuda::LaunchShape shape_of(const SparseTiles& config, int rows, const Limits& limits) {
  const Tile& tile = config.tile;
  const int threads = threads_of(tile);
  const int slices = ceil_div(config.layer.filters, tile.n);
  if (config.is_narrow()) {
    return {std::min(ceil_div(rows, 2 * group_rows), ceil_div(limits.multiprocessors, slices)),
            threads, slices};
  }
  const i64 tiles = i64{ceil_div(rows, tile.m)} * slices;
  if (config.splits() > 1) return {static_cast<int>(tiles * config.splits()), threads};
  const int most =
      tile.by_groups() ? resident_blocks(tile, threads, limits) * limits.multiprocessors : INT_MAX;
  return {static_cast<int>(std::min<i64>(tiles, most)), threads};
}

MapSpec boxes_of(const void* weight, const SparseTiles& config) {
  const auto& [layer, tile] = config;
  const u64 row = layer.chunks_of(layer.channels) * chunk_bytes;
  const u32 parts = tile.b_in_parts() ? 2 : 1;
  return {.data = const_cast<void*>(weight),
          .sizes = {row / size_of(layer.type), u64(layer.taps), u64(layer.filters), parts},
          .byte_strides = {row, row * layer.taps, row * layer.taps * layer.filters},
          .box = {u32(tile.k), 1, u32(tile.n), parts},
          .element = tile.b_in_parts() ? MapElement::word : MapElement::half};
}

}  // namespace

bool ops::SparseConv::has_few_rows(const Limits& limits) const {
  return params.pairs.rows < 64 * limits.multiprocessors;
}

Prepared ops::SparseConv::plan(const Limits& limits) const {
  Prepared call = blank();
  plan_into(call, limits, {});
  return call;
}

// Both of a layer's kernels are loaded at its first call, so that no later frame causes a compile.
void ops::SparseConv::plan_into(Prepared& call, const Limits& limits,
                                const PartOfCall& part) const {
  const bool few_rows = has_few_rows(limits);
  add_launches(call, chosen_tile(layer, limits, few_rows), limits, part, false);
  call.standby = &module_of({layer, chosen_tile(layer, limits, !few_rows)}, limits);
}

std::vector<Prepared> ops::SparseConv::every_plan(const Limits& limits) const {
  return {plan_as(sparse_tiles(layer, limits, false).front(), limits, true),
          plan_as(sparse_tiles(layer, limits, true).front(), limits, true)};
}

Prepared ops::SparseConv::plan_as(const Tile& tile, const Limits& limits, bool pad_all) const {
  Prepared call = blank();
  add_launches(call, tile, limits, {}, pad_all);
  return call;
}

void ops::SparseConv::add_launches(Prepared& call, const Tile& tile, const Limits& limits,
                                   const PartOfCall& part, bool pad_all) const {
  const SparseTiles config{layer, tile};
  const int rows = params.pairs.rows;
  const bool rounds = params.float_weights;
  const InChunks features =
      part.rows_in_scratch
          ? InChunks{nullptr, part.rows_in_scratch}
          : in_chunks(call, layer, {{params.features, 0}, params.pairs.inputs, 1, layer.channels},
                      pad_all);
  const InChunks weight = in_chunks(
      call, layer,
      {params.weight, layer.filters, layer.taps, layer.channels, rounds, tile.b_in_parts()},
      pad_all);
  const InChunks rounded_bias =
      rounds && layer.finish.bias
          ? in_chunks(call, layer, {{params.bias, 0}, 1, 1, layer.filters, true}, pad_all)
          : InChunks{};
  const InChunks residual =
      layer.finish.residual
          ? in_chunks(call, layer, {{params.residual, 0}, rows, 1, layer.filters}, pad_all)
          : InChunks{};
  call.launch(
      {module_of(config, limits)}, shape_of(config, rows, limits),
      [=, schedule = schedule, mirrored = mirrored, unbound = params](const Buffers& buffers) {
        return ScheduledConvParams{
            .weight_map =
                tile.by_groups() ? cuda::encode(boxes_of(weight(buffers), config)) : TensorMap{},
            .schedule = schedule,
            .inputs = static_cast<u32>(unbound.pairs.inputs),
            .mirrored = mirrored,
            .features = features(buffers),
            .weight = weight(buffers),
            .residual = residual(buffers),
            .bias = rounded_bias.copy ? Strided{rounded_bias(buffers), 0, 1} : unbound.bias,
            .out = buffers.output(part.output)};
      });
}

Prepared ops::SparseWeightGradient::plan(const Limits& limits) const {
  Prepared call = blank();
  plan_into(call, limits, {});
  return call;
}

void ops::SparseWeightGradient::plan_into(Prepared& call, const Limits& limits,
                                          const PartOfCall& place,
                                          const std::function<void()>& add_other_work) const {
  const Pairs& pairs = params.pairs;
  const Tile tile = weight_gradient_tile(layer, limits);
  const int resident = resident_blocks(tile, tile.threads, limits);
  const int tiles = ceil_div(layer.filters, tile.m) * ceil_div(layer.channels, tile.n);
  // A share that is much shorter costs more in parts than it saves.
  const auto shares =
      static_cast<int>(clamp<i64>(i64{pairs.rows} * layer.taps / (8 * tile.k * layer.fold()), 1,
                                  std::max(resident * limits.multiprocessors / tiles, 1)));
  const int stretches = std::clamp(pairs.rows / (8 * element_threads), 1, 64);
  const i64 quads = i64{32} * layer.fragments();  // of a part

  const InChunks features =
      in_chunks(call, layer, {{params.features, 0}, pairs.inputs, 1, layer.channels}, false);
  const InChunks of_output =
      place.rows_in_scratch
          ? InChunks{nullptr, place.rows_in_scratch}
          : in_chunks(call, layer, {{params.of_output, 0}, pairs.rows, 1, layer.filters}, false);
  const std::size_t counts =
      call.reserve(layer.taps * stretches * (element_threads / 32), sizeof(int));
  const std::size_t own_lists =
      call.reserve(place.lists.index() == 0 ? list_entries() : 0, sizeof(int));
  const std::size_t spans = call.reserve(layer.taps, sizeof(PartSpan));
  const std::size_t parts = call.reserve((shares + layer.taps) * quads, sizeof(Pack<float, 4>));
  const auto params_for = [=, unbound = params, taps = layer.taps](const Buffers& buffers) {
    WeightGradientParams bound = unbound;
    bound.features.data = features(buffers);
    bound.of_output.data = of_output(buffers);
    int* lists = buffers.scratch<int>(own_lists);
    if (const int* output = std::get_if<int>(&place.lists)) lists = buffers.output<int>(*output);
    if (int* const* earlier = std::get_if<int*>(&place.lists)) lists = *earlier;
    bound.lists = {.counts = buffers.scratch<int>(counts),
                   .sizes = lists,
                   .outputs = lists + taps,
                   .inputs = lists + taps * (i64{1} + bound.pairs.rows)};
    bound.spans = buffers.scratch<PartSpan>(spans);
    bound.parts = buffers.scratch<Pack<float, 4>>(parts);
    bound.out = buffers.output(place.output);
    return bound;
  };
  const auto beside_if = [&](bool beside) {
    return [=](const Buffers& buffers) {
      WeightGradientParams bound = params_for(buffers);
      bound.beside = beside;
      return bound;
    };
  };
  const cuda::Module& listing =
      instantiate("sparse/list_pairs.cuh", element_threads, "WeightGradientParams",
                  {{"count_pairs", element_threads}, {"list_pairs", element_threads}});
  const SparseTiles config{layer, tile};
  if (!std::holds_alternative<int*>(place.lists)) {
    call.launch({listing, 0}, {stretches, element_threads, layer.taps},
                beside_if(launches_from(call)));
    call.launch({listing, 1}, {stretches, element_threads, layer.taps}, params_for);
  }
  const std::size_t own_steps = call.steps.size();
  if (add_other_work) add_other_work();
  call.launch({instantiate("sparse/weight_gradient.cuh", config, "WeightGradientParams",
                           {{"sum_weight_parts", tile.threads, resident}}, tile.shared_bytes())},
              {tiles, tile.threads, shares}, beside_if(launches_from(call, own_steps)));
  call.launch(
      {instantiate("sparse/weight_parts.cuh", layer, "WeightGradientParams",
                   {{"add_weight_parts", element_threads}})},
      {static_cast<int>(ceil_div<i64>(quads, element_threads)), element_threads, layer.taps},
      params_for);
}

}  // namespace vicino
