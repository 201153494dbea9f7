#include "ops/channel_maps/channel_maps.hpp"

#include <bit>

#include "ops/product_type.hpp"

namespace vicino::ops {
namespace {

using namespace kernels;

constexpr int max_channels = 1 << 24;
constexpr int max_stride = 1 << 28;
constexpr int max_size = 1 << 30;  // of the output

// Every GPU takes 4 KiB of parameters.
constexpr int params_bytes = std::min<int>(4096, sizeof(Launch::Params) - sizeof(BatchChecks));
using Params = ChannelMapParams<params_bytes>;

struct List {
  const char* name;
  const std::vector<Maybe<TensorView>>& vectors;
};

// In ChannelMap::Term's order.
std::array<List, ChannelMap::terms> lists_of(const ChannelMapsArgs<TensorView>& args) {
  return {{{"bias", args.bias},
           {"mean", args.mean},
           {"variance", args.variance},
           {"weight", args.weight},
           {"shift", args.shift},
           {"gain", args.gain}}};
}

ChannelVector check_vector(const TensorView& vector, const char* name, int channels,
                           Device device) {
  const Type type = check_product_type(vector, name);
  check_like(vector, name, TensorView(nullptr, vector.dtype, {channels}, device),
             "the first vector");
  const int stride = check_size(channels > 1 ? vector.strides[0] : 0, "a vector's stride",
                                -max_stride, max_stride);
  const auto address = std::bit_cast<std::array<u32, 2>>(vector.data);
  return {{address[0], address[1]}, stride * 4 + static_cast<int>(type)};
}

}  // namespace

std::vector<TensorView> ChannelMaps::layouts(const Args<TensorView>& args) {
  std::int64_t size = 0;
  for (const std::int64_t channels : args.channels)
    size += 2 * round_up(check_size(channels, "channels", 1, max_channels), 4);
  check_size(size, "the number of scales and shifts", 0, max_size);
  for (const List& list : lists_of(args)) {
    for (const Maybe<TensorView>& vector : list.vectors) {
      if (vector) return {layout(*vector, 0, {size}, DType::float32)};
    }
  }
  fail_value("channel_maps has no vector; it needs at least one");
}

ChannelMaps::ChannelMaps(const Args<TensorView>& args) {
  outputs = layouts(args);
  device = outputs[0].device;
  const auto check_length = [&](const char* name, std::size_t length) {
    if (length != args.channels.size())
      fail_value(name, " has ", length, " entries, but channels has ", args.channels.size());
  };
  const auto lists = lists_of(args);
  for (const List& list : lists) check_length(list.name, list.vectors.size());
  check_length("epsilon", args.epsilon.size());

  u32 first_output = 0;
  for (std::size_t i = 0; i < args.channels.size(); ++i) {
    auto& [map, vectors] = entries.emplace_back();
    map.first_output = first_output;
    map.channels = static_cast<int>(args.channels[i]);
    map.epsilon = static_cast<float>(args.epsilon[i]);
    for (int term = 0; term < ChannelMap::terms; ++term) {
      const Maybe<TensorView>& vector = lists.at(term).vectors[i];
      if (!vector) continue;
      map.present |= 1 << term;
      vectors.push_back(check_vector(*vector, lists.at(term).name, map.channels, device));
    }
    first_output += 2 * map.pitch();
  }
}

void ChannelMaps::on_cpu(Buffers& buffers) const {
  for (const auto& [map, vectors] : entries) {
    for (int channel = 0; channel < map.pitch(); ++channel)
      map.write(vectors.data(), channel, buffers.output<float>(0));
  }
}

Prepared ChannelMaps::plan(const Limits& /*limits*/) const {
  static const std::string type = concat("ChannelMapParams<", params_bytes, '>');
  const cuda::Module& module = instantiate("product/channel_maps.cuh", params_bytes, type.c_str(),
                                           {{"channel_maps", channel_map_threads}});
  Prepared call = blank();
  for (auto entry = entries.begin(); entry != entries.end();) {
    Params params{};
    int maps = 0;
    int vectors = 0;
    int widest = 0;
    for (; entry != entries.end() && maps < Params::most_maps &&
           vectors + std::ssize(entry->vectors) <= Params::most_vectors;
         ++entry, ++maps) {
      params.maps[maps] = entry->map;
      params.maps[maps].first_vector = vectors;
      for (const ChannelVector& vector : entry->vectors) params.vectors[vectors++] = vector;
      widest = std::max(widest, entry->map.pitch());
    }
    call.launch({module}, {ceil_div(widest, channel_map_threads), channel_map_threads, maps},
                [params](const Buffers& buffers) {
                  Params bound = params;
                  bound.out = buffers.output<float>(0);
                  return bound;
                });
  }
  return call;
}

}  // namespace vicino::ops
