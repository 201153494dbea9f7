// DLPack's C exchange interface, version 1, which describes a tensor in one call.
#pragma once

#include <nanobind/ndarray.h>

#include <algorithm>
#include <optional>

#include "dtypes.hpp"

namespace vicino::python {

namespace nb = nanobind;

// The table of functions as the protocol lays it out.
struct Exchange {
  std::uint32_t major_version;
  std::uint32_t minor_version;
  void* unused[4];
  int (*describe)(void* object, nb::dlpack::dltensor* tensor);

  // Null if the type does not offer it.
  static const Exchange* of(nb::handle type) {
    const nb::object capsule = nb::getattr(type, "__dlpack_c_exchange_api__", nb::none());
    if (PyCapsule_IsValid(capsule.ptr(), "dlpack_exchange_api") == 0) return nullptr;
    const auto* table = static_cast<const Exchange*>(nb::borrow<nb::capsule>(capsule).data());
    return table->major_version == 1 && table->describe != nullptr ? table : nullptr;
  }

  // Nothing for a tensor that no view can describe.
  std::optional<TensorView> view_of(nb::handle object) const {
    nb::dlpack::dltensor tensor;
    if (describe(object.ptr(), &tensor) != 0) {
      PyErr_Clear();
      return std::nullopt;
    }
    const auto* type = std::ranges::find_if(dtypes, [&](const DTypeInfo& info) {
      return info.dlpack_code == tensor.dtype.code && 8 * size_of(info.dtype) == tensor.dtype.bits;
    });
    const bool on_gpu = tensor.device.device_type == nb::device::cuda::value;
    if (type == dtypes.end() || tensor.ndim > TensorView::max_rank || tensor.data == nullptr ||
        (!on_gpu && tensor.device.device_type != nb::device::cpu::value)) {
      return std::nullopt;
    }
    TensorView view(static_cast<char*>(tensor.data) + tensor.byte_offset, type->dtype,
                    std::span(tensor.shape, tensor.ndim),
                    on_gpu ? Device::cuda(tensor.device.device_id) : Device::cpu());
    if (tensor.strides != nullptr) std::copy_n(tensor.strides, tensor.ndim, view.strides.begin());
    return view;
  }
};

}  // namespace vicino::python
