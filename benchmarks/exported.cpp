// Times an exported network that takes (N, C) float32 points, on a GPU. Each frame is a random 80%
// to 100% of the sweep's rows, and is already on the GPU.
// Usage: exported MODEL.vicino SWEEP.bin [FRAMES]
#include <algorithm>
#include <chrono>
#include <cstdio>
#include <fstream>
#include <random>
#include <vicino/vicino.hpp>

namespace {

template <class Work>
double microseconds_of(const Work& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  vicino::synchronize(vicino::Device::cuda());
  return std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start)
      .count();
}

}  // namespace

int main(int count, char** words) try {
  if (count < 3) throw std::invalid_argument("usage: exported MODEL.vicino SWEEP.bin [FRAMES]");
  const vicino::Device gpu = vicino::Device::cuda();
  std::vector<char> bytes(std::filesystem::file_size(words[2]));
  std::ifstream(words[2], std::ios::binary).read(bytes.data(), std::ssize(bytes));
  const vicino::DeviceBuffer points(gpu, bytes.size());
  points.upload(bytes.data());

  std::optional<vicino::Runner> runner;
  std::int64_t columns = 0;
  std::int64_t rows = 0;
  const auto run = [&](double share) {
    const auto kept = static_cast<std::int64_t>(share * rows);
    runner->run({{points.data(), vicino::DType::float32, {kept, columns}, gpu}});
  };
  const double loading = microseconds_of([&] {
    const auto network = vicino::Network::load(words[1], gpu);
    columns = network.inputs().at(0).shape.at(1);
    rows = std::ssize(bytes) / 4 / columns;
    runner.emplace(network);
    run(1);
  });
  for (int turn = 0; turn < 3; ++turn) run(1);
  const double back_to_back = microseconds_of([&] {
                                for (int turn = 0; turn < 200; ++turn) run(1);
                              }) /
                              200;

  const std::size_t held = runner->device_bytes();
  std::mt19937 random(0);  // NOLINT(cert-msc32-c,cert-msc51-cpp): every run times the same frames
  std::vector<double> times(count > 3 ? std::stoi(words[3]) : 10000);
  for (double& time : times)
    time = microseconds_of([&] { run(std::uniform_real_distribution(0.8, 1.0)(random)); });
  std::ranges::sort(times);
  std::printf("loading and the first frame: %.0f ms\nthe whole sweep, back to back: %.0f us\n",
              loading / 1e3, back_to_back);
  std::printf("one frame at a time: median %.0f us, 99.9th percentile %.0f us\n",
              times[times.size() / 2], times[times.size() * 999 / 1000]);
  std::printf("the runner's memory: %.0f MB before those frames, and %.0f MB after\n", held / 1e6,
              runner->device_bytes() / 1e6);
} catch (const std::exception& error) {
  (void)std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
