#include "cuda/tensor_map.hpp"

#include "cuda/driver.hpp"
#include "tile/encode_map.hpp"

namespace vicino::cuda {

kernels::TensorMap encode(const kernels::MapSpec& spec) {
  static const kernels::MapEncoder encoder{driver().cuTensorMapEncodeTiled,
                                           driver().cuTensorMapEncodeIm2col, driver_version()};
  kernels::TensorMap map;
  check(encoder.encode(map, spec), "describing a tensor to TMA");
  return map;
}

}  // namespace vicino::cuda
