// Python's numbers and strings as arguments, with errors that name them.
#pragma once

#include <span>

#include "arrays.hpp"

namespace vicino::python {

// Saturates at the ends of the range.
inline std::int64_t read_integer(nb::handle object, const char* name) {
  if (PyIndex_Check(object.ptr()) == 0 || nb::isinstance<nb::bool_>(object)) {
    wrong_type(name, object, "an integer");
  }
  const std::int64_t value = PyNumber_AsSsize_t(object.ptr(), nullptr);
  if (value == -1 && PyErr_Occurred() != nullptr) throw nb::python_error();
  return value;
}

inline double read_number(nb::handle object, const char* name) {
  double number = 0;
  if (!nb::try_cast(object, number)) wrong_type(name, object, "a number");
  return number;
}

// The position of a string among `choices`.
inline int read_choice(nb::handle object, const char* name, std::span<const char* const> choices) {
  if (!nb::isinstance<nb::str>(object)) wrong_type(name, object, "a string");
  for (int i = 0; i < std::ssize(choices); ++i) {
    if (PyUnicode_CompareWithASCIIString(object.ptr(), choices[i]) == 0) return i;
  }
  std::string message = std::string(name) + " is " + nb::repr(object).c_str() + "; it must be ";
  for (const char* const& choice : choices) {
    if (&choice != &choices.front()) message += &choice == &choices.back() ? " or " : ", ";
    message.append("'").append(choice).append("'");
  }
  fail_value(message);
}

inline constexpr std::array reduce_names{"max", "min", "sum", "mean"};

inline Reduce read_reduce(nb::handle object) {
  return Reduce{read_choice(object, "reduce", reduce_names)};
}

inline Activation read_activation(nb::handle object) {
  if (object.is_none()) return Activation::none;
  return Activation{
      1 + read_choice(object, "activation",
                      std::array{"relu", "silu", "gelu", "relu6", "leaky_relu", "hardswish"})};
}

}  // namespace vicino::python
