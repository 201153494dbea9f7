#include "cpu/product_loops.hpp"

namespace vicino::cpu {

namespace baseline {
extern const ProductLoops product_loops;
}
#ifdef __x86_64__
namespace avx2 {
extern const ProductLoops product_loops;
}
namespace avx512 {
extern const ProductLoops product_loops;
}
#endif

const ProductLoops& ProductLoops::beside([[maybe_unused]] const ConvLoops& loops) {
#ifdef __x86_64__
  if (&loops == avx512::product_loops.conv) return avx512::product_loops;
  if (&loops == avx2::product_loops.conv) return avx2::product_loops;
#endif
  return baseline::product_loops;
}

}  // namespace vicino::cpu
