#include "arrays.hpp"

#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <memory>
#include <optional>
#include <string_view>

#include "dtypes.hpp"
#include "torch_api.hpp"

namespace vicino::python {
namespace {

nb::handle numpy() {
  static const nb::handle module = nb::module_::import_("numpy").release();
  return module;
}

DType numpy_dtype(nb::handle dtype, const char* name) {
  const auto kind = nb::cast<char>(dtype.attr("kind"));
  const auto size = nb::cast<int>(dtype.attr("itemsize"));
  for (const DTypeInfo& info : dtypes) {
    // NumPy's kinds are the initials of "float", "int", "uint" and "bool". It has no bfloat16.
    if (info.dtype != DType::bfloat16 && info.name[0] == kind && size_of(info.dtype) == size)
      return info.dtype;
  }
  unknown_dtype(name, text_of(dtype));
}

nb::handle ndarray() {
  static const nb::handle type = nb::object(numpy().attr("ndarray")).release();
  return type;
}

// From the buffer protocol, which is several times quicker than reading attributes. NumPy's format
// is a single letter only for aligned numbers in this machine's byte order.
std::optional<TensorView> native_view(nb::handle object, const char* name) {
  Py_buffer buffer;
  if (PyObject_GetBuffer(object.ptr(), &buffer, PyBUF_RECORDS_RO) != 0) {
    PyErr_Clear();
    return std::nullopt;
  }
  const std::unique_ptr<Py_buffer, void (*)(Py_buffer*)> release(&buffer, PyBuffer_Release);
  constexpr std::string_view letters = "e_fdilbHB?";  // in DType's order
  const std::string_view format = buffer.format;
  const std::size_t place = letters.find(format == "q" ? "l" : format);
  if (format.size() != 1 || place == std::string_view::npos) return std::nullopt;
  if (buffer.ndim > TensorView::max_rank) too_many_axes(name, buffer.ndim);
  TensorView view;
  view.data = buffer.buf;
  view.dtype = static_cast<DType>(place);
  view.rank = buffer.ndim;
  for (int axis = 0; axis < view.rank; ++axis) {
    view.shape[axis] = buffer.shape[axis];
    view.strides[axis] = buffer.strides[axis] / buffer.itemsize;
  }
  return view;
}

Array read_numpy(nb::handle object, const char* name) {
  if (const auto view = native_view(object, name))
    return {Array::Kind::numpy, nb::borrow(object), *view};
  // Only arrays in another byte order, and misaligned ones such as records' fields, are copied.
  nb::object copy = object.attr("astype")(info_of(numpy_dtype(object.attr("dtype"), name)).name);
  const TensorView view = native_view(copy, name).value();
  return {Array::Kind::numpy, std::move(copy), view};
}

nb::handle numpy_type_of(DType dtype) {
  static std::array<nb::handle, dtypes.size()> known;
  nb::handle& type = known.at(static_cast<std::size_t>(dtype));
  if (!type) type = numpy().attr("dtype")(info_of(dtype).name).release();
  return type;
}

Array new_numpy(const TensorView& layout) {
  auto strides = layout.strides;
  for (std::int64_t& stride : strides) stride *= size_of(layout.dtype);
  const nb::object shape = tuple_of(sizes_of(layout));
  const nb::handle type = numpy_type_of(layout.dtype);
  Array array{Array::Kind::numpy, {}, layout};
  array.object = is_contiguous(layout) ? ndarray()(shape, type)
                                       : ndarray()(shape, type, nb::none(), 0,
                                                   tuple_of(std::span(strides).first(layout.rank)));
  Py_buffer buffer;  // with no format, which takes time to write
  if (PyObject_GetBuffer(array.object.ptr(), &buffer, PyBUF_STRIDES) != 0) throw nb::python_error();
  array.view.data = buffer.buf;
  array.view.device = Device::cpu();
  PyBuffer_Release(&buffer);
  return array;
}

DeviceArray new_device_array(Device device, TensorView view) {
  DeviceBuffer buffer(device, element_count(view) * size_of(view.dtype));
  view.data = buffer.data();
  view.device = device;
  return {std::move(buffer), view};
}

DeviceArray upload(nb::handle array, int ordinal) {
  const Array host = read_numpy(numpy().attr("ascontiguousarray")(array), "array");
  DeviceArray copy = new_device_array(Device::cuda(ordinal), host.view);
  copy.buffer->upload(host.view.data);
  return copy;
}

nb::object download(const DeviceArray& array) {
  const Array host = new_numpy(array.view);
  array.buffer.value().download(host.view.data);
  return host.object;
}

// A tensor with no memory behind it, channels-last if it has four axes.
DeviceArray describe(const std::vector<std::int64_t>& shape, const std::string& dtype,
                     int ordinal) {
  alignas(16) static const char nowhere{};
  const auto* type = std::ranges::find(dtypes, dtype, &DTypeInfo::name);
  if (type == dtypes.end()) unknown_dtype("dtype", dtype);
  TensorView view(&nowhere, type->dtype, shape, Device::cuda(ordinal));
  if (view.rank == 4) {
    const std::array order{shape[0], shape[2], shape[3], shape[1]};
    const auto strides = TensorView(nullptr, view.dtype, order).strides;
    view.strides = {strides[0], strides[3], strides[1], strides[2]};
  }
  return {std::nullopt, view};
}

const char* name_of(Array::Kind kind) {
  constexpr std::array names{"a NumPy array", "a torch tensor", "a device array"};
  return names.at(static_cast<std::size_t>(kind));
}

}  // namespace

void wrong_type(const char* name, nb::handle came, const std::string& needed) {
  fail_type(name, " is of type ", nb::inst_name(came).c_str(), "; it must be ", needed);
}

void unknown_dtype(const char* name, const std::string& came) {
  fail_type(name, " is ", came,
            "; Vicino reads float16, bfloat16 (in torch), float32, float64, bool, int8, uint8, "
            "uint16, int32 and int64");
}

void too_many_axes(const char* name, std::size_t rank) {
  fail_value(name, " has ", rank, " axes; no argument may have more than ", TensorView::max_rank);
}

nb::object tuple_of(std::span<const std::int64_t> shape) {
  nb::object tuple = nb::steal(PyTuple_New(std::ssize(shape)));
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    PyTuple_SET_ITEM(tuple.ptr(), axis, nb::int_(shape[axis]).release().ptr());
  }
  return tuple;
}

