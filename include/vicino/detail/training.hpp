// What Vicino's own gradients and drop-in modules are built from.
// Nothing in vicino::detail is stable.
#pragma once

#include <limits>

#include "vicino/points.hpp"

namespace vicino::detail {

// `ball_pool` for a maximum or a minimum that will need a gradient. `winners` is int32, shaped like
// the values and aligned to 16 bytes. It receives the row of the whole batch that each came from.
void ball_pool_with_winners(const Points& points, const Clouds& queries, const TensorView& features,
                            double radius, const PoolOutputs& outputs, const TensorView& winners,
                            const PoolOptions& options, const Execution& execution);

// All are contiguous.
struct GradientTensors {
  TensorView counts;   // from the forward call
  TensorView winners;  // likewise; a sum or a mean ignores them
  TensorView of_output;
  TensorView of_features;  // the result
};

// Both take the arguments of the forward call.
std::size_t ball_pool_backward_workspace_size(const Points& points, const Clouds& queries,
                                              double radius, const GradientTensors& tensors,
                                              const PoolOptions& options);
void ball_pool_backward(const Points& points, const Clouds& queries, double radius,
                        const GradientTensors& tensors, const PoolOptions& options,
                        const Execution& execution);

// `group`, or with weights the sum over each query's group.
struct Gather {
  Clouds features;
  Clouds indices;
  std::optional<TensorView> weights{};  // float32 or float64, contiguous, shaped like the indices
  bool by_distance = false;             // they are squared distances, weighted as by `interpolate`
};

// Checks the call, and returns its output's type and shape.
TensorView gather_output(const Gather& call);
void gather(const Gather& call, const TensorView& out, const Execution& execution);

// Here `call.features` is contiguous, and receives the gradient.
std::size_t gather_backward_workspace_size(const Gather& call, bool deterministic);
void gather_backward(const Gather& call, const TensorView& of_output, bool deterministic,
                     const Execution& execution);

struct SampleOptions {
  std::int64_t start = 0;
  std::optional<TensorView> starts{};  // int64, for each cloud; replaces `start`
  double ceiling = std::numeric_limits<double>::infinity();  // greater squared distances tie
  bool ends_at_duplicates = false;  // give -1 once every point coincides with a sample
};

// `farthest_points`, with other libraries' habits.
void sample_farthest(const Points& points, const TensorView& indices, const SampleOptions& options,
                     const Execution& execution);

}  // namespace vicino::detail
