// What the host and the device agree on for clearing the tables of sites and pairs.
#pragma once

#include "types.hpp"

namespace vicino::kernels {

struct ClearParams {
  struct Array {
    void* data;
    i64 chunks;  // of 16 bytes
    u32 word;
  };

  Array arrays[2];
};

}  // namespace vicino::kernels
