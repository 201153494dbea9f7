// tests/data/detector-1.vicino has the format "vicino network 1". Every release must open it, so it
// is never written again. tests/python/exported.py has its model.
#include "network/network.hpp"

#include <algorithm>
#include <chrono>
#include <fstream>
#include <sstream>
#include <thread>

#include "base/environment.hpp"
#include "support.hpp"

namespace vicino::test {
namespace {

std::filesystem::path stored() { return VICINO_TEST_DATA "/detector-1.vicino"; }

std::vector<float> frame(std::int64_t rows) {
  std::mt19937 random(rows);
  std::vector<float> points(4 * rows);
  for (std::size_t i = 0; i < points.size(); ++i)
    points[i] = static_cast<float>(random() % 1000) / (i % 4 < 2 ? 125.0F : 500.0F);
  return points;
}

// The last output but one has the features of the sites.
std::vector<float> features_of(Runner& runner, std::int64_t rows) {
  const std::vector<float> points = frame(rows);
  const TensorView features = runner.run({{points.data(), DType::float32, {rows, 4}}}).at(2);
  const auto* first = static_cast<const float*>(features.data);
  return {first, first + element_count(features)};
}

void expect_near(const std::vector<float>& got, const std::vector<float>& wanted) {
  ASSERT_EQ(got.size(), wanted.size());
  for (std::size_t i = 0; i < got.size(); ++i) ASSERT_NEAR(got[i], wanted[i], 1e-4) << i;
}

std::string message_of(const std::function<void()>& work) {
  try {
    work();
  } catch (const Error& error) {
    return error.what();
  }
  return "";
}

class StoredNetwork : public OnDevice {};

TEST_P(StoredNetwork, GivesItsSampleAndFollowsFramesOfAnySize) {
  const Network network = Network::load(stored(), device());
  EXPECT_EQ(network.inputs().at(0).shape, (std::vector<std::int64_t>{-1, 4}));
  EXPECT_EQ(network.outputs().at(0).name, "output['boxes']");
  Runner runner(network, {.threads = 1});
  const network::Sample sample(network.data().contents);
  EXPECT_EQ(sample.difference(runner.run(sample.inputs)), "");
  EXPECT_NE(sample.difference(runner.run({{nullptr, DType::float32, {0, 4}}})), "");

  Runner on_cpu(Network::load(stored()));
  for (const int rows : {90, 95, 1, 700, 650, 0})
    expect_near(features_of(runner, rows), features_of(on_cpu, rows));
}

TEST_P(StoredNetwork, WithMaxRowsHoldsItsMemoryAndRefusesMore) {
  const Network network = Network::load(stored(), device());
  Runner runner(network, {.max_rows = {300, 200, 200, 20}});
  Runner on_cpu(Network::load(stored()));
  const std::size_t bytes = runner.device_bytes();
  EXPECT_EQ(bytes > 0, device().is_cuda());
  EXPECT_EQ(message_of([&] { features_of(runner, 301); }),
            "points has 301 rows, but max_rows allows 300; raise that, or leave it out");
  EXPECT_TRUE(
      message_of([&] { features_of(runner, 300); }).starts_with("the result of voxelize has 2"));
  for (const int rows : {200, 3}) expect_near(features_of(runner, rows), features_of(on_cpu, rows));
  EXPECT_EQ(runner.device_bytes(), bytes);
  EXPECT_NE(message_of([&] { Runner(network, {.max_rows = {1, 2}}); }), "");
}

TEST_P(StoredNetwork, ServesARunnerOnEachThread) {
  const Network network = Network::load(stored(), device());
  Runner first(network);
  const std::vector<float> wanted = features_of(first, 80);
  const auto work = [&] {
    Runner runner(network);
    for (int turn = 0; turn < 3; ++turn) expect_near(features_of(runner, 80), wanted);
  };
  const std::jthread other(work);
  work();
}

VICINO_ON_EACH_DEVICE(StoredNetwork, 1);

class DamagedNetwork : public testing::Test {
 protected:
  // Empty if it loads.
  std::string message_for(const std::string& content) const {
    std::ofstream(file, std::ios::binary) << content;
    return message_of([&] { Network::load(file); });
  }

  static bool says(const std::string& message, const char* words) {
    return message.find(words) != message.npos;
  }

