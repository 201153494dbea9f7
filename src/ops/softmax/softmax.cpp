#include "ops/softmax/softmax.hpp"

namespace vicino::ops {

using kernels::Normalization;

Softmax::Softmax(const Args<TensorView>& args)
    : rows(args.log ? Normalization::log_softmax : Normalization::softmax, args.x, args.axis,
           args.dtype, args.out) {
  device = args.x.device;
  outputs = {rows.out};
}

void Softmax::on_cpu(Buffers& buffers) const { rows.on_cpu(buffers.output(0)); }

Prepared Softmax::plan(const Limits& /*limits*/) const { return rows.plan(); }

}  // namespace vicino::ops
