// The matrix products that only the engine runs, and what their epilogues need.
#pragma once

#include "ops/attention/attention.hpp"
#include "ops/batched_product/batched_product.hpp"
#include "ops/channel_maps/channel_maps.hpp"
#include "ops/linear/linear.hpp"
#include "ops/narrow_block/narrow_block.hpp"
#include "ops/operator_list.hpp"

namespace vicino::ops {

using ProductOperators =
    OperatorList<ChannelMaps, Linear, BatchedProduct, DenseAttention, BlockHead, BlockTail>;

}  // namespace vicino::ops
