#include "clouds.hpp"
#include "operators.hpp"
#include "scalars.hpp"
#include "torch_api.hpp"
#include "vicino/detail/measure.hpp"
#include "vicino/detail/training.hpp"

namespace vicino::python {
namespace {

using namespace nb::literals;

PoolOptions read_options(nb::handle reduce, nb::handle max_neighbors, bool closed) {
  PoolOptions options{.closed = closed};
  constexpr std::array names{"max", "min", "sum", "mean"};
  options.reduce = static_cast<Reduce>(read_choice(reduce, "reduce", names));
  if (!max_neighbors.is_none())
    options.max_neighbors = read_integer(max_neighbors, "max_neighbors");
  return options;
}

// The arguments of ball_pool.
class PoolCall {
 public:
  PoolCall(nb::handle points, nb::handle queries, nb::handle features, nb::handle radius,
           nb::handle reduce, nb::handle max_neighbors, bool closed, const Tables& tables)
      : search_(points, queries, tables),
        features_(search_.read(features, "features")),
        radius_(read_number(radius, "radius")),
        options_(read_options(reduce, max_neighbors, closed)) {
    options_.deterministic = options_.reduce >= Reduce::sum && torch::wants_determinism(features_);
    workspace_size = ball_pool_workspace_size(search_.points(), this->queries(), features_.view,
                                              radius_, options_);
  }

  nb::object pool(bool with_counts) const {
    return with_outputs(with_counts, [&](const PoolOutputs& outputs, const Execution& execution) {
      run(outputs, execution);
    });
  }

  // Values, counts and winners.
  nb::object pool_with_winners() const {
    const Array winners = search_.per_query(features_, DType::int32, channels());
    const nb::object results =
        with_outputs(true, [&](const PoolOutputs& outputs, const Execution& execution) {
          detail::ball_pool_with_winners(search_.points(), queries(), features_.view, radius_,
                                         outputs, winners.view, options_, execution);
        });
    return nb::make_tuple(results[0], results[1], winners.object);
  }

  // Overwrites the features with their gradient.
  void backward(nb::handle counts, nb::handle winners, nb::handle gradient) const {
    const detail::GradientTensors tensors{
        search_.read(counts, "counts").view, search_.read(winners, "winners").view,
        search_.read(gradient, "the gradient").view, features_.view};
    PoolOptions options = options_;
    options.deterministic = torch::wants_determinism(features_);
    const std::size_t size = detail::ball_pool_backward_workspace_size(search_.points(), queries(),
                                                                       radius_, tensors, options);
    execute(features_, size, [&](const Execution& execution) {
      ball_pool_backward(search_.points(), queries(), radius_, tensors, options, execution);
    });
  }

  nb::object reference() const {
    return with_outputs(true, [&](const PoolOutputs& outputs, const Execution&) {
      detail::reference_ball_pool(search_.source.clouds(), queries(), features_.view, radius_,
                                  outputs, options_);
    });
  }

  // The mean over back-to-back calls on the default stream, after a first that is not timed.
  double seconds(int calls) const {
    double time = 0;
    with_outputs(false, [&](const PoolOutputs& outputs, const Execution& execution) {
      run(outputs, execution);
      time = detail::time_call(features_.view.device, [&] {
        for (int call = 0; call < calls; ++call) run(outputs, execution);
      });
    });
    return time / calls;
  }

  int launches() const {
    return detail::ball_pool_launches(search_.points(), queries(), features_.view, radius_,
                                      options_);
  }

  std::size_t workspace_size;

 private:
  const Clouds& queries() const { return search_.queries.clouds; }
  std::int64_t channels() const { return shape_of(features_.view).back(); }

  void run(const PoolOutputs& outputs, const Execution& execution) const {
    ball_pool(search_.points(), queries(), features_.view, radius_, outputs, options_, execution);
  }

  template <class Run>
  nb::object with_outputs(bool with_counts, Run run) const {
    const Array values = search_.per_query(features_, features_.view.dtype, channels());
    PoolOutputs outputs{values.view};
    nb::object result = values.object;
    if (with_counts) {
      const Array counts = search_.per_query(features_, DType::int32);
      outputs.counts = counts.view;
      result = nb::make_tuple(values.object, counts.object);
    }
    execute(features_, workspace_size,
            [&](const Execution& execution) { run(outputs, execution); });
    return result;
  }

  SearchArguments search_;
  Array features_;
  double radius_;
  PoolOptions options_;
};

}  // namespace

void bind_pool(nb::module_& module) {
  using H = nb::handle;
  const nb::none none;
  nb::class_<PoolCall>(module, "PoolCall")
      .def(nb::init<H, H, H, H, H, H, bool, const Tables&>(), "points"_a.none(), "queries"_a.none(),
           "features"_a.none(), "radius"_a.none(), "reduce"_a.none() = "max",
           "max_neighbors"_a = none, "closed"_a = true,
           "tables"_a = nb::make_tuple(none, none, none, none))
      .def("pool", &PoolCall::pool)
      .def("pool_with_winners", &PoolCall::pool_with_winners)
      .def("backward", &PoolCall::backward)
      .def("reference", &PoolCall::reference)
      .def("seconds", &PoolCall::seconds)
      .def_prop_ro("launches", &PoolCall::launches)
      .def_ro("workspace_size", &PoolCall::workspace_size);
}

}  // namespace vicino::python
