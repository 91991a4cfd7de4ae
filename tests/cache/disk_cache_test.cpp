#include "cache/disk_cache.hpp"

#include <atomic>
#include <random>
#include <thread>

#include "tests/support/support.hpp"

namespace kiln::core {
namespace {

using namespace test;

Entry entry_named(const std::string& name, const std::string& compiler = "one") {
  return {Digest::of(name), Digest::of(compiler), "{}", "binary of " + name};
}

// Caches that users already have must keep opening, so these bytes never change.
TEST(Entry, VersionOneIsExactlyThis) {
  using namespace std::string_literals;
  const std::string key(16, 'k');
  const std::string compiler(16, 'c');
  std::string bytes = "KILNENTR\1\0\0\0\0\0\0\0"s + key + compiler + "\2\0\0\0\0\0\0\0\3\0\0\0\0\0\0\0{}bin"s;
  bytes += Digest::of(bytes).raw();
  const Entry entry = decode_entry(bytes);
  EXPECT_EQ(entry.key.raw(), key);
  EXPECT_EQ(entry.compiler.raw(), compiler);
  EXPECT_EQ(entry.metadata, "{}");
  EXPECT_EQ(entry.binary, "bin");
  EXPECT_EQ(encode_entry(entry), bytes);
  bytes[8] = 2;
  EXPECT_THAT(error_of([&] { decode_entry(bytes); }), mentions("format version 2"));
}

TEST(Entry, EveryTruncationAndEveryFlippedBitIsNoticed) {
  const std::string good = encode_entry(entry_named("a"));
  for (std::size_t i = 0; i < good.size(); ++i) {
    EXPECT_ANY_THROW(decode_entry(good.substr(0, i)));
    for (int bit = 0; bit < 8; ++bit) {
      std::string bad = good;
      bad[i] = static_cast<char>(bad[i] ^ (1 << bit));
      EXPECT_ANY_THROW(decode_entry(bad));
    }
  }
  EXPECT_ANY_THROW(decode_entry(good + '\0'));
}

TEST(DiskCache, KeepsEachCompilersEntryApart) {
  const TempDir folder;
  const DiskCache cache(folder / "new/cache");
  const Entry first = entry_named("a", "one");
  const Entry second = entry_named("a", "two");
  EXPECT_FALSE(cache.find(first.key, std::nullopt));
  cache.publish(first);
  EXPECT_EQ(cache.find(first.key, first.compiler).value_or(Entry()).binary, first.binary);
  EXPECT_FALSE(cache.find(second.key, second.compiler));
  EXPECT_TRUE(cache.find(second.key, std::nullopt));
  cache.publish(second);
  EXPECT_EQ(cache.list().size(), 2);
}

TEST(DiskCache, MissesOnAnEntryUnderAnothersNameAndListsNoStrangers) {
  const TempDir folder;
  const DiskCache cache(folder.path());
  const Entry a = entry_named("a");
  const Entry b = entry_named("b");
  cache.publish(a);
  cache.publish(b);
  const fs::path path_of_b = cache.list(b.key.hex()).at(0).path;
  fs::rename(cache.list(a.key.hex().substr(0, 5)).at(0).path, path_of_b);
  folder.write(path_of_b.parent_path() / "notes.kiln", "mine");
  EXPECT_FALSE(cache.find(b.key, b.compiler));
  EXPECT_EQ(cache.list().size(), 1);
  cache.publish(b);
  EXPECT_EQ(cache.find(b.key, b.compiler).value_or(Entry()).binary, b.binary);
}

TEST(DiskCache, ReadersSeeAWholeEntryWhileWritersRace) {
  const TempDir folder;
  const DiskCache cache(folder.path());
  Entry entry = entry_named("a");
  entry.binary.assign(200000, 'x');
  cache.publish(entry);
  std::atomic<int> writing = 3;
  std::vector<std::jthread> writers(writing);
  for (std::jthread& writer : writers) {
    writer = std::jthread([&] {
      for (int i = 0; i < 20; ++i) cache.publish(entry, i % 2 == 0);
      --writing;
    });
  }
  do {
    ASSERT_TRUE(cache.find(entry.key, entry.compiler));
  } while (writing > 0);
  EXPECT_EQ(list_folder(fs::path(cache.list().at(0).path).parent_path()).size(), 1);
}

TEST(DiskCache, StaysUnderItsCapKeepsWhatIsUsedAndHasOneFileAnEntry) {
  const TempDir folder;
  constexpr std::uint64_t kCap = 100000;
  const DiskCache cache(folder.path(), CacheFolder::Origin::kNamed, kCap);
  const Entry hot = entry_named("hot");
  cache.publish(hot);
  std::mt19937 random(6);
  for (int i = 0; i < 300; ++i) {
    Entry entry = entry_named(std::to_string(i));
    entry.binary.resize(random() % 7000);
    cache.lock(entry.key, FileLock::for_seconds(0));
    cache.publish(entry);
    std::uint64_t bytes = 0;
    for (const CacheFile& file : cache.list()) {
      bytes += file.bytes;
      fs::last_write_time(file.path, fs::last_write_time(file.path) - std::chrono::minutes(1));
    }
    ASSERT_THAT(bytes, AllOf(::testing::Le(kCap), ::testing::Gt(i < 50 ? 0 : kCap * 8 / 10)));
    ASSERT_TRUE(cache.find(hot.key, hot.compiler, DiskCache::Access::kUse)) << i;
  }
  const auto files = std::ranges::count_if(fs::recursive_directory_iterator(folder.path()),
                                           [](const auto& item) { return item.is_regular_file(); });
  EXPECT_EQ(files, cache.list().size() + 1);
}

}  // namespace
}  // namespace kiln::core
