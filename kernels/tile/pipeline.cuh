// The main loop: while one stage of shared memory is multiplied, the others are being filled.
#pragma once

#include "tile/loader.cuh"
#include "tile/multiply.cuh"

namespace vicino::kernels {

// Returns the product of `steps` tiles along k. The block needs tile.shared_bytes().
template <Tile tile, class LoaderA, class LoaderB>
VICINO_DEVICE Sums<tile> tile_product(const LoaderA& loader_a, const LoaderB& loader_b, int steps) {
  const auto a_in = [](int stage) { return dynamic_shared() + stage * tile.stage_bytes(); };
  const auto b_in = [&](int stage) { return a_in(stage) + tile.m * tile.row_bytes(); };

  // Steps past the last commit an empty group, so that waits count the same way throughout.
  const auto load = [&](int step, int stage, auto meanwhile) {
    TileCopy<LoaderA> a;
    TileCopy<LoaderB> b;
    if (step < steps) {
      a.start(loader_a, step, a_in(stage));
      b.start(loader_b, step, b_in(stage));
    }
    meanwhile();
    if (step < steps) {
      a.finish(a_in(stage));
      b.finish(b_in(stage));
    }
    ChunkCopy::commit();
  };

  Sums<tile> sums;
  constexpr int ahead = tile.stages - 1;
#pragma unroll 1
  for (int step = 0; step < ahead; ++step) load(step, step, [] {});

  int stage = 0;
  int free_stage = ahead;
#pragma unroll 1
  for (int step = 0; step < steps; ++step) {
    if constexpr (ahead == 0) {
      load(step, 0, [] {});
      ChunkCopy::wait<0>();
      __syncthreads();
      multiply<tile>(sums, a_in(0), b_in(0));
      __syncthreads();
    } else {
      // After the barrier this step's tiles are whole, and nobody still reads the previous step's.
      ChunkCopy::wait<ahead - 1>();
      __syncthreads();
      load(step + ahead, free_stage, [&] { multiply<tile>(sums, a_in(stage), b_in(stage)); });
      free_stage = stage;
      stage = stage == ahead ? 0 : stage + 1;
    }
  }
  return sums;
}

}  // namespace vicino::kernels
