// Python's arrays as tensor views, and new arrays of the same kind.
#pragma once

#include <nanobind/nanobind.h>

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "call/prepared.hpp"
#include "cpu/parallel.hpp"
#include "vicino/vicino.hpp"

namespace vicino::python {

namespace nb = nanobind;

// An array on a GPU, for the command line, which must work without torch.
struct DeviceArray {
  std::optional<DeviceBuffer> buffer;  // none if it only describes a tensor, for planning
  TensorView view;
};

struct Array {
  enum class Kind { numpy, torch, device };

  Kind kind = Kind::numpy;
  nb::object object;
  TensorView view;
};

inline std::string text_of(nb::handle object) { return nb::str(object).c_str(); }

[[noreturn]] void wrong_type(const char* name, nb::handle came, const std::string& needed);

nb::object tuple_of(std::span<const std::int64_t> shape);

Array read_array(nb::handle object, const char* name);

// Both are NumPy arrays, or both torch tensors.
void check_same_kind(Array::Kind kind, const char* name, Array::Kind other, const char* other_name);

// Uninitialised, of the same kind and on the same device as `like`. The layout has no gaps.
Array new_array(const Array& like, const TensorView& layout);

// A NumPy array's values, as an array of the same kind and on the same device as `like`.
Array copy_beside(const Array& like, const Array& host);

inline std::span<const std::int64_t> sizes_of(const TensorView& view) {
  return std::span(view.shape).first(view.rank);
}

// The stream that work on `like` belongs on, and a workspace that lives as long as `memory`.
struct Resources {
  Resources(const Array& like, std::size_t workspace_size);

  nb::object memory;
  Execution execution;
};

// While one exists, other Python threads run, and Ctrl-C ends work on the CPU.
struct OutsidePython {
  static void run_signal_handlers();

  cpu::Interruptible interruptible{run_signal_handlers};
  nb::gil_scoped_release unlocked{};
};

// Allocates the outputs that have no memory yet, beside `like`, and runs the call outside Python.
// Returns what `results_of` does.
nb::object execute(const Prepared& call, const Array& like, const ops::OpInfo& info = {});

// An operator's only output, or a tuple of them. One that was not made is None.
nb::object results_of(std::array<nb::object, max_outputs>& outputs, const ops::OpInfo& info);

// Sets Python's error for a C++ exception.
void raise_in_python(const std::exception_ptr& thrown);

void bind_device_array(nb::module_& module);

}  // namespace vicino::python
