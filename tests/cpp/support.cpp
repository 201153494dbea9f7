#include "support.hpp"

#include <cstring>
#include <functional>
#include <map>
#include <numeric>

#include "ptx/convert.hpp"

namespace vicino::test {

std::string why_no_gpu() {
  try {
    return cuda::gpu_count() == 0 ? "no GPU" : "";
  } catch (const Error& error) {
    if (error.kind() != Error::Kind::runtime) throw;
    return error.what();
  }
}

const cuda::Gpu& gpu_as(int code_path, int multiprocessors) {
  static std::map<std::pair<int, int>, cuda::Gpu> gpus;
  cuda::Gpu& gpu = gpus.try_emplace({code_path, multiprocessors}, 0).first->second;
  if (code_path != 0) gpu.code_path = code_path;
  if (multiprocessors != 0) gpu.multiprocessors = multiprocessors;
  gpu.overlaps_launches &= gpu.code_path >= 90;
  return gpu;
}

void run_plan(const Prepared& call, Buffers buffers, const cuda::Gpu* gpu) {
  Workspace workspace(call.device, call.workspace);
  buffers.execution = workspace.execution;
  call.run(buffers, gpu);
  workspace.memory.fetch();
}

Results::Results(const Prepared& call, int counted_axis) : views(call.outputs) {
  const auto allocate = [&](int number) {
    TensorView& view = views[number];
    tensors[number] = Tensor(view.dtype, {view.shape.begin(), view.shape.begin() + view.rank});
    return (view = tensors[number].on(call.device)).data;
  };
  Buffers buffers;
  for (int i = 0; i < std::ssize(views); ++i) {
    tensors.emplace_back(DType::int32, std::vector<std::int64_t>{0});
    buffers.outputs[i] = allocate(i);
  }
  buffers.allocate = [&](std::int64_t count) {
    views[0].shape[counted_axis] = count;
    return allocate(0);
  };
  run_plan(call, buffers);
  for (Tensor& tensor : tensors) tensor.fetch();
}

double ulp_of(DType dtype) {
  return std::array{0x1p-10, 0x1p-7, 0x1p-23, 0x1p-52}.at(static_cast<std::size_t>(dtype));
}

Tensor random_signs(Random& random, DType dtype, const std::vector<std::int64_t>& shape,
                    Tensor::Layout layout) {
  Tensor values(dtype, shape, layout);
  for (std::int64_t i = 0; i < values.size(); ++i) values.set(i, random.below(3) - 1);
  return values;
}

TemporaryFolder::TemporaryFolder() {
  std::string name = testing::TempDir() + "vicino-XXXXXX";
  path = mkdtemp(name.data());
}

TemporaryFolder::~TemporaryFolder() { std::filesystem::remove_all(path); }

Tensor::Tensor(DType dtype, const std::vector<std::int64_t>& shape, Layout layout) {
  std::vector<std::int64_t> allocated = shape;
  if (layout == Layout::padded_rows) allocated.back() += 2;
  view_ = TensorView(nullptr, dtype, allocated);
  std::int64_t elements = size();
  std::int64_t first = 0;
  const int last = view_.rank - 1;
  std::ranges::copy(shape, view_.shape.begin());
  if (layout == Layout::offset) {
    first = 1;
    ++elements;
  } else if (layout == Layout::columns_first) {
    view_.strides[last] = shape[last - 1];
    view_.strides[last - 1] = 1;
  } else if (layout == Layout::channels_last || layout == Layout::some_channels) {
    const std::int64_t pixel = shape[1] + (layout == Layout::some_channels ? 16 : 0);
    view_.strides = {shape[2] * shape[3] * pixel, 1, shape[3] * pixel, pixel};
    elements = shape[0] * view_.strides[0];
  } else if (layout == Layout::reversed && elements > 0) {
    first = (shape[last - 1] - 1) * shape[last];
    view_.strides[last - 1] *= -1;
  }
  start_ = first * size_of(dtype);
  bytes_.assign(elements * size_of(dtype), 0x7b);
}

std::int64_t Tensor::size() const {
  return std::accumulate(view_.shape.begin(), view_.shape.begin() + view_.rank, std::int64_t{1},
                         std::multiplies());
}

std::size_t Tensor::byte_offset(std::int64_t i) const {
  std::int64_t offset = 0;
  for (int axis = view_.rank - 1; axis >= 0; i /= view_.shape[axis--]) {
    offset += i % view_.shape[axis] * view_.strides[axis];
  }
  return start_ + offset * size_of(view_.dtype);
}

void Tensor::set(std::int64_t i, double value) {
  const auto put = [&](auto item) { std::memcpy(&bytes_[byte_offset(i)], &item, sizeof(item)); };
  if (view_.dtype == DType::int32) return put(static_cast<std::int32_t>(value));
  if (view_.dtype == DType::int8) return put(static_cast<std::int8_t>(value));
  if (view_.dtype == DType::int64) return put(static_cast<std::int64_t>(value));
  with_stored(kernel_type(view_.dtype), [&]<class T>(T) {
    put(kernels::narrow<T>(static_cast<kernels::Widened<T>>(value)));
  });
}

std::uint64_t Tensor::bits(std::int64_t i) const {
  std::uint64_t bits = 0;
  std::memcpy(&bits, &bytes_[byte_offset(i)], size_of(view_.dtype));
  return bits;
}

double Tensor::get(std::int64_t i) const {
  if (view_.dtype == DType::int8) return static_cast<std::int8_t>(bits(i));
  if (!is_floating(view_.dtype)) return static_cast<std::int32_t>(bits(i));
  return with_stored(kernel_type(view_.dtype), [&]<class T>(T) -> double {
    return kernels::widen(kernels::bit_cast<T>(static_cast<kernels::Bits<T>>(bits(i))));
  });
}

TensorView Tensor::on(Device device) {
  TensorView view = view_;
  view.device = device;
  view.data = bytes_.data() + start_;
  if (device.is_cuda()) {
    copy_ = std::make_unique<DeviceBuffer>(device, bytes_.size());
    copy_->upload(bytes_.data());
    view.data = static_cast<char*>(copy_->data()) + start_;
  }
  return view;
}

void Tensor::fetch() {
  if (copy_) copy_->download(bytes_.data());
}

}  // namespace vicino::test
