#include <nanobind/stl/function.h>
#include <nanobind/stl/optional.h>

#include "configs.hpp"
#include "operators.hpp"
#include "ops/conv2d/plan.hpp"
#include "ops/max_pool2d/max_pool2d.hpp"
#include "traced.hpp"

namespace vicino::python {
namespace {

using Any = nb::handle;

// One integer for both axes, or one for each.
std::array<std::int64_t, 2> read_pair(nb::handle object, const char* name) {
  if (!nb::isinstance<nb::tuple>(object) && !nb::isinstance<nb::list>(object)) {
    const std::int64_t value = read_integer(object, name);
    return {value, value};
  }
  const std::size_t size = nb::len(object);
  if (size < 1 || size > 2) {
    fail_value(name, " is ", text_of(object), "; it must be one integer or two");
  }
  return {read_integer(object[0], name), read_integer(object[size - 1], name)};
}

ConvOptions read_geometry(Any stride, Any padding, Any dilation, Any groups) {
  ConvOptions options{.stride = read_pair(stride, "stride"),
                      .dilation = read_pair(dilation, "dilation"),
                      .groups = read_integer(groups, "groups")};
  if (nb::isinstance<nb::str>(padding)) {
    options.same_padding = read_choice(padding, "padding", std::array{"valid", "same"}) == 1;
  } else {
    options.padding = read_pair(padding, "padding");
  }
  return options;
}

// The arguments of conv2d, less its configuration, or with an output padding, of conv_transpose2d.
// Each method checks them.
class ConvCall {
 public:
  ConvCall(Any x, Any weight, Any bias, Any stride, Any padding, Any dilation, Any groups,
           Any activation, Any residual, Any slope, Any tf32, Any output_padding)
      : arrays_(x, "x"), transposed_(!output_padding.is_none()) {
    inputs_ = {arrays_.first.view, arrays_.read(weight, "weight"), arrays_.read_any(bias, "bias"),
               arrays_.read_any(residual, "residual")};
    options_ = read_geometry(stride, padding, dilation, groups);
    if (transposed_) options_.output_padding = read_pair(output_padding, "output_padding");
    options_.negative_slope = read_number(slope, "negative_slope");
    if (!nb::try_cast(tf32, options_.tf32)) wrong_type("tf32", tf32, "True or False");
    options_.activation = read_activation(activation);
  }

  ops::Conv2d checked(Any config = nb::none()) const {
    return {inputs_, options_, read_config(config)};
  }

  void check(Any config) const {
    transposed_ ? void(ops::ConvTranspose2d(inputs_, options_)) : void(checked(config));
  }

  // Writes into `out`, if there is one.
  nb::object run(Any config, Any out, cpu::KeptWeights* kept) {
    const std::optional<TensorView> into = arrays_.read_any(out, "out");
    const auto run_as = [&](auto call) {
      call.kept = kept;
      return execute(prepare(call), arrays_.first);
    };
    const nb::object result =
        transposed_ ? run_as(ops::ConvTranspose2d(inputs_, options_, into))
                    : run_as(ops::Conv2d(inputs_, options_, read_config(config), into));
    return into ? nb::borrow(out) : result;
  }

  nb::list configs(std::optional<int> arch) const {
    nb::list all;
    for (const ConvConfig& config : checked().configs(arch)) all.append(to_python(config));
    return all;
  }

  nb::object chosen() const {
    const ops::Conv2d call = checked();
    if (!call.device.is_cuda() || call.is_idle()) return nb::none();
    return to_python(conv::chosen_plan(call.problem, cuda::gpu(call.device)).config);
  }

  nb::tuple tune(const TuningProgress& progress) const {
    return tuning_of([&, call = checked()] { return call.tune(progress); });
  }

  // Multiplications and additions.
  double operations() const {
    const auto& weight = inputs_.weight.shape;
    return 2.0 * element_count(checked().outputs[0]) * weight[1] * weight[2] * weight[3];
  }

 private:
  Arrays arrays_;
  bool transposed_;
  ConvInputs inputs_;
  ConvOptions options_;
};

}  // namespace

void bind_conv(nb::module_& module) {
  const auto any = nb::arg().none();
  nb::class_<cpu::KeptWeights>(module, "KeptWeights", nb::is_weak_referenceable())
      .def(nb::init<>());
  nb::class_<ConvCall>(module, "ConvCall")
      .def(nb::init<Any, Any, Any, Any, Any, Any, Any, Any, Any, Any, Any, Any>(), any, any, any,
           any, any, any, any, any, any, nb::arg("negative_slope").none() = 0.01,
           nb::arg("tf32").none() = false, nb::arg("output_padding") = nb::none())
      .def("check", &ConvCall::check, any)
      .def("run", &ConvCall::run, any, nb::arg("out") = nb::none(), nb::arg("kept") = nb::none())
      .def("configs", &ConvCall::configs, any)
      .def("chosen", &ConvCall::chosen)
      .def("tune", &ConvCall::tune)
      .def(
          "source",
          [](const ConvCall& self, Any config, int arch) {
            return self.checked(config).source(arch);
          },
          any, nb::arg())
      .def("operations", &ConvCall::operations);
  module.attr("conv_loops") =
      std::apply([](auto... names) { return nb::make_tuple(names...); }, conv_loop_names);
  define(module, "fake_conv2d",
         [](Any x, Any weight, Any stride, Any padding, Any dilation, Any groups, Any extra) {
           const ConvOptions options = read_geometry(stride, padding, dilation, groups);
           if (extra.is_none())
             return fake(ops::Conv2d::layouts<Traced>({x, "x"}, {weight, "weight"}, options));
           return fake(ops::ConvTranspose2d::layouts<Traced>({x, "x"}, {weight, "weight"}, options,
                                                             {Symbol(extra[0]), Symbol(extra[1])}));
         });
  define(module, "max_pool2d", [](Any x, Any size, Any stride, Any padding, Any out) {
    Arrays arrays(x, "x");
    const ops::MaxPool2d call(arrays.first.view, read_pair(size, "size"),
                              read_pair(stride, "stride"), read_pair(padding, "padding"),
                              arrays.read(out, "out"));
    execute(prepare(call), arrays.first);
  });
}

}  // namespace vicino::python
