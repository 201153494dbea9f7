#pragma once

#include <cstddef>
#include <cstdint>

namespace vicino::engine {

// A hash of every byte, at about the speed of reading them, on several threads. It tells whether
// memory has changed within one process, and is not for storing.
std::uint64_t fingerprint(const void* data, std::size_t bytes);

}  // namespace vicino::engine
