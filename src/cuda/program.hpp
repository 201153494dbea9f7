// Device source code: the embedded kernels/ folder, and programs that instantiate it.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace vicino::cuda {

struct SourceFile {
  const char* name;  // relative to kernels/
  const char* text;
};

// Defined in a file that the build generates.
std::span<const SourceFile> embedded_sources();

// The embedded files that `source` includes, directly or not, each after its own includes.
std::vector<const SourceFile*> headers_of(std::string_view source);

struct Program {
  std::string source;
  std::vector<std::string> kernels;  // its extern "C" entry points
  int shared_bytes = 0;              // the dynamic shared memory that they are launched with
};

// The source, and a last line with the checksum of its headers. Caches and bundles go by this, so a
// change to a header outdates only the programs that include it.
std::string stamped(const std::string& source);

}  // namespace vicino::cuda
