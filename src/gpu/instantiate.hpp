// Writes the source that instantiates a kernel template for one configuration.
#pragma once

#include <initializer_list>
#include <string>

#include "base/fail.hpp"
#include "base/tensor.hpp"
#include "cuda/program.hpp"

namespace vicino::gpu {

inline std::string literal(kernels::Type type) { return concat("Type::", public_type(type)); }

inline std::string cluster_attribute(int blocks) {
  return blocks > 1 ? concat(" __cluster_dims__(", blocks, ", 1, 1)") : "";
}

struct Entry {
  const char* function;  // a template that takes the configuration
  int threads;
  int resident_blocks = 1;
  int cluster = 1;  // blocks
};

// Each entry becomes a kernel named vicino_FUNCTION, which takes one struct of type `params`.
cuda::Program instantiate(const char* header, const std::string& config, const std::string& params,
                          std::initializer_list<Entry> entries);

}  // namespace vicino::gpu
