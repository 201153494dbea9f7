#include "torch_api.hpp"

#include <bit>

#include "dlpack.hpp"

namespace vicino::python::torch {
namespace {

nb::handle interned(const char* text) { return PyUnicode_InternFromString(text); }

nb::handle kept(nb::object object) { return object.release(); }

nb::handle tensor_type;  // once torch has been imported

// Looked up at the first call on a tensor and kept until exit, since an eager call has only a few
// microseconds. vicino._private has what torch does not promise to keep.
struct Api {
  nb::handle module = kept(nb::module_::import_("torch"));
  nb::handle unpromised = kept(nb::module_::import_("vicino._private"));
  const Exchange* exchange = Exchange::of(kept(module.attr("Tensor")));
  nb::handle strided = kept(module.attr("strided"));
  nb::handle parameter_type = kept(module.attr("nn").attr("Parameter"));
  nb::handle grad_enabled = kept(module.attr("is_grad_enabled"));
  nb::handle dispatch_modes = kept(unpromised.attr("dispatch_modes"));
  nb::handle function_modes = kept(unpromised.attr("function_modes"));
  nb::handle early_modes = kept(unpromised.attr("early_modes"));
  nb::handle transforms = kept(unpromised.attr("any_transform"));
  nb::handle jit_tracing = kept(unpromised.attr("jit_tracing"));
  nb::handle forward_ad = kept(unpromised.attr("forward_ad"));
  nb::handle dual_level =
      interned(text_of(unpromised.attr("dual_level").attr("rpartition")(".")[2]).c_str());
  nb::handle empty_on_cpu = kept(unpromised.attr("empty_on_cpu"));
  nb::handle empty_on_gpu = kept(unpromised.attr("empty_on_gpu"));
  nb::handle current_gpu = kept(unpromised.attr("current_gpu"));
  nb::handle current_stream = kept(unpromised.attr("current_stream"));
  nb::handle requires_grad = interned("requires_grad");
  nb::handle data_ptr = interned("data_ptr");
  nb::handle dtype = interned("dtype");
  nb::handle get_device = interned("get_device");
  nb::handle is_cpu = interned("is_cpu");
  nb::handle is_cuda = interned("is_cuda");
  nb::handle is_neg = interned("is_neg");
  nb::handle layout = interned("layout");
  nb::handle shape = interned("shape");
  nb::handle stride = interned("stride");
  std::array<nb::handle, dtypes.size()> dtype_objects{};
};

Api* api = nullptr;

// It imports a module, and so may let other threads run. They then do the same, which is harmless.
void find_api() {
  Api found;
  for (std::size_t i = 0; i < dtypes.size(); ++i)
    found.dtype_objects[i] = kept(found.module.attr(dtypes[i].name));
  api = new Api(found);
}

std::int64_t item(const nb::object& tuple, int i) {
  return nb::cast<std::int64_t>(nb::handle(PyTuple_GET_ITEM(tuple.ptr(), i)));
}

Device device_of(nb::handle tensor, const char* name) {
  if (tensor.attr(api->is_cuda).is(Py_True)) {
    return Device::cuda(nb::cast<int>(tensor.attr(api->get_device)()));
  }
  if (tensor.attr(api->is_cpu).is(Py_True)) return Device::cpu();
  fail_value(name, " is on ", text_of(tensor.attr("device")),
             "; it must be on the CPU or a CUDA GPU");
}

bool says_so(nb::handle function) { return PyObject_IsTrue(function().ptr()) == 1; }

bool is_subclass(nb::handle tensor) {
  return !tensor.type().is(tensor_type) && !tensor.type().is(api->parameter_type);
}

// Modes that run before the dispatcher, as export's do, come with a function mode.
bool has_tracer() {
  return says_so(api->dispatch_modes) || says_so(api->transforms) || says_so(api->jit_tracing) ||
         api->forward_ad.is_none() || nb::cast<int>(api->forward_ad.attr(api->dual_level)) >= 0 ||
         (says_so(api->function_modes) && says_so(api->early_modes));
}

}  // namespace

void* data_of(nb::handle tensor) {
  return std::bit_cast<void*>(nb::cast<std::uintptr_t>(tensor.attr(api->data_ptr)()));
}

DType dtype_of(nb::handle tensor, const char* name) {
  return dtype_from(tensor.attr(api->dtype), name);
}

DType dtype_from(nb::handle dtype, const char* name) {
  if (api == nullptr) unknown_dtype(name, text_of(dtype));  // no tensor has come with it
  for (std::size_t i = 0; i < dtypes.size(); ++i) {
    if (dtype.is(api->dtype_objects[i])) return dtypes[i].dtype;
  }
  unknown_dtype(name, text_of(dtype));
}

bool is_tensor(nb::handle object) {
  if (!tensor_type.is_valid()) {
    const nb::handle module = PyDict_GetItemString(PyImport_GetModuleDict(), "torch");
    if (!module.is_valid() || !nb::hasattr(module, "Tensor")) return false;
    tensor_type = kept(module.attr("Tensor"));
  }
  if (PyObject_TypeCheck(object.ptr(), reinterpret_cast<PyTypeObject*>(tensor_type.ptr())) == 0)
    return false;
  if (api == nullptr) find_api();
  return true;
}

bool is_traced(const nb::args& objects) {
  bool any = false;
  for (const nb::handle object : objects) {
    if (!is_tensor(object)) continue;
    if (is_subclass(object)) return true;
    any = true;
  }
  return any && has_tracer();
}

bool is_watched(const nb::args& objects) {
  for (const nb::handle object : objects) {
    if (!is_tensor(object) || !object.attr(api->requires_grad).is(Py_True)) continue;
    if (says_so(api->grad_enabled)) return true;
  }
  return is_traced(objects);
}

TensorView view_of(nb::handle tensor, const char* name) {
  const bool negated = tensor.attr(api->is_neg)().is(Py_True);
  if (api->exchange != nullptr && !negated) {
    if (const std::optional<TensorView> view = api->exchange->view_of(tensor)) return *view;
  }

  // A microsecond slower, but it serves older versions of torch, and can say what is wrong.
  if (negated || !tensor.attr(api->layout).is(api->strided)) {
    fail_type(name, " is a sparse, nested or lazily negated tensor; it must be a plain, dense one");
  }
  TensorView view;
  view.dtype = dtype_of(tensor, name);
  view.device = device_of(tensor, name);
  const nb::object shape = tensor.attr(api->shape);
  const nb::object strides = tensor.attr(api->stride)();
  view.rank = static_cast<int>(nb::len(shape));
  if (view.rank > TensorView::max_rank) too_many_axes(name, view.rank);
  for (int axis = 0; axis < view.rank; ++axis) {
    view.shape[axis] = item(shape, axis);
    view.strides[axis] = item(strides, axis);
  }
  view.data = data_of(tensor);
  return view;
}

nb::handle dtype_object(DType dtype) {
  return api->dtype_objects.at(static_cast<std::size_t>(dtype));
}

// torch.compile's own allocators skip the dispatcher, but know only the current GPU.
Array new_tensor(const Array& like, const TensorView& layout) {
  const nb::object sizes = tuple_of(sizes_of(layout));
  const nb::object strides = tuple_of(std::span(layout.strides).first(layout.rank));
  const nb::handle dtype = dtype_object(layout.dtype);
  const Device device = like.view.device;
  Array array{Array::Kind::torch, {}, layout};
  const nb::handle empty = device.is_cuda() ? api->empty_on_gpu : api->empty_on_cpu;
  if (!empty.is_none() &&
      (!device.is_cuda() || nb::cast<int>(api->current_gpu()) == device.ordinal)) {
    array.object = empty(sizes, strides, dtype);
  } else {
    array.object = like.object.attr("new_empty_strided")(sizes, strides, nb::arg("dtype") = dtype);
  }
  array.view.data = data_of(array.object);
  array.view.device = device;
  return array;
}

void* current_stream(Device device) {
  if (api == nullptr) find_api();
  return std::bit_cast<void*>(nb::cast<std::uintptr_t>(api->current_stream(device.ordinal)));
}

// From torch 2.9 on, reading the older switch raises once anyone has set the newer.
bool allows_tf32() {
  const nb::object products = api->module.attr("backends").attr("cuda").attr("matmul");
  const nb::object precision = nb::getattr(products, "fp32_precision", nb::none());
  return precision.is_none() ? nb::cast<bool>(products.attr("allow_tf32"))
                             : text_of(precision) == "tf32";
}

bool wants_determinism() {
  return says_so(api->module.attr("are_deterministic_algorithms_enabled"));
}

}  // namespace vicino::python::torch
