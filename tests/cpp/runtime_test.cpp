// Finding NVRTC, choosing a target, cache keys and contexts.
#include <fstream>
#include <set>
#include <sstream>
#include <thread>

#include "base/packages.hpp"
#include "call/limits.hpp"
#include "cuda/advice.hpp"
#include "cuda/compiler.hpp"
#include "cuda/gpu.hpp"
#include "pool_case.hpp"

namespace vicino::test {
namespace {

namespace fs = std::filesystem;
using kernels::Type;

std::string target(int gpu, int code_path, int driver, int nvrtc) {
  const std::vector<int> archs = nvrtc < 12080 ? std::vector{70, 75, 80, 86, 87, 89, 90}
                                               : std::vector{75, 80, 86, 87, 89, 90, 100, 101, 120};
  const bool tegra = gpu == 87 || gpu == 110;
  return cuda::choose_target({gpu, code_path, tegra}, driver, nvrtc, archs).name();
}

TEST(Target, MachineCodeWhereItRuns) {
  EXPECT_EQ(target(90, 90, 13000, 13000), "sm_90a");
  EXPECT_EQ(target(86, 86, 12020, 12090), "sm_86");  // the driver is older than NVRTC
  EXPECT_EQ(target(103, 103, 13000, 12080), "sm_100");
  EXPECT_EQ(target(89, 80, 13000, 13000), "sm_80");
}

TEST(Target, PtxForAGpuNewerThanTheCode) {
  EXPECT_EQ(target(120, 120, 13000, 12040), "compute_90");
  EXPECT_EQ(target(90, 75, 13000, 13000), "compute_75");
}

TEST(Target, ATegraSharesMachineCodeWithNoOther) {
  EXPECT_EQ(target(87, 87, 12060, 12060), "sm_87");
  EXPECT_EQ(target(87, 80, 12060, 12060), "compute_80");
  EXPECT_EQ(target(110, 110, 13000, 12080), "compute_101");
}

TEST(Limits, ServeEveryArchitectureThatNvrtcKnows) {
  EXPECT_TRUE(fails_with(Error::Kind::value, "knows only sm_75, sm_80", [] { limits_of(99); }));
  for (const int arch : cuda::compiler_info().archs) {
    if (arch < 75) continue;
    EXPECT_GE(limits_of(arch).shared_bytes, 64 << 10);
  }
}

TEST(Target, OtherwiseAnErrorWithBothVersions) {
  for (const char* text : {"NVRTC 13.0", "CUDA 12.4 driver"}) {
    EXPECT_TRUE(fails_with(Error::Kind::runtime, text, [] { target(80, 80, 12040, 13000); }));
  }
  EXPECT_TRUE(fails_with(Error::Kind::runtime, "NVRTC 13.2", [] { target(90, 75, 13000, 13020); }));
  EXPECT_TRUE(fails_with(Error::Kind::runtime, "Turing", [] { target(70, 70, 12040, 12040); }));
}

TEST(Target, VicinoArch) {
  EXPECT_EQ(cuda::choose_code_path(90, ""), 90);
  EXPECT_EQ(cuda::choose_code_path(90, "sm_90a"), 90);
  EXPECT_EQ(cuda::choose_code_path(90, "sm_75"), 75);
  for (const char* setting : {"sm_89", "75", "sm_75 --x"}) {
    EXPECT_TRUE(fails_with(Error::Kind::value, "VICINO_ARCH",
                           [&] { cuda::choose_code_path(86, setting); }));
  }
}

TEST(Target, AdviceNamesCodeThatTheGpuRunsWithoutACompiler) {
  EXPECT_EQ(cuda::advice_to_export({89, 86}), "Export it again with archs=[\"sm_86\"]");
  EXPECT_TRUE(cuda::advice_to_export({90, 75}).starts_with(
      "Export it again with archs=[\"sm_90\"], and unset VICINO_ARCH"));
}

cuda::Program small_program(Type type = Type::float32) {
  return write_program("lift/lift.cuh", literal(type), "LiftParams", {{"lift_pixels", 256}}, 0);
}

TEST(CacheKey, CoversAProgramsOwnHeadersAndNoOthers) {
  const auto names_in = [](const std::string& source) {
    std::vector<std::string> names;
    for (const cuda::SourceFile* file : cuda::headers_of(source)) names.emplace_back(file->name);
    return names;
  };
  const std::vector names = names_in(small_program().source);
  EXPECT_EQ(names.front(), "types.hpp");
  EXPECT_EQ(names.back(), "lift/lift.cuh");
  EXPECT_EQ(std::ranges::count(names, "ptx/launch.cuh"), 1);
  EXPECT_EQ(std::ranges::count(names, "tile/tile.hpp"), 0);
  EXPECT_EQ(names_in("#  include <types.hpp>"), names_in("#include \"types.hpp\""));

  const auto stamp = [](const std::string& source) {
    return cuda::stamped(source).substr(source.size());
  };
  EXPECT_EQ(stamp(small_program().source), stamp(small_program(Type::float64).source));
  EXPECT_NE(stamp(small_program().source), stamp("#include \"index/sort.cuh\""));
}

TEST(Compiler, KeysTellProgramsTargetsAndCompilersApart) {
  const cuda::Program other = small_program(Type::float64);
  const std::set keys{
      cuda::cache_key(small_program(), {80, false}), cuda::cache_key(small_program(), {80, true}),
      cuda::cache_key(small_program(), {86, false}), cuda::cache_key(other, {80, false})};
  EXPECT_EQ(keys.size(), 4U);
  EXPECT_TRUE(keys.begin()->starts_with(concat("nvrtc ", cuda::compiler_info().version, ' ')));
}

TEST(Compiler, ErrorsCarryTheLog) {
  EXPECT_TRUE(fails_with(Error::Kind::runtime, "\"nonsense\" is undefined",
                         [] { cuda::compile({"int f() { return nonsense; }", {}}, {80, true}); }));
}

// NVRTC is loaded once a process, so these tests run in a fresh one.
class FreshProcess : public testing::Test {
 protected:
  void SetUp() override { GTEST_FLAG_SET(death_test_style, "threadsafe"); }
  void TearDown() override { GTEST_FLAG_SET(death_test_style, "fast"); }
};

// Lays the NVRTC in ORIGINAL out as its wheel does, compiles, and says where the built-ins came
// from.
void compile_from_a_wheel(const char* layout) {
  bool found = false;
  {
    const TemporaryFolder packages;
    const fs::path original = std::getenv("ORIGINAL");
    const fs::path folder = packages.path / layout;
    fs::create_directories(folder);
    for (const fs::path& file : fs::directory_iterator(original)) {
      const std::string name = file.filename();
      if (name.starts_with("libnvrtc.so.") || name.starts_with("libnvrtc-builtins.so.")) {
        fs::copy_file(file, folder / name);
      }
    }
    unsetenv("VICINO_NVRTC");
    set_package_folders({packages.path});
    cuda::compile(small_program(), {80, false});
    std::ostringstream maps;
    maps << std::ifstream("/proc/self/maps").rdbuf();
    found = maps.str().find((folder / "libnvrtc-builtins").string()) != std::string::npos;
  }
  _exit(found ? 0 : 1);
}

TEST_F(FreshProcess, NvrtcFromWheelsFindsItsBuiltins) {
  if (std::getenv("ORIGINAL") == nullptr) {
    setenv("ORIGINAL", cuda::compiler_info().file.parent_path().c_str(), 1);
  }
  EXPECT_EXIT(compile_from_a_wheel("nvidia/cu13/lib"), testing::ExitedWithCode(0), "");
  EXPECT_EXIT(compile_from_a_wheel("nvidia/cuda_nvrtc/lib"), testing::ExitedWithCode(0), "");
}

void load_a_missing_nvrtc() {
  setenv("VICINO_NVRTC", "/no/such/libnvrtc.so", 1);
  _exit(fails_with(Error::Kind::runtime, "VICINO_NVRTC", cuda::compiler_info) ? 0 : 1);
}

TEST_F(FreshProcess, AWrongNvrtcSettingIsNamed) {
  EXPECT_EXIT(load_a_missing_nvrtc(), testing::ExitedWithCode(0), "");
}

void compile_and_ask_the_driver() {
  cuda::compile(small_program(), {80, false});
  int count = 0;
  const cuda::Driver driver{dlopen("libcuda.so.1", RTLD_NOW)};
  _exit(driver.cuDeviceGetCount(&count) == CUDA_ERROR_NOT_INITIALIZED ? 0 : 1);
}

TEST_F(FreshProcess, GpuIsNotStartedByCompiling) {
  if (cuda::driver_version() == 0) GTEST_SKIP() << "no driver";
  EXPECT_EXIT(compile_and_ask_the_driver(), testing::ExitedWithCode(0), "");
}

TEST(GpuContext, ANewThreadGetsOneAndGivesItBack) {
  VICINO_NEEDS_GPU();
  std::thread([] {
    PoolCase call = random_case(2, 1);
    PoolCase::Result result = call.blank_result();
    const Device gpu = Device::cuda();
    const Clouds points = call.points.on(gpu);
    const Clouds queries = call.queries.on(gpu);
    const TensorView features = call.features.on(gpu);
    const DeviceBuffer workspace(gpu, 1 << 22);
    ball_pool(points, queries, features, call.radius,
              {result.values.on(gpu), result.counts.on(gpu)}, call.options,
              {.workspace = workspace.data(), .workspace_size = workspace.size()});
    call.expect_right(result);
    CUcontext current = nullptr;
    cuda::driver().cuCtxGetCurrent(&current);
    EXPECT_EQ(current, nullptr);
  }).join();
}

}  // namespace
}  // namespace vicino::test
