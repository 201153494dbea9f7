// Rewrites the few parts of CUDA C++ that no macro can turn into C++. Lines keep their numbers.
#pragma once

#include <string>

namespace vicino::driver {

// The result needs device/ptx.hpp.
std::string translate(const std::string& source);

// Source that exports an Entry for each `extern "C" __global__` function of `source`.
std::string entries_of(const std::string& source);

}  // namespace vicino::driver
