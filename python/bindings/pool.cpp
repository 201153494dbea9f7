#include "clouds.hpp"
#include "operators.hpp"
#include "ops/ball_pool/ball_pool.hpp"
#include "scalars.hpp"
#include "traced.hpp"
#include "tune/measure.hpp"

namespace vicino::python {
namespace {

using namespace nb::literals;
using Any = nb::handle;
using ops::PoolResults;

PoolOptions read_options(nb::handle reduce, nb::handle max_neighbors, bool closed) {
  PoolOptions options{.reduce = read_reduce(reduce), .closed = closed};
  if (!max_neighbors.is_none())
    options.max_neighbors = read_integer(max_neighbors, "max_neighbors");
  return options;
}

// The arguments of ball_pool. Each method checks them.
class PoolCall {
 public:
  PoolCall(Any points, Any queries, Any features, Any radius, Any reduce, Any max_neighbors,
           bool closed, const Tables& tables)
      : search_(points, queries, tables),
        features_(search_.read(features, "features")),
        radius_(read_number(radius, "radius")),
        options_(read_options(reduce, max_neighbors, closed)) {
    options_.deterministic = options_.reduce >= Reduce::sum && torch::wants_determinism(features_);
  }

  ops::BallPool checked(PoolResults results = PoolResults::values) const {
    return {search_.points(), search_.queries(), features_.view, radius_, options_, results};
  }

  // The first one, two or three of values, counts and winners.
  nb::object pool(int outputs) const {
    return execute(prepare(checked(PoolResults{outputs - 1})), features_);
  }

  // Overwrites the features with their gradient.
  void backward(Any counts, Any winners, Any gradient) const {
    ops::BallPool forward = checked(PoolResults::counts);
    forward.deterministic = torch::wants_determinism(features_);
    ops::PoolGradient call(forward, features_.view, search_.read(gradient, "the gradient").view,
                           search_.read(counts, "counts").view,
                           search_.read(winners, "winners").view);
    call.bind(0, features_.view, "the result");
    execute(prepare(call), features_);
  }

  nb::object reference() const {
    const ops::BallPool call = checked(PoolResults::counts);
    if (call.device.is_cuda())
      fail_value("points is on ", call.device, "; the reference runs on the CPU");
    const Action brute_force = [&](Buffers& buffers) {
      reference::ball_pool(call.problem(buffers));
    };
    return execute({call.device, call.outputs, 0, {brute_force}}, features_);
  }

  // The mean over back-to-back calls on the default stream, after a first that is not timed.
  double seconds(int calls) const {
    Prepared call = prepare(checked());
    double time = 0;
    const Action timed = [&](Buffers& buffers) {
      call.run(buffers);
      time = tune::time_call(call.device, [&] {
        for (int i = 0; i < calls; ++i) call.run(buffers);
      });
    };
    execute({call.device, call.outputs, call.workspace, {timed}}, features_);
    return time / calls;
  }

 private:
  SearchArguments search_;
  Array features_;
  double radius_;
  PoolOptions options_;
};

}  // namespace

void bind_pool(nb::module_& module) {
  define(module, "ball_pool",
         [](int outputs, Any points, Any queries, Any features, Any radius, Any reduce,
            Any max_neighbors, bool closed, const Tables& tables) {
           return PoolCall(points, queries, features, radius, reduce, max_neighbors, closed, tables)
               .pool(outputs);
         });
  define(module, "fake_ball_pool", [](int outputs, Any queries, Any features) {
    return fake(ops::BallPool::layouts<Traced>({queries, "queries"}, {features, "features"},
                                               PoolResults{outputs - 1}));
  });

  const nb::none none;
  nb::class_<PoolCall>(module, "PoolCall")
      .def(nb::init<Any, Any, Any, Any, Any, Any, bool, const Tables&>(), "points"_a.none(),
           "queries"_a.none(), "features"_a.none(), "radius"_a.none(), "reduce"_a.none() = "max",
           "max_neighbors"_a = none, "closed"_a = true,
           "tables"_a = nb::make_tuple(none, none, none, none))
      .def("check", [](const PoolCall& self) { self.checked(); })
      .def("pool", &PoolCall::pool)
      .def("backward", &PoolCall::backward)
      .def("reference", &PoolCall::reference)
      .def("seconds", &PoolCall::seconds)
      .def_prop_ro("launches",
                   [](const PoolCall& self) { return prepare(self.checked()).launches().size(); })
      .def_prop_ro("workspace_size",
                   [](const PoolCall& self) { return prepare(self.checked()).workspace; });
}

}  // namespace vicino::python
