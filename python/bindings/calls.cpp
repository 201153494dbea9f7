// What tools do with a call other than to run it: tuning, exporting, timing and checking. Each
// class takes its operator's arguments.
#include <nanobind/stl/function.h>
#include <nanobind/stl/optional.h>

#include "operators.hpp"
#include "ops/ball_pool/ball_pool.hpp"
#include "ops/conv2d/plan.hpp"
#include "ops/sparse_conv/sparse_conv.hpp"
#include "reader.hpp"
#include "tune/measure.hpp"

namespace vicino::python {
namespace {

template <class Op>
auto bind_call(nb::module_& module, const char* name) {
  return nb::class_<KeptCall<Op>>(module, name).def(nb::init<const nb::args&, const nb::kwargs&>());
}

template <class Op>
nb::tuple tune(const KeptCall<Op>& self, const TuningProgress& progress) {
  return tuning_of([&] { return self.call.tune(progress); });
}

using PoolCall = KeptCall<ops::BallPool>;

nb::object pool_by_brute_force(const PoolCall& self) {
  const ops::BallPool& call = self.call;
  if (call.device.is_cuda())
    fail_value("points is on ", call.device, "; the reference runs on the CPU");
  const Action brute_force = [&](Buffers& buffers) { reference::ball_pool(call.problem(buffers)); };
  return execute({call.device, call.outputs, 0, {brute_force}}, self.reader.first, call.info);
}

// The mean over back-to-back calls on the default stream, after a first that is not timed.
double seconds_to_pool(const PoolCall& self, int calls) {
  const Prepared call = prepare(self.call);
  double time = 0;
  const Action timed = [&](Buffers& buffers) {
    call.run(buffers);
    time = tune::time_call(call.device, [&] {
      for (int i = 0; i < calls; ++i) call.run(buffers);
    });
  };
  execute({call.device, call.outputs, call.workspace, {timed}}, self.reader.first, self.call.info);
  return time / calls;
}

using ConvCall = KeptCall<ops::Conv2d>;

nb::list configs_of(const ConvCall& self, std::optional<int> arch) {
  nb::list all;
  for (const ConvConfig& config : self.call.configs(arch)) all.append(to_python(config));
  return all;
}

nb::object chosen_config(const ConvCall& self) {
  const ops::Conv2d& call = self.call;
  if (!call.device.is_cuda() || call.is_idle()) return nb::none();
  return to_python(conv::chosen_plan(call.problem, limits_of(cuda::gpu(call.device))).config);
}

// Multiplications and additions.
double operations_of(const ConvCall& self) {
  const kernels::Layer& layer = self.call.problem.layer;
  return 2.0 * element_count(self.call.outputs[0]) * layer.channels * layer.taps();
}

}  // namespace

void bind_calls(nb::module_& module) {
  bind_call<ops::BallPool>(module, "PoolCall")
      .def("reference", pool_by_brute_force)
      .def("seconds", seconds_to_pool)
      .def_prop_ro("launches",
                   [](const PoolCall& self) { return prepare(self.call).launches().size(); })
      .def_prop_ro("workspace_size",
                   [](const PoolCall& self) { return prepare(self.call).workspace; });
  bind_call<ops::Conv2d>(module, "ConvCall")
      .def("configs", configs_of, nb::arg().none())
      .def("chosen", chosen_config)
      .def("tune", tune<ops::Conv2d>)
      .def("source", [](const ConvCall& self, int arch) { return self.call.source(arch); })
      .def("operations", operations_of);
  bind_call<ops::SparseConv>(module, "SparseConvCall").def("tune", tune<ops::SparseConv>);
  module.attr("conv_loops") =
      std::apply([](auto... names) { return nb::make_tuple(names...); }, conv_loop_names);
}

}  // namespace vicino::python
