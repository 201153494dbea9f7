// What the host and the device agree on for clearing tables and outputs.
#pragma once

#include "types.hpp"

namespace vicino::kernels {

struct ClearParams {
  struct Array {
    void* data;
    i64 bytes;
    u32 word;  // of four equal bytes
  };

  Array arrays[3] = {};
};

}  // namespace vicino::kernels
