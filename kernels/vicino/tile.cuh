// All that a kernel for vicino::Kernel needs. docs/tiles.md describes it.
#pragma once

#include "ptx/atomic.cuh"
#include "tile/pipeline.cuh"
#include "tile/rows.cuh"
#include "user/parameters.cuh"
#include "user/store.cuh"
