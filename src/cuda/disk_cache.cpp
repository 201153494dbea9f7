#include "cuda/disk_cache.hpp"

#include <unistd.h>

#include <cstdlib>
#include <fstream>
#include <optional>
#include <sstream>

#include "base/checksum.hpp"
#include "base/environment.hpp"

namespace vicino::cuda {
namespace {

namespace fs = std::filesystem;

// An entry is this heading, the payload's checksum, and the payload. It repeats the whole key, so
// keys whose file names collide only miss.
std::string heading(const Shelf& shelf, const std::string& key) {
  return concat("vicino ", shelf.kind, ' ', shelf.version, '\n', key.size(), '\n', key, '\n');
}

}  // namespace

std::optional<std::string> Shelf::read(const std::string& key) const {
  if (cache.empty()) return std::nullopt;
  const fs::path file = cache / kind / checksum(key);
  std::ostringstream contents;
  contents << std::ifstream(file, std::ios::binary).rdbuf();
  const std::string entry = contents.str();
  const std::string expected = heading(*this, key);
  const std::size_t start = expected.size() + checksum("").size();
  if (entry.size() < start) return std::nullopt;
  std::string payload = entry.substr(start);
  if (!entry.starts_with(expected + checksum(payload))) return std::nullopt;
  return payload;
}

// Writes under a name of its own, then renames, so that readers see all of an entry or none.
bool Shelf::write(const std::string& key, const std::string& payload) const {
  if (cache.empty()) return false;
  const fs::path file = cache / kind / checksum(key);
  std::error_code error;
  fs::create_directories(file.parent_path(), error);
  std::string draft = file.string() + ".XXXXXX";
  const int descriptor = mkstemp(draft.data());
  if (descriptor < 0) return false;
  close(descriptor);
  std::ofstream out(draft, std::ios::binary);
  out << heading(*this, key) << checksum(payload) << payload;
  out.close();
  if (out) fs::rename(draft, file, error);
  if (out && !error) return true;
  fs::remove(draft, error);
  return false;
}

fs::path cache_folder() {
  if (fs::path folder = environment("VICINO_CACHE_DIR"); !folder.empty()) return folder;
  if (fs::path caches = environment("XDG_CACHE_HOME"); !caches.empty()) return caches / "vicino";
  if (fs::path home = environment("HOME"); !home.empty()) return home / ".cache/vicino";
  return {};
}

std::string load_or_build(const fs::path& folder, const std::string& key,
                          const std::function<std::string()>& build) {
  const Shelf shelf{folder, "kernels", 1};
  if (std::optional<std::string> payload = shelf.read(key)) return *payload;
  std::string payload = build();
  shelf.write(key, payload);
  return payload;
}

}  // namespace vicino::cuda
