// Compiled kernels and tuning records on disk, shared between processes without locks.
#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>

namespace vicino::cuda {

// VICINO_CACHE_DIR, or vicino under XDG_CACHE_HOME or ~/.cache. Empty if none of them is set.
std::filesystem::path cache_folder();

// Entries of one kind and format version. Trouble with the disk is never an error.
struct Shelf {
  std::filesystem::path cache;
  const char* kind;  // names its folder
  int version;

  // Nothing if the entry is missing, damaged or of another version.
  std::optional<std::string> read(const std::string& key) const;
  bool write(const std::string& key, const std::string& payload) const;
};

// Returns the compiled kernel for `key`. If there is none, calls `build` and stores the result.
std::string load_or_build(const std::filesystem::path& folder, const std::string& key,
                          const std::function<std::string()>& build);

}  // namespace vicino::cuda
