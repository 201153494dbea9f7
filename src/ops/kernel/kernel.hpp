// Users' kernels: from their source to programs, and from their arguments to launches.
#pragma once

#include "call/prepared.hpp"
#include "user/arguments.hpp"

namespace vicino::user {

// Throws, with the reason, if the GPU cannot hold it.
kernels::Tile choose_tile(const TileConfig& config, DType dtype, const Limits& limits);

class Source {
 public:
  Source(const std::string& text, const std::string& function, const KernelOptions& options);

  cuda::Program program(const kernels::Tile& tile) const;

  std::string function;
  DType dtype;
  std::string body;  // all that follows the tile's definition
};

// Of the function in a compiled program.
std::vector<kernels::Parameter> parameters_in(std::string_view image);

// The GPU that all the tensors are on.
Device device_of(const KernelCall& call, const std::string& function);

// Checks the arguments. Its outputs are the tensors that the function may write.
Prepared prepare_launch(const KernelCall& call, const std::string& function,
                        const kernels::Tile& tile, const cuda::Module& module,
                        std::span<const kernels::Parameter> parameters);

}  // namespace vicino::user
