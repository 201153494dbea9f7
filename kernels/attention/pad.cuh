// Copies heads whose rows are not whole, aligned chunks into that form. blockIdx.y is the tensor.
#pragma once

#include "attention/params.hpp"
#include "ptx/launch.cuh"

namespace vicino::kernels {

template <Type type>
VICINO_DEVICE void pad_heads(const PadHeadsParams& params) {
  using T = Stored<type>;
  constexpr int each = chunk_bytes / sizeof(T);
  const PadHeadsParams::Copy& copy = params.copies[blockIdx.y];
  const u32 chunks = ceil_div(params.width, each);
  const u32 batches = params.batches[0] * params.batches[1] * params.batches[2];
  // To [row][batch][chunk], which keeps the heads of a row together.
  for_each_index(i64{copy.rows} * batches * chunks, [&](u64 i) {
    const int first = i % chunks * each;
    const Strided matrix = copy.from.of<T>(i / chunks % batches, params.batches);
    Pack<T, each> chunk{};
    VICINO_UNROLL
    for (int c = 0; c < each; ++c) {
      if (first + c < params.width) chunk.at[c] = matrix.at<T>(i / chunks / batches, first + c);
    }
    static_cast<Pack<T, each>*>(copy.to)[i] = chunk;
  });
}

}  // namespace vicino::kernels
