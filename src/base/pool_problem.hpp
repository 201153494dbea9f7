// A checked call of ball_pool, as the back ends receive it.
#pragma once

#include "base/tensor.hpp"
#include "points/pool_params.hpp"

namespace vicino {

struct PoolProblem {
  kernels::PoolParams params;
  kernels::CoordinateTypes coordinates;
  kernels::Type feature_type;
  int channels;
  kernels::Reduction reduction;
  Device device;
};

}  // namespace vicino
