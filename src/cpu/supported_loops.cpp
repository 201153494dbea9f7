#include <vector>

#include "cpu/vector_loops.hpp"

namespace vicino::cpu {

extern const VectorLoops baseline_loops;
#ifdef __x86_64__
extern const VectorLoops avx2_loops;
extern const VectorLoops avx512_loops;
#endif

std::span<const VectorLoops* const> supported_loops() {
  static const auto supported = [] {
    std::vector<const VectorLoops*> loops;
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
        __builtin_cpu_supports("avx512vl")) {
      loops.push_back(&avx512_loops);
    }
    if (__builtin_cpu_supports("avx2")) loops.push_back(&avx2_loops);
#endif
    loops.push_back(&baseline_loops);
    return loops;
  }();
  return supported;
}

}  // namespace vicino::cpu
