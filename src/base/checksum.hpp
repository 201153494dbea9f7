#pragma once

#include <functional>
#include <iomanip>
#include <string>
#include <string_view>

#include "base/fail.hpp"

namespace vicino {

// Sixteen hexadecimal digits. Detects damage, not forgery. It may differ between standard
// libraries, so it suits caches, where a mismatch only costs a rebuild.
inline std::string checksum(std::string_view bytes) {
  return concat(std::hex, std::setfill('0'), std::setw(16), std::hash<std::string_view>()(bytes));
}

}  // namespace vicino
