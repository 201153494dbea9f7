#include <vector>

#include "cpu/element_loops.hpp"
#include "cpu/vector_loops.hpp"

namespace vicino::cpu {

namespace baseline {
extern const VectorLoops loops;
extern const ElementLoops elements;
}  // namespace baseline
#ifdef __x86_64__
namespace avx2 {
extern const VectorLoops loops;
extern const ElementLoops elements;
}  // namespace avx2
namespace avx512 {
extern const VectorLoops loops;
extern const ElementLoops elements;
}  // namespace avx512
#endif

std::span<const VectorLoops* const> supported_loops() {
  static const auto supported = [] {
    std::vector<const VectorLoops*> loops;
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
        __builtin_cpu_supports("avx512vl")) {
      loops.push_back(&avx512::loops);
    }
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
      loops.push_back(&avx2::loops);
#endif
    loops.push_back(&baseline::loops);
    return loops;
  }();
  return supported;
}

const ElementLoops& element_loops() {
#ifdef __x86_64__
  const VectorLoops* widest = supported_loops().front();
  if (widest == &avx512::loops) return avx512::elements;
  if (widest == &avx2::loops) return avx2::elements;
#endif
  return baseline::elements;
}

}  // namespace vicino::cpu
