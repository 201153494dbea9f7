#include <nanobind/stl/function.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <functional>
#include <numeric>
#include <utility>

#include "operators.hpp"
#include "scalars.hpp"
#include "vicino/detail/tools.hpp"

namespace vicino::python {
namespace {

using namespace nb::literals;

// One integer for both axes, or one for each.
std::array<std::int64_t, 2> read_pair(nb::handle object, const char* name) {
  if (!nb::isinstance<nb::tuple>(object) && !nb::isinstance<nb::list>(object)) {
    const std::int64_t value = read_integer(object, name);
    return {value, value};
  }
  const std::size_t size = nb::len(object);
  if (size < 1 || size > 2) {
    throw Error(Error::Kind::value,
                std::string(name) + " is " + text_of(object) + "; it must be one integer or two");
  }
  return {read_integer(object[0], name), read_integer(object[size - 1], name)};
}

std::optional<ConvConfig> read_config(nb::handle object) {
  if (object.is_none()) return std::nullopt;
  if (!nb::isinstance<ConvConfig>(object)) wrong_type("config", object, "a ConvConfig or None");
  return nb::cast<ConvConfig>(object);
}

// The arguments of conv2d, less its configuration.
class ConvCall {
 public:
  ConvCall(nb::handle x, nb::handle weight, nb::handle bias, nb::handle stride, nb::handle padding,
           nb::handle dilation, nb::handle groups, nb::handle activation, nb::handle residual)
      : x_(read_array(x, "x")) {
    inputs_.x = x_.view;
    inputs_.weight = keep(weight, "weight");
    if (!bias.is_none()) inputs_.bias = keep(bias, "bias");
    if (!residual.is_none()) inputs_.residual = keep(residual, "residual");
    options_.stride = read_pair(stride, "stride");
    options_.dilation = read_pair(dilation, "dilation");
    options_.groups = read_integer(groups, "groups");
    if (nb::isinstance<nb::str>(padding)) {
      options_.same_padding = read_choice(padding, "padding", std::array{"valid", "same"}) == 1;
    } else {
      options_.padding = read_pair(padding, "padding");
    }
    if (!activation.is_none()) {
      options_.activation = static_cast<Activation>(
          1 + read_choice(activation, "activation", std::array{"relu", "silu", "gelu"}));
    }
    output_ = conv2d_output(inputs_, options_);
  }

  nb::object run(nb::handle given) const {
    const std::optional<ConvConfig> config = read_config(given);
    const std::size_t workspace_size = conv2d_workspace_size(inputs_, options_, config);
    const Array out = new_array(x_, output_);
    execute(x_, workspace_size, [&](const Execution& execution) {
      conv2d(inputs_, out.view, options_, config, execution);
    });
    return out.object;
  }

  std::vector<ConvConfig> configs(std::optional<int> arch) const {
    return conv_configs(inputs_, options_, arch);
  }

  std::optional<ConvConfig> chosen() const { return detail::chosen_conv_config(inputs_, options_); }

  std::pair<std::vector<ConvTrial>, bool> tune(const TuningProgress& progress) const {
    const OutsidePython outside;
    ConvTuning tuning = tune_conv2d(inputs_, options_, progress);
    return {std::move(tuning.trials), tuning.stored};
  }

  std::string source(std::optional<ConvConfig> config, int arch) const {
    return detail::conv_source(inputs_, options_, config, arch);
  }

  // Multiplications and additions.
  double operations() const {
    const auto& weight = inputs_.weight.shape;
    return std::accumulate(output_.shape.begin(), output_.shape.begin() + output_.rank,
                           2.0 * weight[1] * weight[2] * weight[3], std::multiplies());
  }

 private:
  TensorView keep(nb::handle object, const char* name) {
    const Array array = read_array(object, name);
    check_same_kind(array.kind, name, x_.kind, "x");
    owners_.push_back(array.object);
    return array.view;
  }

  Array x_;
  std::vector<nb::object> owners_;
  ConvInputs inputs_;
  ConvOptions options_;
  TensorView output_;
};

const char* loop_of(const ConvConfig& config) {
  return detail::conv_loop_names.at(static_cast<std::size_t>(config.loop));
}

nb::tuple fields_of(const ConvConfig& c) {
  return nb::make_tuple(c.block_m, c.block_n, c.block_k, c.stages, c.threads, loop_of(c));
}

// Python's own kind of attribute, which torch.compile can read.
template <int field>
PyGetSetDef attribute(const char* name) {
  const auto get = [](PyObject* self, void*) {
    return nb::object(fields_of(*nb::inst_ptr<ConvConfig>(self))[field]).release().ptr();
  };
  return {name, get, nullptr, nullptr, nullptr};
}

void bind_config(nb::module_& module) {
  static std::array attributes{attribute<0>("block_m"),
                               attribute<1>("block_n"),
                               attribute<2>("block_k"),
                               attribute<3>("stages"),
                               attribute<4>("threads"),
                               attribute<5>("loop"),
                               PyGetSetDef{}};
  static std::array slots{PyType_Slot{Py_tp_getset, attributes.data()}, PyType_Slot{}};
  nb::class_<ConvConfig>(
      module, "ConvConfig", nb::type_slots(slots.data()),
      "How a GPU computes a convolution: a tile of block_m pixels, block_n filters "
      "and block_k terms, its stages and threads, and the main loop.")
      .def(
          "__init__",
          [](ConvConfig* self, int m, int n, int k, int stages, int threads, nb::handle loop) {
            const int choice = read_choice(loop, "loop", detail::conv_loop_names);
            new (self) ConvConfig{m, n, k, stages, threads, static_cast<ConvLoop>(choice)};
          },
          "block_m"_a, "block_n"_a, "block_k"_a, "stages"_a, "threads"_a, "loop"_a = "auto")
      .def(
          "__eq__", [](const ConvConfig& a, const ConvConfig& b) { return a == b; },
          nb::is_operator())
      .def("__hash__", [](const ConvConfig& self) { return nb::hash(fields_of(self)); })
      .def("__repr__",
           [](const ConvConfig& self) { return "ConvConfig" + text_of(fields_of(self)); })
      .def("__reduce__", [](const ConvConfig& self) {
        return nb::make_tuple(nb::type<ConvConfig>(), fields_of(self));
      });
}

}  // namespace

void bind_conv(nb::module_& module) {
  bind_config(module);
  nb::class_<ConvTrial>(module, "ConvTrial")
      .def_ro("config", &ConvTrial::config)
      .def_ro("microseconds", &ConvTrial::microseconds)
      .def_ro("problem", &ConvTrial::problem)
      .def_prop_ro("verdict", [](const ConvTrial& self) {
        return std::array{"right", "wrong", "failed"}.at(static_cast<std::size_t>(self.verdict));
      });

  using H = nb::handle;
  const auto any = nb::arg().none();
  nb::class_<ConvCall>(module, "ConvCall")
      .def(nb::init<H, H, H, H, H, H, H, H, H>(), any, any, any, any, any, any, any, any, any)
      .def("run", &ConvCall::run, any)
      .def("configs", &ConvCall::configs, any)
      .def("chosen", &ConvCall::chosen)
      .def("tune", &ConvCall::tune)
      .def("source", &ConvCall::source, any, nb::arg())
      .def("operations", &ConvCall::operations);
}

}  // namespace vicino::python
