// Kernels compiled ahead of time, for processes without NVRTC. docs/installing.md has the format.
#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <string>

#include "cuda/program.hpp"
#include "cuda/target.hpp"

namespace vicino::cuda {

struct Bundle {
  int arch = 0;
  int nvrtc_version = 0;
  std::string toolchain;
  std::map<std::string, std::string> cubins;  // by the program's stamped source
  bool is_of_network = false;                 // it came in a file from `vicino.export`

  // Throws if the file is missing, damaged or of a later format.
  static Bundle read(const std::filesystem::path& file);
  // The same for bytes, which messages call `name`.
  static Bundle parse(std::istream& stream, const std::string& name);
  // Only the calling thread reports progress.
  static Bundle make(const std::vector<std::string>& sources, int arch,
                     const std::function<void(int done, int total)>& progress);
  std::string bytes() const;

  // How many of its programs have the headers that this Vicino has.
  std::ptrdiff_t current() const;

  // Why none of its kernels can run here, or an empty string.
  std::string mismatch(const Chip& chip, int driver_version) const;
};

// That of this thread's BundleScope, or else the one that VICINO_BUNDLE names, or null.
const Bundle* current_bundle();

class BundleScope {
 public:
  explicit BundleScope(const Bundle* bundle);
  ~BundleScope();
  BundleScope(const BundleScope&) = delete;
  BundleScope& operator=(const BundleScope&) = delete;

 private:
  const Bundle* outer_;
};

}  // namespace vicino::cuda
