// The multistage main loop: while one stage of shared memory is multiplied, the others are filled.
#pragma once

#include "tile/multiply.cuh"
#include "tile/tma_loader.cuh"

namespace vicino::kernels {

// An mbarrier for each stage, which TMA completes. With no `bytes` to wait for, it does nothing.
template <int stages, int bytes>
class Arrivals {
 public:
  VICINO_DEVICE Arrivals() {
    if constexpr (bytes > 0) {
      if (threadIdx.x < stages) of(threadIdx.x).init(1);
      publish_to_tma();
      __syncthreads();
    }
  }

  // One thread calls `start(barrier)`.
  template <class Start>
  VICINO_DEVICE void expect(int stage, Start start) const {
    if constexpr (bytes > 0) {
      if (issues_ && elect_lane()) {
        of(stage).arrive_expecting(bytes);
        start(of(stage));
      }
      __syncwarp();
    }
  }

  VICINO_DEVICE void wait(int stage) {
    if constexpr (bytes > 0) {
      of(stage).wait(parity_);
      parity_ ^= stage == stages - 1;
    }
  }

  // Call it once no thread waits any more.
  VICINO_DEVICE void close() const {
    if constexpr (bytes > 0) {
      if (threadIdx.x < stages) of(threadIdx.x).invalidate();
    }
  }

 private:
  VICINO_DEVICE static Barrier of(int stage) {
    __shared__ u64 barriers[stages];
    return {static_cast<u32>(__cvta_generic_to_shared(barriers + stage))};
  }

