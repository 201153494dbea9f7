// Tuning a sparse layer, and which tile it gets otherwise.
#include <map>

#include "call/tunings.hpp"
#include "conv/plain.hpp"
#include "ops/sparse_conv/sparse_conv.hpp"
#include "tune/bench.hpp"
#include "tune/compare_params.hpp"

namespace vicino {
namespace {

using namespace kernels;

using Key = std::tuple<const Tunings*, Type, int, int, int, bool>;

std::mutex chosen_mutex;
std::map<Key, Tile> chosen;

// The epilogue makes little difference, so a layer has one tuning for all.
Key key_of(const SparseLayer& layer, const Limits& limits, bool few_rows) {
  return {limits.tunings, layer.type, layer.channels, layer.filters, layer.taps, few_rows};
}

std::string record_key(const Key& key) {
  const auto& [tunings, type, channels, filters, taps, few_rows] = key;
  return concat(tunings->machine(),
                cuda::stamped("#include \"sparse/hopper.cuh\"\n"
                              "#include \"sparse/narrow.cuh\"\n#include \"sparse/wide.cuh\"\n"),
                "sparse_conv ", literal(type), ' ', channels, ' ', filters, ' ', taps, ' ',
                few_rows);
}

TileConfig config_of(const Tile& tile) {
  return {tile.m, tile.n, tile.k, tile.stages, tile.threads};
}

// A bundle holds only the planner's tiles.
Tile first_choice(const SparseLayer& layer, const Limits& limits, bool few_rows) {
  const std::vector<Tile> tiles = ops::sparse_tiles(layer, limits, few_rows);
  if (limits.tunings->bundle() != nullptr) return tiles.front();
  const auto record = read_record(record_key(key_of(layer, limits, few_rows)));
  const auto tuned = std::ranges::find(tiles, record ? record->tile : TileConfig{}, config_of);
  return tuned != tiles.end() ? *tuned : tiles.front();
}

}  // namespace

Tile ops::chosen_tile(const SparseLayer& layer, const Limits& limits, bool few_rows) {
  if (limits.tunings == nullptr) return sparse_tiles(layer, limits, few_rows).front();
  const Key key = key_of(layer, limits, few_rows);
  const std::lock_guard lock(chosen_mutex);
  auto found = chosen.find(key);
  if (found == chosen.end())
    found = chosen.emplace(key, first_choice(layer, limits, few_rows)).first;
  return found->second;
}

// On the caller's map, and inputs of its own: -1, 0 and 1 to verify, and noise to time.
TileTuning ops::SparseConv::tune(const TuningProgress& progress) const {
  if (!device.is_cuda()) fail_value("features is on cpu; only a CUDA GPU has anything to tune");
  if (is_idle()) fail_value("the map has no output sites, so there is nothing to tune");
  const cuda::Gpu& gpu = cuda::gpu(device);
  const Limits limits = limits_of(gpu);
  tune::Bench bench(gpu);

  const auto elements = [&](i64 count) {
    return DeviceBuffer(device, (count + 1) * size_of(layer.type));
  };
  const std::array operands{elements(i64{params.pairs.inputs} * layer.channels),
                            elements(layer.weights()), elements(layer.filters),
                            elements(layer.finish.residual ? element_count(outputs[0]) : 0)};
  SparseConv copy = *this;
  copy.params.features = {operands[0].data(), layer.channels, 1};
  copy.params.weight = {{operands[1].data(), i64{layer.taps} * layer.channels, 1}, layer.channels};
  if (layer.finish.bias) copy.params.bias = {operands[2].data(), 0, 1};
  copy.params.residual = {operands[3].data(), layer.filters, 1};
  copy.params.out = bench.add_output(outputs[0]);
  const auto fill = [&](bool noise) {
    u32 seed = 0;
    for (const DeviceBuffer& operand : operands) {
      const VerifyParams all{
          {}, operand.data(), operand.size() / size_of(layer.type), ++seed, noise};
      bench.launch({instantiate("sparse/verify.cuh", layer.type, "VerifyParams",
                                {{"fill_operand", verify_threads}})},
                   &all);
    }
  };
  fill(false);
  bench.launch({instantiate("sparse/verify.cuh", layer, "SparseConvParams",
                            {{"plain_sparse_conv", verify_threads}})},
               &copy.params);

  const std::vector<Tile> tiles = sparse_tiles(layer, limits, has_few_rows(limits));
  const std::vector<tune::Outcome> outcomes = bench.race(
      static_cast<int>(tiles.size()), [&](int i) { return copy.plan_as(tiles[i], limits); }, fill,
      progress);
  TileTuning tuning{};
  for (const auto& [i, verdict, time, problem] : outcomes)
    tuning.trials.push_back({config_of(tiles[i]), verdict, time, problem});
  const auto& best = tuning.trials.front();
  if (best.verdict != ConvTrial::Verdict::right) {
    fail_runtime("tune_sparse_conv: no candidate was right. For ", best.config, ": ", best.problem);
  }
  const Key key = key_of(layer, limits, has_few_rows(limits));
  const std::lock_guard lock(chosen_mutex);
  chosen.insert_or_assign(key, tiles[outcomes.front().candidate]);
  tuning.stored = write_record(record_key(key), {"sparse", best.config}, best.microseconds);
  return tuning;
}

}  // namespace vicino