Array read_array(nb::handle object, const char* name) {
  if (PyObject_TypeCheck(object.ptr(), reinterpret_cast<PyTypeObject*>(ndarray().ptr())) != 0)
    return read_numpy(object, name);
  if (torch::is_tensor(object)) {
    return {Array::Kind::torch, nb::borrow(object), torch::view_of(object, name)};
  }
  if (nb::isinstance<DeviceArray>(object)) {
    return {Array::Kind::device, nb::borrow(object), nb::cast<const DeviceArray&>(object).view};
  }
  wrong_type(name, object, "a NumPy array or a torch tensor");
}

void check_same_kind(Array::Kind kind, const char* name, Array::Kind other,
                     const char* other_name) {
  if (kind == other) return;
  fail_type(name, " is ", name_of(kind), ", but ", other_name, " is ", name_of(other),
            "; both must be of one kind");
}

Array new_array(const Array& like, const TensorView& layout) {
  if (like.kind == Array::Kind::torch) return torch::new_tensor(like, layout);
  if (like.kind == Array::Kind::numpy) return new_numpy(layout);
  return read_array(nb::cast(new_device_array(like.view.device, layout)), "the output");
}

Array copy_beside(const Array& like, const Array& host) {
  if (like.kind == Array::Kind::device) {
    return read_array(nb::cast(upload(host.object, like.view.device.ordinal)), "a copy");
  }
  const nb::object tensor = nb::module_::import_("torch").attr("tensor")(
      host.object, nb::arg("device") = like.object.attr("device"));
  return read_array(tensor, "a copy");
}

Resources::Resources(const Array& like, std::size_t workspace_size) {
  if (like.kind == Array::Kind::torch && like.view.device.is_cuda()) {
    execution.stream = torch::current_stream(like.view.device);
  }
  if (workspace_size == 0) return;
  Array workspace = new_array(
      like, {nullptr, DType::int32, {static_cast<std::int64_t>((workspace_size + 3) / 4)}});
  memory = std::move(workspace.object);
  execution.workspace = workspace.view.data;
  execution.workspace_size = workspace_size;
}

nb::object execute(const Prepared& call, const Array& like, const ops::OpInfo& info) {
  const Resources resources(like, call.workspace);
  Buffers buffers = call.buffers(resources.execution);
  std::array<nb::object, max_outputs> results;
  const auto allocate = [&](std::size_t number, const TensorView& layout) {
    Array array = new_array(like, layout);
    results[number] = std::move(array.object);
    return array.view.data;
  };
  for (std::size_t i = 0; i < call.outputs.size(); ++i) {
    if (buffers.outputs[i] == nullptr) buffers.outputs[i] = allocate(i, call.outputs[i]);
  }
  buffers.allocate = [&](std::int64_t count) {
    const nb::gil_scoped_acquire locked;
    TensorView layout = call.outputs[0];
    layout.shape.at(info.counted_axis) = count;
    return allocate(0, ops::layout(layout, layout.rank, {}, layout.dtype));
  };
  {
    const OutsidePython outside;
    call.run(std::move(buffers));
  }
  return results_of(results, info);
}

nb::object results_of(std::array<nb::object, max_outputs>& outputs, const ops::OpInfo& info) {
  int count = 0;
  while (count < max_outputs && (info.outputs[count] != nullptr || outputs[count])) ++count;
  const auto take = [&](auto i) { return outputs[i] ? std::move(outputs[i]) : nb::none(); };
  if (count == 1) return take(0);
  nb::object all = nb::steal(PyTuple_New(count));
  for (int i = 0; i < count; ++i) PyTuple_SET_ITEM(all.ptr(), i, take(i).release().ptr());
  return all;
}

void raise_in_python(const std::exception_ptr& thrown) {
  try {
    std::rethrow_exception(thrown);
  } catch (nb::python_error& error) {
    error.restore();
  } catch (const Error& error) {
    PyObject* type = PyExc_RuntimeError;
    if (error.kind() == Error::Kind::value) type = PyExc_ValueError;
    if (error.kind() == Error::Kind::type) type = PyExc_TypeError;
    PyErr_SetString(type, error.what());
  } catch (const std::bad_alloc&) {
    PyErr_NoMemory();
  } catch (const std::exception& error) {
    PyErr_SetString(PyExc_RuntimeError, error.what());
  }
}

void OutsidePython::run_signal_handlers() {
  const nb::gil_scoped_acquire locked;
  if (PyErr_CheckSignals() != 0) throw nb::python_error();
}

void bind_device_array(nb::module_& module) {
  nb::class_<DeviceArray>(module, "DeviceArray").def("numpy", download);
  module.def("upload", upload);
  module.def("describe", describe);
}

}  // namespace vicino::python
