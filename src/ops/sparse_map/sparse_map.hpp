// A map is made in two calls, since the second's sizes may depend on the first's result.
#pragma once

#include "sparse/pairs.hpp"
#include "sparse/schedule.hpp"
#include "vicino/device_buffer.hpp"
#include "voxels/distinct.hpp"

namespace vicino {
namespace ops {

// What both calls of a map know: its input sites, and a window with conv3d's meanings.
template <class View>
struct Windowed {
  View sites;
  Cells kernel{}, stride{1, 1, 1}, padding{}, dilation{1, 1, 1};
  Maybe<std::array<SizeOf<View>, 3>> shape{};  // of the input
  VICINO_FIELDS(Windowed, sites, kernel, stride, padding, dilation, shape)
};

template <class View>
struct WindowSitesArgs {
  Windowed<View> window;
  Maybe<SizeOf<View>> capacity{};
  // Find all the input sites that `sites` would read, as outputs. Their shape is that of spconv's
  // transposed convolution, which leaves the dilation out.
  bool backwards = false;
  VICINO_FIELDS(WindowSitesArgs, window, capacity, backwards)
};

// The output's shape for that of the input, or `backwards` the reverse.
std::optional<Cells> shape_across(const Windowed<TensorView>& options, bool backwards);

// The output sites of a strided map, and the number that is needed. The shape bounds only those: it
// is SitePairs that refuses an input outside it.
struct WindowSites final : Operator {
  template <class View>
  using Args = WindowSitesArgs<View>;
  static constexpr OpInfo info{
      .name = "window_sites", .outputs = {"sites", "needed"}, .discrete = true};

  explicit WindowSites(const Args<TensorView>& args);

  template <class View>
  static std::vector<View> layouts(const Args<View>& args) {
    const View& sites = args.window.sites;
    return {layout(sites, 0, {or_unknown<View>(args.capacity), 4}, DType::int32),
            layout(sites, 0, {}, DType::int32)};
  }

  void on_cpu(Buffers& buffers) const override { cells.on_cpu(buffers); }
  Prepared plan(const Limits& limits) const override;

  std::optional<Cells> shape;  // of the result
  DistinctSites<kernels::WindowCells> cells;
  kernels::MapConfig config;
};

template <class View>
struct SitePairsArgs {
  Windowed<View> window;
  Maybe<View> output_sites{};  // without them, the map is submanifold
  // For the adapters, one side's sites may repeat. Each of its rows then has its own pairs, and is
  // its own centre tap in a submanifold map, but a pair that leads to a cell names its first row.
  bool inputs_repeat = false, outputs_repeat = false;
  VICINO_FIELDS(SitePairsArgs, window, output_sites, inputs_repeat, outputs_repeat)
};

// The kernel map (spconv's indice pairs): for each tap and output site the input's row, and for
// each tap and input site the output's. A submanifold map needs only the first table. On a GPU,
// each table is followed by its schedule. If a side may repeat, `earlier` has an entry for each of
// its rows: the first row of its cell if that is another one, and otherwise -1.
struct SitePairs final : Operator {
  template <class View>
  using Args = SitePairsArgs<View>;
  static constexpr OpInfo info{
      .name = "site_pairs", .outputs = {"of_outputs", "of_inputs", "earlier"}, .discrete = true};

  explicit SitePairs(const Args<TensorView>& args);

  template <class View>
  static std::vector<View> layouts(const Args<View>& args) {
    const View& inputs = args.window.sites;
    const std::int64_t taps = args.window.kernel[0] * args.window.kernel[1] * args.window.kernel[2];
    const std::int64_t lines = inputs.device.is_cuda() ? kernels::Schedule::lines_for(taps) : taps;
    const auto table = [&](const SizeOf<View>& rows) {
      return layout(inputs, 0, {lines, rows}, DType::int32);
    };
    const View& outputs = args.output_sites ? *args.output_sites : inputs;
    std::vector views{table(outputs.shape[0])};
    const bool repeats = args.inputs_repeat || args.outputs_repeat;
    if (args.output_sites || repeats)
      views.push_back(table(args.output_sites ? inputs.shape[0] : 0));
    if (repeats)
      views.push_back(layout(args.outputs_repeat ? outputs : inputs, 1, {}, DType::int32));
    return views;
  }

  void on_cpu(Buffers& buffers) const override;
  Prepared plan(const Limits& limits) const override;

  kernels::MapPairs pairs;  // without its memory
  kernels::MapConfig config;
};

}  // namespace ops

namespace cpu {
// The tables must start as `no_row`.
void find_pairs(const kernels::MapPairs& job);
}  // namespace cpu

struct SparseMap::Data {
  TensorView sites;
  std::optional<Cells> shape;
  std::optional<TensorView> needed;
  TensorView of_outputs;
  TensorView of_inputs;
  bool submanifold;  // then those are one table, which the inputs read with mirrored taps
  std::vector<std::variant<cpu::Block, DeviceBuffer>> memory;
};

}  // namespace vicino
