#pragma once

#include "vicino/attention.hpp"
#include "vicino/boxes.hpp"
#include "vicino/conv.hpp"
#include "vicino/device_buffer.hpp"
#include "vicino/error.hpp"
#include "vicino/kernel.hpp"
#include "vicino/mlp.hpp"
#include "vicino/network.hpp"
#include "vicino/points.hpp"
#include "vicino/tensor.hpp"
#include "vicino/voxels.hpp"
