#include "cuda/bundle.hpp"

#include <fstream>

#include "cuda/compiler.hpp"
#include "support.hpp"

namespace vicino::test {
namespace {

using cuda::Bundle;
using namespace std::string_literals;

// As format 1 was released. It must always open.
const char* const format_1 =
    "vicino bundle 1\n4ac69727e3698d18\n87 12040 2\n6\ntools\n1\na3\n\n\n\n1\nb0\n";

const char* const source = "#include \"types.hpp\"\n";

Bundle read(const std::string& bytes) {
  const TemporaryFolder folder;
  std::ofstream(folder.path / "bundle", std::ios::binary) << bytes;
  return Bundle::read(folder.path / "bundle");
}

TEST(Bundle, Format1Opens) {
  const Bundle bundle = read(format_1);
  EXPECT_EQ(bundle.arch, 87);
  EXPECT_EQ(bundle.nvrtc_version, 12040);
  EXPECT_EQ(bundle.toolchain, "tools\n");
  EXPECT_EQ(bundle.cubins, (std::map<std::string, std::string>{{"a", "\n\n\n"}, {"b", ""}}));
  EXPECT_EQ(bundle.bytes(), format_1);
}

TEST(Bundle, AnyBytesComeBack) {
  const Bundle bundle{90, 13000, " 1", {{"7\n", "\0\xff 12"s}}};
  EXPECT_EQ(read(bundle.bytes()).cubins, bundle.cubins);
}

TEST(Bundle, DamageAndLaterFormatsAreRefused) {
  const std::string whole = format_1;
  for (std::size_t at = 0; at < whole.size(); ++at) {
    std::string changed = whole;
    changed[at] ^= 4;
    EXPECT_TRUE(fails_with(Error::Kind::runtime, "bundle", [&] { read(changed); })) << at;
    EXPECT_TRUE(fails_with(Error::Kind::runtime, "bundle", [&] { read(whole.substr(0, at)); }))
        << at;
  }
  EXPECT_TRUE(fails_with(Error::Kind::runtime, "has format 2", [] { read("vicino bundle 2\n"); }));
}

TEST(Bundle, KernelsWhoseHeadersAreUnchangedStillServe) {
  const Bundle bundle{
      80,
      13000,
      "",
      {{cuda::stamped(source), ""}, {std::string(source) + "// headers 0123\n", ""}}};
  EXPECT_EQ(bundle.current(), 1);
  EXPECT_EQ(bundle.mismatch({80, 80}, 13000), "");
}

TEST(Bundle, ItSaysWhereItCannotRun) {
  const Bundle bundle{80, 13000, "", {{cuda::stamped(source), ""}}};
  EXPECT_EQ(bundle.mismatch({86, 86}, 13020), "");
  EXPECT_TRUE(bundle.mismatch({90, 80}, 13000).starts_with("it is for sm_80"));
  EXPECT_TRUE(bundle.mismatch({80, 75}, 13000).starts_with("it is for sm_80"));
  EXPECT_TRUE(bundle.mismatch({80, 80}, 12080).ends_with("CUDA 12.8"));
  EXPECT_TRUE(bundle.mismatch({87, 87, true}, 13000).starts_with("it is for sm_80"));
  const Bundle of_tegra{87, 13000, "", {{cuda::stamped(source), ""}}};
  EXPECT_EQ(of_tegra.mismatch({87, 87, true}, 13000), "");
  EXPECT_TRUE(of_tegra.mismatch({89, 89}, 13000).starts_with("it is for sm_87"));
  EXPECT_TRUE(read(format_1).mismatch({87, 87}, 13000).ends_with("other kernels"));
}

}  // namespace
}  // namespace vicino::test
