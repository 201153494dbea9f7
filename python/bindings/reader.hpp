// Fills an operator's argument struct from what Python passed. Errors name the argument.
#pragma once

#include "index.hpp"
#include "signature.hpp"

namespace vicino::python {

class Reader {
 public:
  Reader(const Signature& signature, const Passed& passed)
      : signature_(signature), passed_(passed) {}

  // An argument that was not passed keeps the struct's default.
  template <class Args>
  void fill(Args& args) {
    auto field = signature_.fields.begin();
    ops::for_each_argument(args, [&](ops::FieldName /*name*/, auto& to) {
      field_ = &*field++;
      if (PyObject* value = passed_[field_->field]) {
        read(value, to);
      } else if (field_->kind != Parameter::Kind::option) {
        read(Py_None, to);
      }
    });
  }

  // Returns the operator's checked call. This reader owns some of its memory.
  template <class Op>
  Op checked() {
    typename Op::template Args<TensorView> args{};
    fill(args);
    if (!host_tables_.empty()) {
      (void)Op(args);  // checks their values, while they are still on the host
      upload_tables();
    }
    return Op(args);
  }

  Array first{};     // results are of its kind, and on its device
  nb::object table;  // the last lengths or offsets, as the call reads them

 private:
  const char* name() const { return field_->name.c_str(); }
  void upload_tables();

  void read(nb::handle value, TensorView& to);
  void read(nb::handle value, std::optional<TensorView>& to);
  void read(nb::handle value, bool& to) const;
  void read(nb::handle value, Traced& to) const { to = {value, name()}; }
  void read(nb::handle value, double& to) const { to = read_number(value, name()); }
  void read(nb::handle value, std::int64_t& to) const { to = read_integer(value, name()); }
  void read(nb::handle value, DType& to) const { to = torch::dtype_from(value, name()); }
  static void read(nb::handle value, Symbol& to) { to = Symbol(nb::borrow(value)); }
  static void read(nb::handle value, Reduce& to) { to = read_reduce(value); }
  static void read(nb::handle value, Activation& to) { to = read_activation(value); }
  static void read(nb::handle value, ConvConfig& to) { to = read_config(value); }
  // These five are hidden: Python never passes them.
  static void read(nb::handle /*none*/, cpu::KeptWeights*& /*to*/) {}
  template <class View>
  static void read(nb::handle /*none*/, ops::EngineOnly<View>& /*to*/) {}
  void read(nb::handle /*none*/, std::optional<PointIndex>& to);
  void read(nb::handle /*none*/, ops::Deterministic& to) const {
    if (first.kind == Array::Kind::torch) to.ask = torch::wants_determinism;
  }
  void read(nb::handle /*none*/, ops::AllowsTf32& to) const {
    if (first.kind == Array::Kind::torch) to.ask = torch::allows_tf32;
  }

  template <class T>
  void read(nb::handle value, std::optional<T>& to) {
    if (!value.is_none()) read(value, to.emplace());
  }

  template <class T>
  void read(nb::handle value, std::vector<T>& to) {
    for (const nb::handle item : value) read(item, to.emplace_back());
  }

  // One value for all axes, or one for each.
  template <class T, std::size_t count>
  void read(nb::handle value, std::array<T, count>& to) {
    const bool is_list = nb::isinstance<nb::tuple>(value) || nb::isinstance<nb::list>(value);
    const std::size_t size = is_list ? nb::len(value) : 1;
    if (size != 1 && size != count) {
      fail_value(name(), " is ", text_of(value), "; it must be one ",
                 std::is_floating_point_v<T> ? "number" : "integer",
                 count == 2 ? " or two" : " or three");
    }
    for (std::size_t i = 0; i < count; ++i)
      read(is_list ? nb::object(value[i % size]) : value, to[i]);
  }

  const Signature& signature_;
  const Passed& passed_;
  const Parameter* field_ = nullptr;
  std::vector<nb::object> owners_;                          // of copies and of an index
  std::vector<std::pair<TensorView*, Array>> host_tables_;  // of a call on a GPU
};

// A checked call that Python can keep, for what else it may want than to run it.
template <class Op>
struct KeptCall {
  KeptCall(const nb::args& arguments, const nb::kwargs& keywords)
      : owner(nb::make_tuple(arguments, keywords)),
        passed(Signature::of<Op>().match(arguments, keywords)) {}

  nb::object owner;
  Passed passed;
  Reader reader{Signature::of<Op>(), passed};
  Op call = reader.template checked<Op>();
};

}  // namespace vicino::python
