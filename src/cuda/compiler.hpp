// Compiling programs with NVRTC. Needs no GPU, and does not start CUDA.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "cuda/program.hpp"
#include "cuda/target.hpp"

namespace vicino::cuda {

struct CompilerInfo {
  int version;  // as in 13000
  std::vector<int> archs;
  std::filesystem::path file;
};

// Loads NVRTC. Throws if there is none.
const CompilerInfo& compiler_info();

// Throws, with the architectures that it does know, unless NVRTC can compile for `arch`.
void check_nvrtc_knows(int arch);

// Returns a cubin or PTX.
std::string compile(const Program& program, const Target& target);

// The same, through the disk cache.
std::string cached_compile(const Program& program, const Target& target);

// Names this NVRTC, in one line.
const std::string& toolchain();

// Everything that the result of `compile` depends on.
std::string cache_key(const Program& program, const Target& target);

}  // namespace vicino::cuda
