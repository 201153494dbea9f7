// Compiled kernels on disk, shared between processes without locks.
#pragma once

#include <filesystem>
#include <functional>
#include <string>

namespace vicino::cuda {

// VICINO_CACHE_DIR, or vicino under XDG_CACHE_HOME or ~/.cache. Empty if none of them is set.
std::filesystem::path cache_folder();

// Returns the entry for `key`. If it is missing or damaged, calls `build` and tries to store the
// result. Trouble with the disk is never an error.
std::string load_or_build(const std::filesystem::path& folder, const std::string& key,
                          const std::function<std::string()>& build);

}  // namespace vicino::cuda
