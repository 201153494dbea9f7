#pragma once

#include "vicino/device_buffer.hpp"
#include "vicino/error.hpp"
#include "vicino/points.hpp"
#include "vicino/tensor.hpp"
