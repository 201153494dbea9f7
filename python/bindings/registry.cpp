// Binds every operator of the registry: as a function, and as a description that Python makes the
// torch operator and the type stub from.
#include "ops/registry.hpp"

#include <nanobind/stl/pair.h>

#include "operators.hpp"
#include "reader.hpp"

namespace vicino::python {
namespace {

template <class Op>
nb::object run(const Passed& passed) {
  Reader reader(Signature::of<Op>(), passed);
  return execute(prepare(reader.checked<Op>()), reader.first, Op::info);
}

template <class Op>
void check(const Passed& passed) {
  Reader(Signature::of<Op>(), passed).checked<Op>();
}

template <class Op>
nb::object fake_run(const Passed& passed) {
  if constexpr (Op::info.in_torch) {
    typename Op::template Args<Traced> args{};
    Reader(Signature::of<Op>(), passed).fill(args);
    return fake(Op::layouts(args), Op::info);
  } else {
    fail_runtime(Op::info.name, " is no operator of torch's");
  }
}

// A plain function of CPython's, since a small eager call has only a few microseconds.
template <class Op>
PyObject* call(PyObject* /*self*/, PyObject* const* arguments, Py_ssize_t count,
               PyObject* keywords) {
  try {
    return run<Op>(Signature::of<Op>().match(arguments, count, keywords)).release().ptr();
  } catch (...) {
    raise_in_python(std::current_exception());
    return nullptr;
  }
}

struct Description {
  const Signature* signature;
  nb::object run;
  void (*check)(const Passed&);
  nb::object (*fake)(const Passed&);

  template <class Op>
  static Description of() {
    static PyMethodDef method{
        Op::info.name, reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(&call<Op>)),
        METH_FASTCALL | METH_KEYWORDS, nullptr};
    return {&Signature::of<Op>(), nb::steal(PyCFunction_New(&method, nullptr)), python::check<Op>,
            fake_run<Op>};
  }
};

}  // namespace

void bind_registry(nb::module_& module) {
  nb::class_<Parameter>(module, "Parameter")
      .def_ro("name", &Parameter::name)
      .def_ro("torch_type", &Parameter::torch_type)
      .def_ro("python_type", &Parameter::python_type)
      .def_ro("default", &Parameter::fallback);
  using Self = const Description&;
  nb::class_<Description>(module, "Operator")
      .def_ro("run", &Description::run)
      .def_prop_ro("parameters", [](Self self) { return self.signature->listed; })
      .def_prop_ro("discrete", [](Self self) { return self.signature->info.discrete; })
      .def_prop_ro("in_torch", [](Self self) { return self.signature->info.in_torch; })
      .def_prop_ro("outputs",
                   [](Self self) {
                     const auto& names = self.signature->info.outputs;
                     return std::vector<std::string>(names.begin(),
                                                     std::ranges::find(names, nullptr));
                   })
      .def("check",
           [](Self self, const nb::args& arguments, const nb::kwargs& keywords) {
             self.check(self.signature->match(arguments, keywords));
           })
      .def("fake", [](Self self, const nb::args& arguments, const nb::kwargs& keywords) {
        return self.fake(self.signature->match(arguments, keywords));
      });
  const nb::dict all;
  ops::Registry::for_each([&]<class Op>() { all[Op::info.name] = Description::of<Op>(); });
  module.attr("operators") = all;
  module.attr("max_mlp_layers") = kernels::max_layers;
  module.def("serves_block", ops::TransformerBlock::serves);
  module.def("block_vector_parts", ops::TransformerBlockGradient::vector_parts);
}

}  // namespace vicino::python
