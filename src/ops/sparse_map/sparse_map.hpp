// A map is made in two calls, since the second's sizes may depend on the first's result.
#pragma once

#include "sparse/pairs.hpp"
#include "sparse/schedule.hpp"
#include "vicino/device_buffer.hpp"
#include "voxels/distinct.hpp"

namespace vicino {
namespace ops {

// The output sites of a strided map, and the number that is needed. With `backwards`, they are all
// the input sites that `sites` would read.
struct WindowSites final : Operator {
  WindowSites(const TensorView& sites, const SparseMapOptions& options, bool backwards = false);

  template <class View>
  static std::vector<View> layouts(const View& given, const SizeOf<View>& found) {
    return {layout(given, 0, {found, 4}, DType::int32), layout(given, 0, {}, DType::int32)};
  }

  void on_cpu(Buffers& buffers) const override { cells.on_cpu(buffers); }
  Prepared plan(const Limits& limits) const override;

  std::optional<Cells> shape;  // of the result
  DistinctSites<kernels::WindowCells> cells;
  kernels::MapConfig config;
};

// For each tap and output site the input's row, and for each tap and input site the output's. A
// submanifold map has no sites of its own, and needs only the first table. On a GPU, each table
// is followed by its schedule.
struct SitePairs final : Operator {
  SitePairs(const TensorView& input_sites, const std::optional<TensorView>& output_sites,
            const SparseMapOptions& options);

  template <class View>
  static std::vector<View> layouts(const View& inputs, const View* outputs, std::int64_t taps,
                                   bool on_gpu) {
    const std::int64_t lines = on_gpu ? kernels::Schedule::lines_for(taps) : taps;
    const auto table = [&](const SizeOf<View>& rows) {
      return layout(inputs, 0, {lines, rows}, DType::int32);
    };
    if (outputs == nullptr) return {table(inputs.shape[0]), table(0)};
    return {table(outputs->shape[0]), table(inputs.shape[0])};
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
