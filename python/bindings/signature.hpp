// An operator's arguments as Python passes them, derived from its argument struct.
#pragma once

#include <nanobind/stl/array.h>
#include <nanobind/stl/vector.h>

#include <memory>

#include "configs.hpp"
#include "ops/engine_only.hpp"
#include "traced.hpp"

namespace vicino::python {

inline constexpr int max_arguments = 32;

struct Parameter {
  // Calls list their arguments in this order.
  enum class Kind { tensor, option, eager_only, hidden };

  std::string name;
  Kind kind = Kind::option;
  std::string torch_type{};   // in a schema
  std::string python_type{};  // in the type stub
  nb::object fallback = nb::none();
  bool contiguous = false;
  int field = 0;  // its place in the struct
  nb::object key{};
};

// What a call passed for each field of the struct, or null.
using Passed = std::array<PyObject*, max_arguments>;

class Signature {
 public:
  template <class Op>
  static const Signature& of() {
    using Args = typename Op::template Args<Traced>;
    static const Signature& signature = *new Signature(Op::info, *std::make_unique<Args>());
    return signature;
  }

  // From Python's vectorcall convention. `tables=` stands for the four lengths and offsets.
  Passed match(PyObject* const* arguments, Py_ssize_t count, PyObject* keywords) const;
  Passed match(const nb::args& arguments, const nb::kwargs& keywords) const;

  const ops::OpInfo& info;
  std::vector<Parameter> fields;  // in the struct's order
  std::vector<Parameter> listed;  // in a call's order

 private:
  template <class Args>
  Signature(const ops::OpInfo& info, Args& defaults) : info(info) {
    ops::for_each_argument(defaults, [&](ops::FieldName name, const auto& value) {
      describe(fields.emplace_back(Parameter{std::string(name.text())}), value);
    });
    list_fields();
  }

  void list_fields();
  void match_keyword(Passed& passed, PyObject* key, PyObject* value) const;

  static void set(Parameter& to, const char* in_torch, const char* in_python, nb::object fallback) {
    to.torch_type = in_torch;
    to.python_type = in_python;
    to.fallback = std::move(fallback);
  }

  static void describe(Parameter& to, bool value) { set(to, "bool", "bool", nb::bool_(value)); }
  static void describe(Parameter& to, double value) {
    set(to, "float", "float", nb::float_(value));
  }
  static void describe(Parameter& to, std::int64_t value) {
    set(to, "int", "int", nb::int_(value));
  }
  static void describe(Parameter& to, const Symbol& size) { set(to, "SymInt", "int", size.value); }
  static void describe(Parameter& to, DType) { set(to, "ScalarType", "Any", nb::none()); }
  static void describe(Parameter& to, Activation) { set(to, "str?", "str | None", nb::none()); }
  static void describe(Parameter& to, const ConvConfig&) { set(to, "int[]", "Any", nb::none()); }
  static void describe(Parameter& to, Reduce value) {
    set(to, "str", "str", nb::str(reduce_names.at(static_cast<std::size_t>(value))));
  }
  static void describe(Parameter& to, const Traced&) {
    set(to, "Tensor", "Any", nb::none());
    to.kind = Parameter::Kind::tensor;
  }
  static void describe(Parameter& to, const ops::Into<Traced>&) {
    set(to, "", "Any", nb::none());
    to.kind = Parameter::Kind::eager_only;
  }
  static void describe(Parameter& to, cpu::KeptWeights*) { to.kind = Parameter::Kind::hidden; }
  static void describe(Parameter& to, const std::optional<PointIndex>&) {
    to.kind = Parameter::Kind::hidden;
  }
  static void describe(Parameter& to, const ops::EngineOnly<Traced>&) {
    to.kind = Parameter::Kind::hidden;
  }
  template <class Kind>
  static void describe(Parameter& to, ops::Setting<Kind>) {
    to.kind = Parameter::Kind::hidden;
  }

  template <class T>
  static void describe(Parameter& to, const std::optional<T>&) {
    describe(to, T{});
    to.kind = Parameter::Kind::option;
    to.torch_type += '?';
    if (to.python_type != "Any") to.python_type = concat(to.python_type, " | None");
    to.fallback = nb::none();
  }

  // Where a schema gives a list's length, torch also takes one number for all its entries.
  template <class T, std::size_t count>
  static void describe(Parameter& to, const std::array<T, count>& values) {
    nb::list items;
    for (const T& value : values) {
      describe(to, value);
      items.append(to.fallback);
    }
    to.torch_type += std::is_floating_point_v<T> ? "[]" : concat('[', count, ']');
    to.python_type = concat(to.python_type, " | Sequence[", to.python_type, ']');
    to.fallback = std::move(items);
  }

  template <class T>
  static void describe(Parameter& to, const std::vector<T>&) {
    describe(to, T{});
    to.torch_type += "[]";
    to.python_type = concat("Sequence[", to.python_type, ']');
    to.fallback = nb::list();
  }

  std::array<int, 4> tables_{};  // their fields, or -1
};

}  // namespace vicino::python
