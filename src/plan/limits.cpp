#include "plan/limits.hpp"

#include <algorithm>
#include <array>

#include "cuda/card.hpp"
#include "cuda/compiler.hpp"

namespace vicino::plan {
namespace {

constexpr int kibibyte = 1024;

constexpr std::array<Limits, 11> known{{{75, 72, 64 * kibibyte, 56, 500},
                                        {80, 108, 163 * kibibyte, 56, 1000},
                                        {86, 82, 99 * kibibyte, 100, 500},
                                        {87, 16, 163 * kibibyte, 100, 500},
                                        {89, 128, 99 * kibibyte, 100, 500},
                                        {90, 132, 227 * kibibyte, 100, 1300},
                                        {100, 148, 227 * kibibyte, 100, 1300},
                                        {103, 148, 227 * kibibyte, 100, 1300},
                                        {110, 20, 227 * kibibyte, 100, 500},
                                        {120, 170, 99 * kibibyte, 100, 500},
                                        {121, 48, 99 * kibibyte, 100, 500}}};

// Any other architecture is taken for the most modest since Ampere.
Limits typical(int arch) {
  const auto* found = std::ranges::find(known, arch, &Limits::arch);
  return found != known.end() ? *found : Limits{arch, 82, 99 * kibibyte, 100, 500};
}

}  // namespace

Limits limits_of(int arch) {
  if (arch < 75) fail_value("arch is sm_", arch, "; Vicino needs sm_75 (Turing) or later");
  if (std::ranges::count(known, arch, &Limits::arch) == 0) cuda::check_nvrtc_knows(arch);
  return typical(arch);
}

Limits limits_of(const cuda::Card& card) {
  cuda::check_supported(card);
  Limits limits = typical(card.code_path);
  limits.multiprocessors = card.multiprocessors;
  if (card.code_path == card.arch || card.shared_bytes < limits.shared_bytes) {
    limits.shared_bytes = card.shared_bytes;
  }
  return limits;
}

}  // namespace vicino::plan
