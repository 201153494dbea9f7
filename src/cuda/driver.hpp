// The CUDA driver, loaded at first use.
#pragma once

#include <cuda.h>

#include "cuda/library.hpp"

namespace vicino::cuda {

struct Driver {
  void* library;
  VICINO_FUNCTION(cuInit);
  VICINO_FUNCTION(cuDriverGetVersion);
  VICINO_FUNCTION(cuGetErrorName);
  VICINO_FUNCTION(cuGetErrorString);
  VICINO_FUNCTION(cuDeviceGet);
  VICINO_FUNCTION(cuDeviceGetCount);
  VICINO_FUNCTION(cuDeviceGetName);
  VICINO_FUNCTION(cuDeviceGetAttribute);
  VICINO_FUNCTION(cuDeviceTotalMem);
  VICINO_FUNCTION(cuDevicePrimaryCtxRetain);
  VICINO_FUNCTION(cuCtxGetCurrent);
  VICINO_FUNCTION(cuCtxPushCurrent);
  VICINO_FUNCTION(cuCtxPopCurrent);
  VICINO_FUNCTION(cuCtxSynchronize);
  VICINO_FUNCTION(cuThreadExchangeStreamCaptureMode);
  VICINO_FUNCTION(cuModuleLoadData);
  VICINO_FUNCTION(cuModuleGetFunction);
  VICINO_FUNCTION(cuFuncSetAttribute);
  VICINO_FUNCTION(cuLaunchKernelEx);
  VICINO_FUNCTION(cuStreamSynchronize);
  VICINO_FUNCTION(cuStreamCreate);
  VICINO_FUNCTION(cuStreamDestroy);
  VICINO_FUNCTION(cuStreamBeginCapture);
  VICINO_FUNCTION(cuStreamEndCapture);
  VICINO_FUNCTION(cuGraphInstantiateWithFlags);
  VICINO_FUNCTION(cuGraphLaunch);
  VICINO_FUNCTION(cuGraphDestroy);
  VICINO_FUNCTION(cuGraphExecDestroy);
  VICINO_FUNCTION(cuEventCreate);
  VICINO_FUNCTION(cuEventDestroy);
  VICINO_FUNCTION(cuEventRecord);
  VICINO_FUNCTION(cuMemsetD8Async);
  VICINO_FUNCTION(cuMemAlloc);
  VICINO_FUNCTION(cuMemFree);
  VICINO_FUNCTION(cuTensorMapEncodeTiled);
  VICINO_FUNCTION(cuTensorMapEncodeIm2col);
  VICINO_FUNCTION(cuMemcpyAsync);
  VICINO_FUNCTION(cuMemHostRegister);
  VICINO_FUNCTION(cuMemHostGetDevicePointer);
  VICINO_FUNCTION(cuStreamIsCapturing);
  VICINO_FUNCTION(cuCtxGetDevice);
  // Null before CUDA 12.4, which has no green contexts.
  decltype(::cuStreamGetGreenCtx)* green_context_of =
      reinterpret_cast<decltype(green_context_of)>(dlsym(library, "cuStreamGetGreenCtx"));
  decltype(::cuGreenCtxGetDevResource)* green_resource =
      reinterpret_cast<decltype(green_resource)>(dlsym(library, "cuGreenCtxGetDevResource"));
  // By its first name: the headers' choice needs a CUDA 12.8 driver.
  CUresult (*elapsed_time)(float*, CUevent, CUevent) =
      find_function<CUresult(float*, CUevent, CUevent)>(library, "cuEventElapsedTime");
};

// Starts CUDA. Throws if there is no driver or no GPU.
const Driver& driver();

bool has_driver();

// As in 13000 for CUDA 13.0, or 0 if there is no driver. Does not start CUDA.
int driver_version();

// Throws, saying that `action` failed and why, unless `result` is success.
void check(CUresult result, const char* action);

}  // namespace vicino::cuda
