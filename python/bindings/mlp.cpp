// The fused MLP of a set abstraction.
#include "arrays.hpp"
#include "operators.hpp"
#include "ops/grouped_mlp/grouped_mlp.hpp"
#include "scalars.hpp"

namespace vicino::python {
namespace {

using Any = nb::handle;

// `rows` holds the fields of GroupedRows, and each of `layers` those of an MlpLayer.
ops::GroupedMlp read_mlp(Arrays& arrays, const nb::tuple& rows, const nb::list& layers,
                         bool keeps_winners) {
  std::vector<MlpLayer> all;
  for (const Any layer : layers) {
    all.push_back({.weight = arrays.read(layer[0], "a weight"),
                   .gain = arrays.read(layer[1], "a norm's weight"),
                   .bias = arrays.read(layer[2], "a norm's bias"),
                   .mean = arrays.read_any(layer[3], "a running mean"),
                   .variance = arrays.read_any(layer[4], "a running variance"),
                   .epsilon = read_number(layer[5], "eps")});
  }
  return {{.points = arrays.first.view,
           .centres = arrays.read(rows[1], "centres"),
           .projected = arrays.read_any(rows[2], "features"),
           .indices = arrays.read(rows[3], "indices"),
           .counts = arrays.read(rows[4], "counts")},
          std::move(all),
          keeps_winners};
}

}  // namespace

void bind_mlp(nb::module_& module) {
  module.def("grouped_mlp", [](const nb::tuple& rows, const nb::list& layers, bool keeps_winners) {
    Arrays arrays(rows[0], "points");
    return execute(prepare(read_mlp(arrays, rows, layers, keeps_winners)), arrays.first);
  });
  // `results` are those of grouped_mlp, with the values' gradient in place of the values.
  module.def("grouped_mlp_gradient", [](const nb::tuple& rows, const nb::list& layers,
                                        const nb::tuple& results, bool of_coordinates) {
    Arrays arrays(rows[0], "points");
    ops::GroupedMlp forward = read_mlp(arrays, rows, layers, true);
    for (int i = 0; i < 4; ++i) forward.bind(i, arrays.read(results[i], "a result"), "a result");
    return execute(prepare(ops::GroupedMlpGradient(forward, of_coordinates)), arrays.first);
  });
}

}  // namespace vicino::python