  TemporaryFolder folder;
  std::filesystem::path file = folder.path / "model.vicino";
  std::string bytes = (std::ostringstream() << std::ifstream(stored()).rdbuf()).str();
};

TEST_F(DamagedNetwork, GetsAMessageThatSaysHow) {
  EXPECT_PRED2(says, message_of([&] { Network::load(file); }), "cannot be opened");
  for (const std::size_t size : {0UL, 5UL, 8UL, 500UL, bytes.size() - 1})
    EXPECT_PRED2(says, message_for(bytes.substr(0, size)), "is cut short");
  EXPECT_PRED2(says, message_for("PK\3\4 a checkpoint of torch's"), "is not a network");
  EXPECT_PRED2(says, message_for(std::string("\2\0\0\0\0\0\0\0{}", 10)), "is a safetensors file");
  std::string later = bytes;
  later.at(later.find("network 1") + 8) = '2';
  EXPECT_PRED2(says, message_for(later), "\"vicino network 2\", and this Vicino reads");
  bytes.back() ^= 1;
  EXPECT_PRED2(says, message_for(bytes), "is damaged: its checksum");
}

TEST_F(DamagedNetwork, NoChangedBitGoesUnnoticed) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 300; ++trial) {
    std::string changed = bytes;
    const std::size_t place = random() % (trial % 3 == 0 ? 16 : bytes.size());
    changed[place] = static_cast<char>(changed[place] ^ 1 << random() % 8);
    if (bytes[place] != ' ') {
      EXPECT_NE(message_for(changed), "") << place;
    }
  }
}

// Changes one number or one name in the graph.
void spoil(engine::Graph& graph, std::mt19937& random) {
  using namespace engine;
  const auto pick = [&](auto& all) -> auto& {
    return *std::next(all.begin(), random() % all.size());
  };
  constexpr std::array<std::int64_t, 8> numbers{-1, 0, 1, 2, 3, 5, 1000, INT64_MAX};
  const auto id = [&](std::size_t count) { return static_cast<int>(random() % (count + 2)) - 1; };
  Node& node = pick(graph.nodes);
  switch (random() % 10) {
    case 0: pick(graph.formulas).number = pick(numbers); return;
    case 1: pick(graph.values).dtype = static_cast<DType>(random() % 10); return;
    case 2: pick(graph.values).shape = pick(graph.values).shape; return;
    case 3: node.op = pick(graph.nodes).op; return;
    case 4: pick(node.outputs) = {id(graph.values.size())}; return;
    case 5: node.finds = id(graph.symbols.size()); return;
    case 6: node.arguments.erase(pick(node.arguments).first); return;
    default: break;
  }
  Argument* argument = &pick(node.arguments).second;
  if (const auto* items = argument->find<std::vector<Argument>>();
      items != nullptr && !items->empty())
    argument = const_cast<Argument*>(&pick(*items));
  if (argument->find<Value>() != nullptr) {
    *argument = Value{id(graph.values.size())};
  } else if (argument->find<Size>() != nullptr) {
    *argument = Size{id(graph.formulas.size())};
  } else {
    *argument = pick(numbers);
  }
}

// The checksum is right, so each change reaches the loader's checks, and the runner's.
TEST_F(DamagedNetwork, AWrongGraphIsRefusedOrRunsWithinBounds) {
  const network::Contents right = network::read(stored());
  const auto end = std::chrono::steady_clock::now() + std::chrono::minutes(2);
  const int trials = std::max(400, std::stoi("0" + environment("VICINO_TRIALS")));
  int refused = 0;
  for (int seed = 0; seed < trials; ++seed) {
    std::mt19937 random(seed);
    network::Contents contents = right;
    spoil(contents.graph, random);
    std::ofstream(file, std::ios::binary) << network::bytes_of(contents);
    const std::string message = message_of([&] {
      const Network network = Network::load(file);
      Runner runner(network, {.max_rows = {1000}});
      const std::vector<float> points = frame(50);
      runner.run({{points.data(), DType::float32, {50, 4}}});
    });
    refused += message.empty() ? 0 : 1;
  }
  EXPECT_GT(refused, trials / 2);
  EXPECT_LT(std::chrono::steady_clock::now(), end);
}

}  // namespace
}  // namespace vicino::test
