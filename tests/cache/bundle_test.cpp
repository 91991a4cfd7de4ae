#include <zstd.h>

#include <random>

#include "cache/bundle_writer.hpp"
#include "tests/support/support.hpp"

namespace kiln::core {
namespace {

using namespace test;
using namespace bundle_format;

Entry entry_numbered(std::uint64_t number) {
  return {Digest::of(std::to_string(number)), {}, "{}", std::string(number % 300, static_cast<char>(number))};
}

std::string bundle_of(const TempDir& folder, const std::vector<Entry>& entries, std::string_view tuned = {}) {
  BundleWriter writer;
  for (const Entry& entry : entries) writer.add(entry);
  writer.write(folder / "made", tuned);
  return contents_of(folder / "made");
}

void read_all_of(const std::string& path) {
  const Bundle bundle(path);
  bundle.tuned_rows();
  bundle.for_each_slot([&](const Bundle::Slot& slot) { bundle.entry_in(slot); });
}

// Bundles that users already have must keep opening, so this file never changes.
TEST(Bundle, OfVersionOneStillOpens) {
  const Bundle bundle(source_dir() / "tests/data/version1.kilnb");
  EXPECT_EQ(bundle.size(), 2);
  EXPECT_THAT(bundle.tuned_rows(), mentions("1,row_sum,cpu,", "THREADS=128"));
  std::vector<std::string> metadata;
  bundle.for_each_slot([&](const Bundle::Slot& slot) {
    metadata.push_back(bundle.find(slot.key).value_or(Entry()).metadata);
  });
  EXPECT_THAT(metadata, AllOf(::testing::SizeIs(2), Each(HasSubstr(R"("module":"row_sum")"))));
}

TEST(Bundle, FindsExactlyWhatWasAddedInAnyOrder) {
  const TempDir folder;
  std::mt19937_64 random(5);
  for (const std::size_t count : {0, 1, 2, 7, 100, 2000}) {
    std::vector<Entry> entries(count);
    std::ranges::generate(entries, [&] { return entry_numbered(random()); });
    // Keys that crowd one slot, at both ends of the index.
    for (std::size_t i = 0; i < count / 4; ++i)
      std::fill_n(entries[i].key.bytes.begin(), 4, i % 2 == 0 ? 0 : 255);
    const std::string bytes = bundle_of(folder, entries);
    std::ranges::shuffle(entries, random);
    ASSERT_TRUE(bundle_of(folder, entries) == bytes);
    const Bundle bundle(folder / "made");
    EXPECT_EQ(bundle.size(), count);
    for (const Entry& entry : entries)
      ASSERT_EQ(bundle.find(entry.key).value_or(Entry{{}, {}, "", "none"}).binary, entry.binary);
    for (int i = 0; i < 100; ++i) ASSERT_FALSE(bundle.find(entry_numbered(random()).key));
  }
}

TEST(Bundle, EveryTruncationAndEveryChangedByteIsNoticed) {
  const TempDir folder;
  const std::string good =
      bundle_of(folder, {entry_numbered(1), entry_numbered(2), entry_numbered(3)}, "rows");
  read_all_of(folder / "made");
  for (std::size_t i = 0; i < good.size(); ++i) {
    std::string changed = good;
    changed[i] = static_cast<char>(changed[i] ^ (1 << (i % 8)));
    for (const std::string& bad : {good.substr(0, i), changed})
      ASSERT_THAT(error_of([&] { read_all_of(folder.write("bad", bad)); }), mentions(folder / "bad")) << i;
  }
}

TEST(Bundle, OneThatInflatesPastTheLimitOrPastWhatItSaysIsRefused) {
  const TempDir folder;
  const std::string zeros(kMaxEntryBytes + 1, '\0');
  std::string frame(1 << 20, '\0');
  frame.resize(ZSTD_compress(frame.data(), frame.size(), zeros.data(), zeros.size(), 1));
  for (const auto& [claimed, problem] :
       {std::pair<std::uint32_t, const char*>(zeros.size(), "the limit is 67108864"),
        {100, "does not inflate to the 100 bytes"}}) {
    Header header{kMagic,
                  kVersion,
                  sizeof(Header) + frame.size(),
                  0,
                  0,
                  {sizeof(Header), static_cast<std::uint32_t>(frame.size()), claimed, checksum(frame)},
                  0};
    header.seal = seal_of(header, 0);
    EXPECT_THAT(error_of([&] { read_all_of(folder.write("bomb", std::string(bytes_of(header)) + frame)); }),
                mentions(problem));
  }
}

}  // namespace
}  // namespace kiln::core
