#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "vicino/conv.hpp"

namespace vicino {

/// The part of a product that a block computes, and how.
struct TileConfig {
  int block_m;  ///< rows
  int block_n;  ///< columns
  int block_k;  ///< elements of the sum a step
  int stages;
  int threads;

  bool operator==(const TileConfig&) const = default;
};

struct KernelOptions {
  DType dtype = DType::float16;  ///< of the operands: float16, bfloat16, float32 or int8
  std::map<std::string, std::variant<std::int64_t, double>> constants{};  ///< constexpr names
  std::string file = "kernel.cu";  ///< what compile errors call the source
};

/// A call's arguments, and the blocks that it needs.
struct KernelCall {
  std::vector<std::variant<TensorView, std::int64_t, double>> arguments;

  /// Rows, columns and optionally layers, which blockIdx.x, y and z cover with tiles. By default,
  /// the shape of the first output, if that has two axes.
  std::vector<std::int64_t> shape{};
};

/// What a tuned kernel must compute. An element may be off by `absolute + relative * |expected|`.
struct KernelReference {
  std::vector<TensorView> outputs;   ///< contiguous, on the GPU or the CPU
  std::optional<double> relative{};  ///< by default 2^-9 for float16, 2^-6 for bfloat16, else 2^-13
  std::optional<double> absolute{};  ///< by default `relative` times the size of ordinary values
  bool in_place = false;             ///< the kernel reads its outputs, so trials start from copies
};

struct TileTrial {
  TileConfig config;
  ConvTrial::Verdict verdict;  ///< a tile that is refused has failed
  double microseconds;
  std::string problem;
};

struct TileTuning {
  std::vector<TileTrial> trials;  ///< right ones first, fastest first
  bool stored;                    ///< false if the cache could not be written
};

/// A function of your own on the tile layer: see docs/tiles.md. Threads and copies may share it.
class Kernel {
 public:
  Kernel(const std::string& source, const std::string& function, const KernelOptions& options = {});

  /// Checks the arguments and queues the kernel. Without a tile, it uses the tuned one if there is
  /// one. A tile compiles at its first use.
  void operator()(const KernelCall& call, const std::optional<TileConfig>& tile = {},
                  void* stream = nullptr) const;

  /// Throws if the tile is refused or the source does not compile for `arch`. Needs no GPU.
  void compile(const TileConfig& tile, int arch) const;

  /// Checks every element that each tile gives, times the right ones, and remembers the fastest for
  /// later calls and processes. It leaves the call's outputs as they are. It allocates and waits.
  TileTuning tune(const KernelCall& call, const std::vector<TileConfig>& tiles,
                  const KernelReference& reference, const TuningProgress& progress = {}) const;

  struct Data;

 private:
  std::shared_ptr<Data> data_;
};

}  // namespace vicino
