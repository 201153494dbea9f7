#include "cuda/disk_cache.hpp"

#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <fstream>

#include "support.hpp"

namespace vicino::test {
namespace {

namespace fs = std::filesystem;

class DiskCache : public testing::Test {
 protected:
  std::string fetch(const std::string& key = "key") {
    return cuda::load_or_build(folder.path, key, [&] {
      ++builds;
      return payload + key;
    });
  }

  std::vector<fs::path> entries() const {
    return {fs::directory_iterator(folder.path / "kernels"), fs::directory_iterator()};
  }

  // A child process that cannot write past 1,000 bytes fetches the entry.
  void fetch_on_a_small_disk(sighandler_t at_the_limit) {
    const rlimit limit{1000, 1000};
    const rlimit no_core{0, 0};
    setrlimit(RLIMIT_FSIZE, &limit);
    setrlimit(RLIMIT_CORE, &no_core);
    std::signal(SIGXFSZ, at_the_limit);
    _exit(fetch() == payload + "key" ? 0 : 1);
  }

  TemporaryFolder folder;
  const std::string payload = std::string(200'000, '\0') + "\n\r code";
  int builds = 0;
};

TEST_F(DiskCache, BuildsOnceForEachKey) {
  for (const std::string key : {"a", "b", "a", "b"}) EXPECT_EQ(fetch(key), payload + key);
  EXPECT_EQ(builds, 2);
}

TEST_F(DiskCache, TruncatedEntriesAreRebuilt) {
  fetch();
  const fs::path entry = entries().at(0);
  for (const auto size : {std::uintmax_t{0}, std::uintmax_t{30}, fs::file_size(entry) - 1}) {
    fs::resize_file(entry, size);
    EXPECT_EQ(fetch(), payload + "key");
  }
  fetch();
  EXPECT_EQ(builds, 4);
}

TEST_F(DiskCache, AlteredEntriesAreRebuilt) {
  fetch();
  for (const int position : {15, 20, 26, 100'000}) {  // version, key, checksum, payload
    std::fstream(entries().at(0), std::ios::in | std::ios::out).seekp(position).put('!');
    EXPECT_EQ(fetch(), payload + "key");
  }
  EXPECT_EQ(builds, 5);
}

TEST_F(DiskCache, AnotherKeysEntryIsAMiss) {
  fetch("a");
  const fs::path first = entries().at(0);
  fs::rename(first, folder.path / "a");
  fetch("b");
  fs::rename(folder.path / "a", entries().at(0));
  EXPECT_EQ(fetch("b"), payload + "b");
}

TEST_F(DiskCache, EightProcessesShareAColdCache) {
  std::array<pid_t, 8> children{};
  for (pid_t& child : children) {
    child = fork();
    if (child != 0) continue;
    for (int key = 0; key < 20; ++key) {
      if (fetch(std::to_string(key)) != payload + std::to_string(key)) _exit(1);
    }
    _exit(0);
  }
  for (const pid_t child : children) {
    int status = -1;
    waitpid(child, &status, 0);
    EXPECT_EQ(status, 0);
  }
  EXPECT_EQ(entries().size(), 20U);
  EXPECT_EQ(fetch("7"), payload + "7");
  EXPECT_EQ(builds, 0);
}

TEST_F(DiskCache, AWriterKilledHalfwayDoesNoHarm) {
  EXPECT_EXIT(fetch_on_a_small_disk(SIG_DFL), testing::KilledBySignal(SIGXFSZ), "");
  EXPECT_EQ(fetch(), payload + "key");
  EXPECT_EQ(fetch(), payload + "key");
  EXPECT_EQ(builds, 1);
}

TEST_F(DiskCache, AFullDiskLeavesNothingBehind) {
  EXPECT_EXIT(fetch_on_a_small_disk(SIG_IGN), testing::ExitedWithCode(0), "");
  EXPECT_TRUE(entries().empty());
}

TEST_F(DiskCache, WorksWithNowhereToWrite) {
  std::ofstream(folder.path / "file") << "not a folder";
  for (const fs::path& place : {folder.path / "file", fs::path()}) {
    EXPECT_EQ(cuda::load_or_build(place, "key", [] { return "built"; }), "built");
  }
}

}  // namespace
}  // namespace vicino::test
