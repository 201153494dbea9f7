#include "base/packages.hpp"

#include <mutex>
#include <utility>

namespace vicino {
namespace {

std::mutex mutex;
std::vector<std::filesystem::path> known;

}  // namespace

void set_package_folders(std::vector<std::filesystem::path> folders) {
  const std::lock_guard lock(mutex);
  known = std::move(folders);
}

std::vector<std::filesystem::path> package_folders() {
  const std::lock_guard lock(mutex);
  return known;
}

}  // namespace vicino
