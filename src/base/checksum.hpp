#pragma once

#include <iomanip>
#include <string>
#include <string_view>

#include "base/fail.hpp"

namespace vicino {

// FNV-1a, as sixteen hexadecimal digits. It detects damage, not forgery. Stored data depends on
// it, which rules out std::hash.
inline std::string checksum(std::string_view bytes) {
  unsigned long long hash = 0xcbf29ce484222325;
  for (const unsigned char byte : bytes) hash = (hash ^ byte) * 0x100000001b3;
  return concat(std::hex, std::setfill('0'), std::setw(16), hash);
}

}  // namespace vicino
