#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "vicino/tensor.hpp"

namespace vicino {

/// Shapes are torch's, and strides are free. Channels-last memory is the fast path.
struct ConvInputs {
  TensorView x;                          ///< (N,C,H,W) or (C,H,W)
  TensorView weight;                     ///< (F,C/groups,KH,KW), of x's type
  std::optional<TensorView> bias{};      ///< (F), of the output's type
  std::optional<TensorView> residual{};  ///< like the output
};

enum class Activation { none, relu, silu, gelu, relu6, leaky_relu, hardswish };

/// Pairs are (y, x).
struct ConvOptions {
  std::array<std::int64_t, 2> stride{1, 1};
  std::array<std::int64_t, 2> padding{0, 0};
  std::array<std::int64_t, 2> dilation{1, 1};
  std::int64_t groups = 1;
  Activation activation = Activation::none;
  bool same_padding = false;     ///< pad so that the output has the input's size; needs stride 1
  double negative_slope = 0.01;  ///< of leaky_relu
  bool tf32 = false;             ///< a GPU may round float32 operands to TF32
  std::array<std::int64_t, 2> output_padding{0, 0};  ///< for conv_transpose2d only
};

enum class ConvLoop {
  automatic,    ///< mma if the GPU has tensor cores for the type, otherwise tf32x3 or fma
  direct,       ///< no tiles, for thin layers; the tile's numbers are 0
  fma,          ///< tiles on FMA or dp4a instructions
  mma,          ///< tiles on tensor cores
  stem,         ///< tensor cores on a patch of an input of up to 8 channels
  im2col,       ///< Hopper: wgmma, with TMA loading each tap
  halo,         ///< Hopper: wgmma, with TMA loading a patch once for all taps
  few_pixels,   ///< a 1x1 layer on a few pixels, whose warps split the channels
  few_filters,  ///< tensor cores on a patch of one group, which has up to 8 filters
  depthwise,    ///< windows in registers; block_m is a thread's pixels
  grouped,      ///< tensor cores on a patch of many narrow groups
  tf32x3        ///< tiles of float32 as three TF32 products, which are as accurate as fma
};

/// How a GPU computes a convolution. It is either right on every element or refused.
struct ConvConfig {
  int block_m;  ///< output pixels a block
  int block_n;  ///< filters a block
  int block_k;  ///< elements of the sum a step
  int stages;
  int threads;
  ConvLoop loop = ConvLoop::automatic;

  bool operator==(const ConvConfig&) const = default;
};

/// Checks the arguments, and describes the output. Point its `data` at that many elements, aligned
/// to 16 bytes. It is channels-last if `x` is, and int32 if `x` is int8.
TensorView conv2d_output(const ConvInputs& inputs, const ConvOptions& options = {});

/// The bytes of workspace that `conv2d` needs; 0 on the CPU. Tuning may change it.
std::size_t conv2d_workspace_size(const ConvInputs& inputs, const ConvOptions& options = {},
                                  const std::optional<ConvConfig>& config = {});

/// out = activation(convolution + bias + residual). Without a configuration, a GPU uses the tuned
/// one if there is one, or else the planner's first. It queues the work, with no allocation or
/// wait.
void conv2d(const ConvInputs& inputs, const TensorView& out, const ConvOptions& options = {},
            const std::optional<ConvConfig>& config = {}, const Execution& execution = {});

/// The same three for torch's transposed convolution, whose weight is (C,F/groups,KH,KW). Strides
/// go up to 64.
TensorView conv_transpose2d_output(const ConvInputs& inputs, const ConvOptions& options = {});
std::size_t conv_transpose2d_workspace_size(const ConvInputs& inputs,
                                            const ConvOptions& options = {});
void conv_transpose2d(const ConvInputs& inputs, const TensorView& out,
                      const ConvOptions& options = {}, const Execution& execution = {});

/// Valid configurations, best guess first. They are for `arch` (75 for sm_75), which needs no GPU,
/// or else for the inputs' GPU. For inputs on the CPU, it defaults to VICINO_ARCH or sm_75.
std::vector<ConvConfig> conv_configs(const ConvInputs& inputs, const ConvOptions& options = {},
                                     std::optional<int> arch = {});

struct ConvTrial {
  enum class Verdict {
    right,
    wrong,  ///< it ran, and an element differed or memory beside the output changed
    failed  ///< it did not compile or launch
  };

  ConvConfig config;
  Verdict verdict;
  double microseconds;  ///< only right candidates are timed
  std::string problem;
};

struct ConvTuning {
  std::vector<ConvTrial> trials;  ///< right ones first, fastest first
  bool stored;                    ///< false if the cache could not be written
};

/// Called with a stage's name, and how many of its candidates are done out of how many.
using TuningProgress = std::function<void(const char*, int, int)>;

/// Verifies and times the planner's best guesses on data of its own, and remembers the fastest for
/// later calls and processes. It allocates device memory and waits, so it cannot be captured.
ConvTuning tune_conv2d(const ConvInputs& inputs, const ConvOptions& options = {},
                       const TuningProgress& progress = {});

}  // namespace vicino
