// A fixture that runs for each architecture and floating type. It needs NVRTC, but no GPU.
#pragma once

#include <gtest/gtest.h>

#include <algorithm>
#include <set>

#include "call/prepared.hpp"
#include "cuda/compiler.hpp"

namespace vicino::test {

using Instance = std::tuple<int, DType>;

class Compile : public testing::TestWithParam<Instance> {
 protected:
  void SetUp() override {
    if (!std::ranges::binary_search(cuda::compiler_info().archs, std::get<0>(GetParam()))) {
      GTEST_SKIP() << "this NVRTC does not know the architecture";
    }
  }

  static void expect_compiles(const cuda::Program& program) {
    const std::string cubin = cuda::compile(program, {std::get<0>(GetParam()), false});
    EXPECT_TRUE(cubin.starts_with("\177ELF"));
    // Such a symbol is a template's argument that the kernel reads at run time; see `constant`.
    EXPECT_EQ(cubin.find("_ZTAX"), std::string::npos) << program.source;
    for (const std::string& kernel : program.kernels) {
      EXPECT_NE(cubin.find(kernel), std::string::npos);
    }
  }

  // Each of its programs that this test has not met yet.
  void expect_compiles(const Prepared& call) {
    for (const Launch* launch : call.launches()) {
      if (seen_.insert(&launch->kernel.module).second)
        expect_compiles(launch->kernel.module.program);
    }
  }

 private:
  std::set<const cuda::Module*> seen_;
};

}  // namespace vicino::test
