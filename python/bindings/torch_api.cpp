#include "torch_api.hpp"

#include <bit>

#include "dlpack.hpp"

namespace vicino::python::torch {
namespace {

nb::handle interned(const char* text) { return PyUnicode_InternFromString(text); }

nb::handle kept(nb::object object) { return object.release(); }

// Looked up once and kept until exit, since an eager call has only a few microseconds.
struct Api {
  nb::handle module;
  nb::handle tensor_type = kept(module.attr("Tensor"));
  const Exchange* exchange = Exchange::of(tensor_type);
  nb::handle strided = kept(module.attr("strided"));
  nb::handle parameter_type = kept(module.attr("nn").attr("Parameter"));
  nb::handle forward_ad = kept(module.attr("autograd").attr("forward_ad"));
  nb::handle grad_enabled = kept(module.attr("is_grad_enabled"));
  nb::handle dispatch_modes = kept(module.attr("_C").attr("_len_torch_dispatch_stack"));
  nb::handle function_modes = kept(module.attr("_C").attr("_is_torch_function_mode_enabled"));
  nb::handle early_modes = kept(module.attr("_ops").attr("_len_torch_dispatch_stack_pre_dispatch"));
  nb::handle transforms = kept(module.attr("_C").attr("_are_functorch_transforms_active"));
  nb::handle jit_tracing = kept(module.attr("_C").attr("_is_tracing"));
  nb::handle dual_level = interned("_current_level");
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
  nb::handle allocators = kept(module.attr("_C").attr("_dynamo").attr("guards"));
  nb::handle empty_on_cpu = kept(allocators.attr("_empty_strided_cpu"));
  std::array<nb::handle, dtypes.size()> dtype_objects{};
};

Api* api = nullptr;

// What CPU builds of torch lack.
struct CudaApi {
  nb::handle raw_stream = kept(api->module.attr("_C").attr("_cuda_getCurrentRawStream"));
  nb::handle current_gpu = kept(api->module.attr("_C").attr("_cuda_getDevice"));
  nb::handle empty = kept(api->allocators.attr("_empty_strided_cuda"));
};

const CudaApi& cuda_api() {
  static const CudaApi found;
  return found;
}

std::int64_t item(const nb::object& tuple, int i) {
  return nb::cast<std::int64_t>(nb::handle(PyTuple_GET_ITEM(tuple.ptr(), i)));
}

void* data_of(nb::handle tensor) {
  return std::bit_cast<void*>(nb::cast<std::uintptr_t>(tensor.attr(api->data_ptr)()));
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
  return !tensor.type().is(api->tensor_type) && !tensor.type().is(api->parameter_type);
}

// Modes that run before the dispatcher, as export's do, come with a function mode.
bool has_tracer() {
  return says_so(api->dispatch_modes) || says_so(api->transforms) || says_so(api->jit_tracing) ||
         nb::cast<int>(api->forward_ad.attr(api->dual_level)) >= 0 ||
         (says_so(api->function_modes) && says_so(api->early_modes));
}

}  // namespace

DType dtype_of(nb::handle tensor, const char* name) {
  return dtype_from(tensor.attr(api->dtype), name);
}

DType dtype_from(nb::handle dtype, const char* name) {
  is_tensor(dtype);  // finds torch
  for (std::size_t i = 0; i < dtypes.size(); ++i) {
    if (dtype.is(api->dtype_objects[i])) return dtypes[i].dtype;
  }
  unknown_dtype(name, text_of(dtype));
}

bool is_tensor(nb::handle object) {
  if (api == nullptr) {
    const nb::handle module = PyDict_GetItemString(PyImport_GetModuleDict(), "torch");
    if (!module.is_valid() || !nb::hasattr(module, "compiler")) return false;
    Api found{module};
    for (std::size_t i = 0; i < dtypes.size(); ++i) {
      found.dtype_objects[i] = kept(module.attr(dtypes[i].name));
    }
    api = new Api(found);
  }
  return PyObject_TypeCheck(object.ptr(), reinterpret_cast<PyTypeObject*>(api->tensor_type.ptr()));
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
  if (!device.is_cuda() || nb::cast<int>(cuda_api().current_gpu()) == device.ordinal) {
    array.object = (device.is_cuda() ? cuda_api().empty : api->empty_on_cpu)(sizes, strides, dtype);
  } else {
    array.object = like.object.attr("new_empty_strided")(sizes, strides, nb::arg("dtype") = dtype);
  }
  array.view.data = data_of(array.object);
  array.view.device = device;
  return array;
}

void* current_stream(Device device) {
  return std::bit_cast<void*>(nb::cast<std::uintptr_t>(cuda_api().raw_stream(device.ordinal)));
}

// From torch 2.9 on, reading the older switch raises once anyone has set the newer.
bool allows_tf32() {
  const nb::object switches = api->module.attr("_C");
  if (!nb::hasattr(switches, "_get_fp32_precision_getter"))
    return says_so(switches.attr("_get_cublas_allow_tf32"));
  return text_of(switches.attr("_get_fp32_precision_getter")("cuda", "matmul")) == "tf32";
}

bool wants_determinism() {
  return says_so(api->module.attr("are_deterministic_algorithms_enabled"));
}

}  // namespace vicino::python::torch
