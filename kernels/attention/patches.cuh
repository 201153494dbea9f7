// Cuts clouds into patches. It takes the place of find_first_places, since it knows them.
#pragma once

#include "attention/patches.hpp"
#include "ptx/launch.cuh"
#include "tile/scan.cuh"

namespace vicino::kernels {

// Clouds are few, so each block adds up all their sizes itself, `threads` clouds in a turn. The
// grid then shares the places of those clouds.
template <int threads>
VICINO_DEVICE void cut_patches(const Patches& patches) {
  __shared__ int scratch[3][threads / 32];
  __shared__ int first_places[threads];
  __shared__ int first_runs[threads];
  follow_previous_kernel();
  int size = patches.size;
  for (int cloud = threadIdx.x; cloud < patches.clouds; cloud += threads)
    size = min(size, patches.size_allowed_by(cloud));
  size = warp_min(size);
  if (lane_id() == 0) scratch[0][threadIdx.x / 32] = size;
  __syncthreads();
  size = warp_min(scratch[0][lane_id() % (threads / 32)]);

  const int thread = blockIdx.x * threads + threadIdx.x, all_threads = gridDim.x * threads;
  int places = 0, runs = 0;
  for (int first = 0; first < patches.clouds; first += threads) {
    const CloudPatches cloud = patches.of(first + threadIdx.x, size);
    const BlockSum of_places = block_sum(cloud.places(), scratch[1]);
    const BlockSum of_runs = block_sum(cloud.runs(), scratch[2]);
    first_places[threadIdx.x] = of_places.before;
    first_runs[threadIdx.x] = of_runs.before;
    __syncthreads();
    for (int place = thread; place < of_places.total; place += all_threads) {
      int i = 0;  // the last cloud that starts at or before it
      for (int step = threads / 2; step > 0; step /= 2)
        i += first_places[i + step] <= place ? step : 0;
      patches.write(patches.of(first + i, size), places + first_places[i], runs + first_runs[i],
                    place - first_places[i]);
    }
    places += of_places.total;
    runs += of_runs.total;
    __syncthreads();
  }
  for (int run = runs + thread; run <= patches.most_runs; run += all_threads)
    patches.offsets[run] = places;
}

}  // namespace vicino::kernels
