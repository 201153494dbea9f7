// What to do when a file or a bundle lacks a GPU's kernels.
#pragma once

#include "base/fail.hpp"
#include "cuda/target.hpp"

namespace vicino::cuda {

// The sentence `before` sm_N `after`. Both hold only machine code, which a GPU of another
// generation cannot run, whatever VICINO_ARCH says.
inline std::string advice_to_compile(const Chip& chip, const char* before, const char* after) {
  if (chip.runs_machine_code_of(chip.code_path))
    return concat(before, "sm_", chip.code_path, after);
  return concat(before, "sm_", chip.arch, after, ", and unset VICINO_ARCH, since this GPU runs sm_",
                chip.code_path, " code only through a compiler");
}

inline std::string advice_to_export(const Chip& chip) {
  return advice_to_compile(chip, "Export it again with archs=[\"", "\"]");
}

}  // namespace vicino::cuda
