// Looking up functions in a library that was loaded at run time.
#pragma once

#include <dlfcn.h>

#include "base/fail.hpp"

namespace vicino::cuda {

template <class Function>
Function* find_function(void* library, const char* name) {
  void* symbol = dlsym(library, name);
  if (symbol == nullptr) fail_runtime(dlerror(), ". Vicino needs CUDA 12.0 or later.");
  return reinterpret_cast<Function*>(symbol);
}

// 13000 -> "13.0"
inline std::string version_text(int version) {
  return concat(version / 1000, '.', version % 1000 / 10);
}

}  // namespace vicino::cuda

// Declares a member that holds the function of the same name from the member `library`. NVIDIA's
// headers rename some functions by macro (cuMemAlloc is cuMemAlloc_v2), hence the two steps.
#define VICINO_FUNCTION(name) VICINO_FUNCTION_EXPANDED(name)
// NOLINTBEGIN(bugprone-macro-parentheses)
#define VICINO_FUNCTION_EXPANDED(name) \
  decltype(::name)* name = find_function<decltype(::name)>(library, #name)
// NOLINTEND(bugprone-macro-parentheses)
