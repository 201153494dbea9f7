#pragma once

#include "ptx/tensor_map.hpp"

namespace vicino::cuda {

kernels::TensorMap encode(const kernels::MapSpec& spec);

}  // namespace vicino::cuda
