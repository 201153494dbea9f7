// Tensors as torch traces them, so that the library's own rules lay out a traced call's outputs.
#pragma once

#include "dtypes.hpp"
#include "torch_api.hpp"

namespace vicino::python {

// An int, or a torch.SymInt. Comparing one adds a guard to the trace.
struct Symbol {
  // NOLINTNEXTLINE(google-explicit-constructor): the rules mix sizes with plain numbers
  Symbol(std::int64_t number = 0) : value(nb::int_(number)) {}
  explicit Symbol(nb::object value) : value(std::move(value)) {}

  friend Symbol operator+(const Symbol& a, const Symbol& b) { return Symbol(a.value + b.value); }
  friend Symbol operator-(const Symbol& a, const Symbol& b) { return Symbol(a.value - b.value); }
  friend Symbol operator*(const Symbol& a, const Symbol& b) { return Symbol(a.value * b.value); }
  friend Symbol operator/(const Symbol& a, const Symbol& b) {
    return Symbol(a.value.floor_div(b.value));
  }
  friend bool operator==(const Symbol& a, const Symbol& b) { return a.value.equal(b.value); }
  friend bool operator<=(const Symbol& a, const Symbol& b) { return a.value <= b.value; }
  friend bool operator>(const Symbol& a, const Symbol& b) { return a.value > b.value; }
  friend Symbol min(const Symbol& a, const Symbol& b) {  // it adds no guard
    return Symbol(nb::module_::import_("torch").attr("sym_min")(a.value, b.value));
  }
  friend Symbol abs(Symbol stride) { return stride; }  // torch has no negative ones

  nb::object value;
};

struct Traced {
  struct Place {
    nb::object tensor;  // any on that device

    bool is_cuda() const { return nb::cast<bool>(tensor.attr("is_cuda")); }
  };

  Traced() = default;
  Traced(nb::handle tensor, const char* name) : device{nb::borrow(tensor)} {
    if (!torch::is_tensor(tensor)) wrong_type(name, tensor, "a torch tensor");
    dtype = torch::dtype_of(tensor, name);
    rank = nb::cast<int>(tensor.attr("ndim"));
    if (rank > TensorView::max_rank) too_many_axes(name, rank);
    for (int axis = 0; axis < rank; ++axis) {
      shape[axis] = Symbol(tensor.attr("size")(axis));
      strides[axis] = Symbol(tensor.attr("stride")(axis));
    }
  }

  DType dtype{};
  Place device;
  int rank = 0;
  std::array<Symbol, TensorView::max_rank> shape, strides;
};

// What `execute` would return, without values.
inline nb::object fake(const std::vector<Traced>& layouts, const ops::OpInfo& info) {
  std::array<nb::object, max_outputs> outputs;
  for (int number = 0; const Traced& layout : layouts) {
    nb::list shape;
    nb::list strides;
    for (int axis = 0; axis < layout.rank; ++axis) {
      shape.append(layout.shape[axis].value);
      strides.append(layout.strides[axis].value);
    }
    outputs.at(number++) = layout.device.tensor.attr("new_empty_strided")(
        shape, strides, nb::arg("dtype") = torch::dtype_object(layout.dtype));
  }
  return results_of(outputs, info);
}

}  // namespace vicino::python

template <>
inline vicino::python::Symbol vicino::ops::unknown_size<vicino::python::Traced>() {
  return python::Symbol(nanobind::module_::import_("vicino._private").attr("new_size")());
}
