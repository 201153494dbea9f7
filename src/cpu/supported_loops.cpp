#include <vector>

#include "cpu/element_loops.hpp"
#include "cpu/image_loops.hpp"
#include "cpu/vector_loops.hpp"
#include "cpu/voxel_loops.hpp"

namespace vicino::cpu {

namespace baseline {
extern const VectorLoops loops;
extern const ElementLoops elements;
extern const ImageLoops images;
extern const VoxelLoops voxels;
}  // namespace baseline
#ifdef __x86_64__
namespace avx2 {
extern const VectorLoops loops;
extern const ElementLoops elements;
extern const ImageLoops images;
extern const VoxelLoops voxels;
}  // namespace avx2
namespace avx512 {
extern const VectorLoops loops;
extern const ElementLoops elements;
extern const ImageLoops images;
extern const VoxelLoops voxels;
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

#ifdef __x86_64__
#define VICINO_WIDEST(table)                   \
  (supported_loops().front() == &avx512::loops \
       ? avx512::table                         \
       : (supported_loops().front() == &avx2::loops ? avx2::table : baseline::table))
#else
#define VICINO_WIDEST(table) baseline::table
#endif

const ElementLoops& element_loops() { return VICINO_WIDEST(elements); }
const ImageLoops& image_loops() { return VICINO_WIDEST(images); }
const VoxelLoops& voxel_loops() { return VICINO_WIDEST(voxels); }

}  // namespace vicino::cpu
