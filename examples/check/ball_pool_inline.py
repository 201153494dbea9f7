"""A candidate for ball_pool_problem.py in plain CUDA: a thread for each output."""

from typing import Any

import torch
from torch import Tensor
from torch.utils.cpp_extension import load_inline

DECLARATION = (
    "at::Tensor pool(at::Tensor points, at::Tensor queries, at::Tensor features, double limit)"
)

SOURCE = """
#include <c10/cuda/CUDAException.h>
#include <c10/cuda/CUDAStream.h>

__global__ void pool_kernel(const float* points, const float* queries, const float* features,
                            float* out, int size, int channels, float limit) {
  const long query = long{blockIdx.y} * gridDim.x + blockIdx.x;
  const float* centre = queries + 3 * query;
  for (int channel = threadIdx.x; channel < channels; channel += blockDim.x) {
    float largest = 0;
    bool found = false;
    for (long i = long{blockIdx.y} * size; i < (blockIdx.y + 1L) * size; ++i) {
      const float dx = points[3 * i] - centre[0];
      const float dy = points[3 * i + 1] - centre[1];
      const float dz = points[3 * i + 2] - centre[2];
      if ((dx * dx + dy * dy) + dz * dz > limit) continue;
      const float value = features[i * channels + channel];
      largest = found ? fmaxf(largest, value) : value;
      found = true;
    }
    out[query * channels + channel] = largest;
  }
}

DECLARATION {
  at::Tensor out = features.new_empty({queries.size(0), queries.size(1), features.size(2)});
  const dim3 blocks(queries.size(1), queries.size(0));
  pool_kernel<<<blocks, 32, 0, c10::cuda::getCurrentCUDAStream()>>>(
      points.data_ptr<float>(), queries.data_ptr<float>(), features.data_ptr<float>(),
      out.data_ptr<float>(), points.size(1), features.size(2), limit);
  C10_CUDA_KERNEL_LAUNCH_CHECK();
  return out;
}
""".replace("DECLARATION", DECLARATION)

# A fused multiply-add would move points that lie on a ball's surface.
extension: Any = load_inline(  # type: ignore[no-untyped-call]
    "ball_pool_inline",
    DECLARATION + ";",
    SOURCE,
    functions=["pool"],
    extra_cuda_cflags=["--fmad=false"],
)


class ModelNew(torch.nn.Module):
    def __init__(self, in_channels: int, radius: float) -> None:
        super().__init__()
        self.radius = radius

    def forward(self, *inputs: Tensor) -> Any:
        return extension.pool(*(tensor.contiguous() for tensor in inputs), self.radius**2)
