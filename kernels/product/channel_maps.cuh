// A block takes some channels of one entry.
#pragma once

#include "product/channel_maps.hpp"
#include "ptx/launch.cuh"

namespace vicino::kernels {

template <int bytes>
VICINO_DEVICE void channel_maps(const ChannelMapParams<bytes>& params) {
  const ChannelMap map = params.maps[blockIdx.y];
  const int channel = blockIdx.x * channel_map_threads + threadIdx.x;
  follow_previous_kernel();
  if (channel < map.pitch()) map.write(params.vectors, channel, params.out);
}

}  // namespace vicino::kernels
