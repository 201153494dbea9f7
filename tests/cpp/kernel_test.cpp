// Users' kernels: all that is decided before a launch. None of it needs a GPU.
#include "ops/kernel/kernel.hpp"

#include <bit>
#include <cstring>

#include "cuda/compiler.hpp"
#include "support.hpp"

namespace vicino::test {
namespace {

using namespace kernels;

constexpr auto wrong_value = Error::Kind::value;
constexpr auto wrong_type = Error::Kind::type;

const char* const every_kind = R"(
void f(Windows<tile, Window{3, 2, 1}> x, Matrix<tile, Operand::b> w, int i, float s, Tensor<float, 2> out) {})";

// Of that function, for one architecture.
struct Compiled {
  explicit Compiled(cuda::Target target)
      : tile(user::choose_tile({64, 32, 32, 2, 128}, DType::float16, limits_of(target.arch))),
        module(user::Source(every_kind, "f", {}).program(tile)),
        parameters(user::parameters_in(cuda::compile(module.program, target))) {}

  Prepared prepare(const KernelCall& call) const {
    return user::prepare_launch(call, "f", tile, module, parameters);
  }

  Tile tile;
  cuda::Module module;
  std::vector<Parameter> parameters;
};

KernelCall good_call() {
  return {{described({2, 9, 9, 64}, DType::float16), described({40, 576}, DType::float16), -7, 3,
           described({130, 40})}};
}

TEST(UserKernel, TheGpuChoosesTheMultiply) {
  const auto multiplier = [](int arch, DType dtype, int threads = 256) {
    return user::choose_tile({128, 128, 32, 1, threads}, dtype, limits_of(arch)).multiplier;
  };
  EXPECT_EQ(multiplier(75, DType::float16), Multiplier::mma);
  EXPECT_EQ(multiplier(75, DType::bfloat16), Multiplier::fma);
  EXPECT_EQ(multiplier(90, DType::bfloat16), Multiplier::wgmma);
  EXPECT_EQ(multiplier(90, DType::float16, 512), Multiplier::mma);
  EXPECT_EQ(multiplier(90, DType::int8), Multiplier::mma);
  EXPECT_EQ(multiplier(90, DType::float32), Multiplier::tf32x3);
  EXPECT_EQ(multiplier(86, DType::float32), Multiplier::fma);
  EXPECT_EQ(multiplier(120, DType::float16), Multiplier::mma);
}

TEST(UserKernel, ParametersAreReadFromMachineCodeAndFromPtx) {
  for (const cuda::Target target : {cuda::Target{90, false}, {80, true}}) {
    const std::vector parameters = Compiled(target).parameters;
    ASSERT_EQ(parameters.size(), 5U);
    EXPECT_EQ(parameters[0].window.axis(), (Axis{3, 2, 1}));
    EXPECT_EQ(parameters[1].box_rows, target.arch == 90 ? 32 : 0);
    EXPECT_EQ(parameters[2].type, Type::int32);
    EXPECT_EQ(parameters[3].kind, ParameterKind::number);
    EXPECT_EQ(parameters[4].written, 1);
  }
}

TEST(UserKernel, ArgumentsBecomeALaunch) {
  const Compiled kernel({75, false});
  const Prepared call = kernel.prepare(good_call());
  const Launch& launch = *call.launches().at(0);
  EXPECT_EQ(std::tuple(launch.shape.blocks, launch.shape.slices, launch.shape.layers),
            std::tuple(3, 2, 1));
  Launch::Params bytes;
  int elsewhere = 0;
  launch.write_params({{&elsewhere}}, {}, bytes);
  KernelArguments all;
  std::memcpy(&all, &bytes, sizeof(all));
  EXPECT_EQ(all.values[0].sizes[3], 64);
  EXPECT_EQ(static_cast<int>(all.values[2].bits), -7);
  EXPECT_EQ(all.values[3].bits, std::bit_cast<u32>(3.0F));
  EXPECT_EQ(all.values[4].bits, std::bit_cast<u64>(&elsewhere));
}

TEST(UserKernel, WrongArgumentsAreErrorsBeforeLaunch) {
  const Compiled kernel({75, false});
  const auto with = [&](int number, const auto& argument) {
    KernelCall call = good_call();
    call.arguments.resize(std::max(number + 1, 5), 0);
    call.arguments[number] = argument;
    return [&kernel, call] { kernel.prepare(call); };
  };
  const TensorView good = described({40, 576}, DType::float16);
  std::array<TensorView, 4> bad{good, good, good, good};
  bad[0].device = Device::cpu();
  bad[1].device = Device::cuda(1);
  bad[2].strides = {1, 40};
  bad[3].data = static_cast<char*>(good.data) + 2;
  EXPECT_TRUE(fails_with(wrong_type, "f takes 5 arguments, but got 6", with(5, 1)));
  EXPECT_TRUE(fails_with(wrong_value, "argument 2 of f is on cpu", with(1, bad[0])));
  EXPECT_TRUE(fails_with(wrong_value, "argument 2 of f is on cuda:1", with(1, bad[1])));
  EXPECT_TRUE(fails_with(wrong_value, "it must be contiguous", with(1, bad[2])));
  EXPECT_TRUE(fails_with(wrong_value, "aligned to 16 bytes", with(1, bad[3])));
  EXPECT_TRUE(
      fails_with(wrong_type, "is float32; it must be float16", with(1, described({40, 576}))));
  EXPECT_TRUE(fails_with(wrong_type, "is a number; it must be a tensor", with(1, 1)));
  EXPECT_TRUE(
      fails_with(wrong_value, "it must have 2 axes", with(1, described({576}, DType::float16))));
  EXPECT_TRUE(
      fails_with(wrong_value, "a multiple of 8", with(1, described({40, 9}, DType::float16))));
  EXPECT_TRUE(fails_with(wrong_value, "is empty", with(1, described({0, 576}, DType::float16))));
  EXPECT_TRUE(fails_with(wrong_value, "32, the tile's block_k",
                         with(0, described({2, 9, 9, 48}, DType::float16))));
  EXPECT_TRUE(fails_with(wrong_value, "at least 3 high",
                         with(0, described({2, 0, 9, 64}, DType::float16))));
  EXPECT_TRUE(fails_with(wrong_type, "is a float; it must be an integer", with(2, 1.5)));
  EXPECT_TRUE(fails_with(wrong_value, "it must fit in an int", with(2, std::int64_t{1} << 31)));
  EXPECT_TRUE(fails_with(wrong_type, "is a tensor; it must be a number", with(3, good)));
}

}  // namespace
}  // namespace vicino::test
