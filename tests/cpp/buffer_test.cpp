#include "cpu/buffer.hpp"

#include <gtest/gtest.h>

namespace vicino::cpu {
namespace {

TEST(Buffer, AFreedBlockServesOneLaterRequestOfAboutItsSize) {
  constexpr std::size_t size = 40 << 20;
  take_block(size).reset();
  const Block again = take_block(size - 1000);
  const Block another = take_block(size - 1000);
  EXPECT_EQ(again.get_deleter().size, size);
  EXPECT_EQ(another.get_deleter().size, size - 1000);
}

TEST(Buffer, OldBlocksMakeWayForNewOnes) {
  take_block(20 << 20).reset();
  take_block(50 << 20).reset();
  EXPECT_EQ(take_block(19 << 20).get_deleter().size, 19U << 20);
}

}  // namespace
}  // namespace vicino::cpu
