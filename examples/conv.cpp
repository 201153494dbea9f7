// Convolves a 3x3 image of ones with a 3x3 filter of ones, on the CPU.
#include <iostream>
#include <vector>

#include "vicino/typed.hpp"

int main() try {
  const std::vector<float> ones(9, 1);
  const vicino::TensorView image = vicino::View(ones.data(), {1, 1, 3, 3}).input();
  const vicino::ConvInputs inputs{.x = image, .weight = image};
  const vicino::ConvOptions options{.padding = {1, 1}, .activation = vicino::Activation::relu};

  vicino::TensorView out = vicino::conv2d_output(inputs, options);
  std::vector<float> values(out.shape[0] * out.shape[1] * out.shape[2] * out.shape[3]);
  out.data = values.data();
  vicino::conv2d(inputs, out, options);
  for (const float value : values) std::cout << value << ' ';
  std::cout << '\n';
} catch (const vicino::Error& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
