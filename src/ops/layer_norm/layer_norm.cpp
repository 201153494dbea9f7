#include "ops/layer_norm/layer_norm.hpp"

namespace vicino::ops {

LayerNorm::LayerNorm(const Args<TensorView>& args)
    : rows(kernels::Normalization::layer_norm, args.x, -1, args.dtype, args.out) {
  device = args.x.device;
  outputs = {rows.out};
  const auto check = [&](const Maybe<TensorView>& tensor, const char* name) {
    if (!tensor) return tensor;
    check_floating(tensor->dtype, name);
    check_like(*tensor, name, {nullptr, tensor->dtype, {rows.length}, device}, "x");
    check_count(*tensor, name);
    return tensor;
  };
  rows.weight = check(args.weight, "weight");
  rows.bias = check(args.bias, "bias");
  if (!(args.epsilon >= 0)) fail_value("epsilon is ", args.epsilon, "; it must be 0 or more");
  rows.epsilon = args.epsilon;
}

void LayerNorm::on_cpu(Buffers& buffers) const { rows.on_cpu(buffers.output(0)); }

Prepared LayerNorm::plan(const Limits& /*limits*/) const { return rows.plan(); }

}  // namespace vicino::ops