  bool issues_ = bytes > 0 && warp_id() == 0;
  u32 parity_ = 0;
};

// In a lambda, NVRTC 12.1 would also check the branch that is not taken.
template <class Loader>
VICINO_DEVICE void start_by_tma(const Loader& loader, int step, u32 to, Barrier done) {
  if constexpr (Loader::by_tma) loader.start(step, to, done);
}

template <Tile tile, class A>
inline constexpr bool swaps_lanes = tile.multiplier == Multiplier::fma && !A::in_registers;

// A product of one step may have only a few terms, and for those FMA is over twice as accurate.
template <class Accumulators, class A, class B>
VICINO_DEVICE void multiply_step(Accumulators& sums, const A& a, const B& b, int steps) {
  if constexpr (Accumulators::tile.multiplier == Multiplier::tf32x3) {
    if (steps == 1) return multiply_by_fma<Accumulators::tile.slices()>(sums, a, b);
  }
  if constexpr (swaps_lanes<Accumulators::tile, A>) {
    multiply_by_fma<Accumulators::tile.slices()>(sums, a, b, swapped_lane());
  } else {
    multiply(sums, a, b);
  }
}

// The accumulators that a product with this B starts from.
template <Tile tile, class LoaderB>
VICINO_DEVICE Sums<tile, LoaderB::interleaved> zero_sums(const LoaderB&) {
  return {};
}

// Returns `sums` plus the product of `steps` tiles along k, from any two loaders. The whole block
// must call it. It uses tile.shared_bytes() of dynamic shared memory, which are free again
// afterwards.
template <Tile tile, int unrolled = 1, class LoaderA, class LoaderB>
VICINO_DEVICE auto tile_product(const LoaderA& loader_a, const LoaderB& loader_b, int steps,
                                Sums<tile, LoaderB::interleaved> sums = {}) {
  static_assert(
      LoaderA::bytes <= tile.m * tile.row_bytes() && LoaderB::bytes == tile.n * tile.row_bytes(),
      "the loaders must be of this tile, A first");
  const auto a_in = [](int stage) { return dynamic_shared() + stage * tile.stage_bytes(); };
  const auto b_in = [&](int stage) { return a_in(stage) + tile.m * tile.row_bytes(); };
  Arrivals<tile.stages, LoaderA::by_tma * LoaderA::bytes + LoaderB::by_tma * LoaderB::bytes>
      arrivals;

  // Steps past the last commit an empty cp.async group, so that every wait has the same count.
  const auto load = [&](int step, int stage, auto meanwhile) {
    TileCopy<LoaderA> a;
    TileCopy<LoaderB> b;
    if (step < steps) {
      arrivals.expect(stage, [&](Barrier done) {
        start_by_tma(loader_a, step, a_in(stage), done);
        start_by_tma(loader_b, step, b_in(stage), done);
      });
      a.start(loader_a, step, a_in(stage));
      b.start(loader_b, step, b_in(stage));
    }
    meanwhile();
    if (step < steps) {
      a.finish(a_in(stage));
      b.finish(b_in(stage));
    }
    if constexpr (LoaderA::by_threads || LoaderB::by_threads) ChunkCopy::commit();
  };

  // wgmma keeps one step under way while the next is issued, which costs a stage.
  constexpr int behind = tile.by_groups() && tile.stages > 2 ? 1 : 0;
  constexpr int ahead = tile.stages - 1 - behind;
  // Afterwards this stage is complete, and no thread still reads the one to be filled next.
  const auto wait_for = [&](int stage) {
    if constexpr (LoaderA::by_threads || LoaderB::by_threads) {
      ChunkCopy::wait<(ahead > 0 ? ahead - 1 : 0)>();
      if constexpr (tile.by_groups()) publish_to_tma();
    }
    __syncthreads();
    arrivals.wait(stage);
  };

#pragma unroll 1
  for (int step = 0; step < ahead; ++step) load(step, step, [] {});

  constexpr bool swaps = swaps_lanes<tile, decltype(loader_a.operand_at(0, 0))>;
  if constexpr (swaps) swap_lanes(sums);
  int stage = 0;
  int free_stage = ahead;
#pragma unroll unrolled
  for (int step = 0; step < steps; ++step) {
    const auto work = [&] {
      multiply_step(sums, loader_a.operand_at(a_in(stage), step),
                    loader_b.operand_at(b_in(stage), step), steps);
      wait_for_multiplies<behind>(sums);
    };
    if constexpr (ahead == 0) {
      load(step, 0, [] {});
      wait_for(0);
      work();
      __syncthreads();
    } else {
      wait_for(stage);
      load(step + ahead, free_stage, work);
      free_stage = behind == 0 ? stage : (free_stage == tile.stages - 1 ? 0 : free_stage + 1);
      stage = stage == tile.stages - 1 ? 0 : stage + 1;
    }
  }
  wait_for_multiplies<0>(sums);
  if constexpr (swaps) swap_lanes(sums);
  if constexpr (ahead > 0) __syncthreads();
  arrivals.close();
  return sums;
}

// An A that is in registers already.
template <Tile tile, class Accumulators>
struct HeldLoader : Loads<tile, Operand::a, Order::along_k> {
  Rounded<Accumulators> rows;

  VICINO_DEVICE auto operand_at(u32, int step) const {
    return typename Rounded<Accumulators>::template InRegisters<tile>{rows, step};
  }
};

// Multiplies an earlier product's accumulators, rounded to its type, by B. Both tiles are chained.
template <Tile tile, class Accumulators, class LoaderB>
VICINO_DEVICE auto chained_product(const Accumulators& sums, const LoaderB& loader_b,
                                   const Sums<tile, LoaderB::interleaved>& start = {}) {
  constexpr int steps = Accumulators::tile.n / tile.k;
  return tile_product<tile, steps>(HeldLoader<tile, Accumulators>{{}, Rounded<Accumulators>(sums)},
                                   loader_b, steps, start);
}

// A loader that starts some steps further along k.
template <class Loader>
struct LaterLoader : Loader {
  int skipped;

  VICINO_DEVICE auto chunks(int step) const { return Loader::chunks(skipped + step); }
  VICINO_DEVICE void start(int step, u32 to, Barrier done) const {
    Loader::start(skipped + step, to, done);
  }
};

template <class Loader>
VICINO_DEVICE LaterLoader<Loader> skip_steps(const Loader& loader, int steps) {
  return {loader, steps};
}

}  // namespace vicino::kernels
