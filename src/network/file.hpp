// The file of an exported network. docs/deploying.md has its format.
#pragma once

#include <filesystem>

#include "engine/graph.hpp"

namespace vicino::network {

// What the stored sample must give for one output. The tensor "result.N" has some of its elements.
struct Expected {
  std::vector<std::int64_t> shape;
  double tolerance;
  bool hangs_on_choice;  // rounding may change an index or a test on the way to it
};

// What the trace assumed about a frame's sizes, beyond each symbol's range.
struct Condition {
  engine::Size margin;  // it holds while this is not negative
  std::string text;
};

struct Contents {
  engine::Graph graph;  // the name of a weight is that of its tensor
  std::vector<std::string> output_names{};
  std::string structure{};  // how Python nests the inputs and outputs
  std::vector<std::int64_t> max_rows{};
  std::vector<std::int64_t> example_sizes{};  // of each symbol
  std::vector<std::int64_t> sample_sizes{};   // likewise
  std::vector<Expected> expected{};
  std::vector<Condition> conditions{};
  // Contiguous and on the host. Beside the weights: "sample.N", "result.N" and "kernels.sm_N".
  std::map<std::string, TensorView> tensors{};
  std::shared_ptr<void> memory{};  // of those, if they were read
};

inline constexpr std::string_view kernels_prefix = "kernels.sm_";

std::string bytes_of(const Contents& contents);
Contents read(const std::filesystem::path& file);

// For a file whose checksum is right: that every number in it names something, so that nothing
// later reads out of bounds. Operators check their own arguments.
void check(const Contents& contents);

}  // namespace vicino::network
