// Device source code: the embedded kernels/ folder, and programs that instantiate it.
#pragma once

#include <span>
#include <string>
#include <vector>

namespace vicino::cuda {

struct SourceFile {
  const char* name;  // relative to kernels/
  const char* text;
};

// Defined in a file that the build generates.
std::span<const SourceFile> embedded_sources();

struct Program {
  std::string source;
  std::vector<std::string> kernels;  // its extern "C" entry points
  int shared_bytes = 0;  // the most dynamic shared memory that one of them is launched with
};

}  // namespace vicino::cuda
