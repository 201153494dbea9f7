// Prints the boxes that an exported detector finds in a sweep. train_detector.py writes both.
// Usage: detect detector.vicino sweep.bin [cuda]
#include <cstdio>
#include <fstream>
#include <vicino/typed.hpp>

int main(int count, char** words) try {
  if (count < 3) throw std::invalid_argument("usage: detect detector.vicino sweep.bin [cuda]");
  const auto device = count > 3 ? vicino::Device::cuda() : vicino::Device::cpu();
  vicino::Runner runner(vicino::Network::load(words[1], device));

  // As KITTI stores them: x, y, z and reflectance, in float32.
  const auto rows = static_cast<std::int64_t>(std::filesystem::file_size(words[2]) / 16);
  std::vector<std::array<float, 4>> points(rows);
  std::ifstream(words[2], std::ios::binary).read(reinterpret_cast<char*>(points.data()), 16 * rows);

  // The points are on the host, so the results come back there.
  const auto& outputs = runner.run({vicino::view(points)});
  const auto* box = static_cast<const float*>(outputs[0].data);
  const auto* scores = static_cast<const float*>(outputs[1].data);
  for (std::int64_t i = 0; i < outputs[0].shape[0]; ++i, box += 7) {
    std::printf("car at (%.1f, %.1f), %.1f x %.1f m, yaw %.2f, score %.2f\n", box[0], box[1],
                box[3], box[4], box[6], scores[i]);
  }
} catch (const std::exception& error) {
  (void)std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
