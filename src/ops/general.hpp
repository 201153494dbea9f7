// The operators that the engine runs between Vicino's own. They have no binding and no gradient.
#pragma once

#include "ops/operator_list.hpp"
#include "ops/pointwise/pointwise.hpp"
#include "ops/pool2d/pool2d.hpp"
#include "ops/put/put.hpp"
#include "ops/reduce/reduce.hpp"
#include "ops/residual_norm/residual_norm.hpp"
#include "ops/softmax/softmax.hpp"
#include "ops/take/take.hpp"
#include "ops/topk/topk.hpp"
#include "ops/upsample2d/upsample2d.hpp"

namespace vicino::ops {

using GeneralOperators = OperatorList<Pointwise, Reduction, Softmax, LayerNorm, ResidualNorm,
                                      Pool2d, Upsample2d, TopK, Take, Put>;

}  // namespace vicino::ops
