// Checked calls of the point operators, as the back ends receive them.
#pragma once

#include <functional>

#include "base/tensor.hpp"
#include "points/gather_params.hpp"
#include "points/lift_params.hpp"
#include "points/sample_params.hpp"
#include "points/search_params.hpp"
#include "points/tree_params.hpp"

namespace vicino {

struct SearchProblem {
  kernels::SearchParams params;
  kernels::CoordinateTypes coordinates;
  Device device;
};

struct PoolProblem {
  SearchProblem search;
  kernels::PoolJob job;
  kernels::Type feature_type;
  int channels;
  kernels::Reduction reduction;
  bool deterministic;
};

// Both tensors are contiguous, and of the features' type.
struct Gradients {
  const void* of_output;
  void* of_features;
  bool deterministic;
};

// Gives the memory for a number of indices.
using Allocate = std::function<int*(std::int64_t)>;

struct NearestProblem {
  kernels::NearestParams params;  // without a tree
  kernels::CoordinateTypes coordinates;
  Device device;
};

struct SampleProblem {
  kernels::SampleParams params;  // without rounds
  kernels::Type type;
  Device device;
};

struct GatherProblem {
  kernels::GatherParams params;
  kernels::Type type;
  kernels::Weighting weighting;
  kernels::Type weight_type;
  Device device;

  std::int64_t output_rows() const {
    return std::int64_t{params.queries.rows} *
           (weighting == kernels::Weighting::none ? params.width : 1);
  }
};

struct LiftProblem {
  kernels::LiftParams params;
  kernels::Type type;
};

}  // namespace vicino
