// The host side of an exported convolution. It follows the definitions of `problem`, `packing`,
// `config` and their two kernels.
#pragma once

#include <cuda_runtime.h>

#include <string>

#include "tile/encode_map.hpp"

namespace {

thread_local std::string last_error;
void* workspace = nullptr;
int multiprocessors = 0;
MapEncoder encoder{};

struct Failure {
  std::string message;
};

void check(cudaError_t status) {
  if (status != cudaSuccess) throw Failure{cudaGetErrorString(status)};
}

template <class Work>
int reporting_errors(Work work) {
  try {
    work();
  } catch (const Failure& failure) {
    last_error = failure.message;
    return 1;
  }
  last_error.clear();
  return 0;
}

template <class Function>
void find_in_driver(Function*& function, const char* name) {
  cudaDriverEntryPointQueryResult found{};
  check(cudaGetDriverEntryPointByVersion(name, reinterpret_cast<void**>(&function), 12000,
                                         cudaEnableDefault, &found));
}

TensorMap encode(const MapSpec& spec) {
  TensorMap map;
  if (encoder.encode(map, spec) != CUDA_SUCCESS) throw Failure{"TMA cannot describe a tensor"};
  return map;
}

}  // namespace

// Prepares the current GPU. Call it once. Returns 0 on success.
extern "C" int init() {
  return reporting_errors([] {
    int gpu = 0;
    check(cudaGetDevice(&gpu));
    check(cudaFuncSetAttribute(conv_kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                               config.shared_bytes()));
    const i64 bytes = plan_packing(config.layer, packing, problem, nullptr).pack.bytes();
    if (bytes > 0 && workspace == nullptr) check(cudaMalloc(&workspace, bytes));
    check(cudaDriverGetVersion(&encoder.driver_version));
    find_in_driver(encoder.tiled, "cuTensorMapEncodeTiled");
    find_in_driver(encoder.im2col, "cuTensorMapEncodeIm2col");
    check(cudaDeviceGetAttribute(&multiprocessors, cudaDevAttrMultiProcessorCount, gpu));
  });
}

// Queues the convolution on `stream`. Returns 0 on success.
extern "C" int call(const void* x, const void* weight, void* out, void* stream) {
  return reporting_errors([=] {
    if (multiprocessors == 0) throw Failure{"init() has not succeeded"};
    ConvParams params = problem;
    params.x.data = const_cast<void*>(x);
    params.weight.data = const_cast<void*>(weight);
    params.out.data = out;
    for (const void* tensor : {params.x.data, params.weight.data, out}) {
      if (tensor == nullptr || bit_cast<u64>(tensor) % 16 != 0) {
        throw Failure{"x, weight and out must be device memory, aligned to 16 bytes"};
      }
    }

    const auto queue = static_cast<cudaStream_t>(stream);
    const Packed packed = plan_packing(config.layer, packing, params, workspace);
    if (packed.pack.blocks() > 0) {
      pack_kernel<<<packed.pack.blocks(), pack_threads, 0, queue>>>(packed.pack);
    }
    conv_kernel<<<config.blocks(packed.conv.extent, multiprocessors), config.block_threads(),
                  config.shared_bytes(), queue>>>(kernel_params(config, packed.conv, encode));
    check(cudaGetLastError());
  });
}

// Why this thread's last init() or call() failed, or an empty string.
extern "C" const char* get_last_error() { return last_error.c_str(); }
