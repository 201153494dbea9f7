// Folders that may hold libraries from wheels, such as Python's site-packages.
#pragma once

#include <filesystem>
#include <vector>

namespace vicino {

void set_package_folders(std::vector<std::filesystem::path> folders);
std::vector<std::filesystem::path> package_folders();

}  // namespace vicino
