#include <sys/stat.h>

#include "runtime/base/files.hpp"
#include "runtime/base/hash.hpp"
#include "runtime/base/target.hpp"
#include "runtime/base/text.hpp"
#include "tests/support/support.hpp"

namespace kiln::core {
namespace {

using namespace test;

TEST(Target, FollowsFromItsName) {
  EXPECT_EQ(Target::of_cuda_device(9, 0).name, "sm_90a");
  EXPECT_EQ(Target::of_cuda_device(8, 6).name, "sm_86");
  EXPECT_EQ(Target::of_cuda_device(12, 0).name, "sm_120a");
  EXPECT_EQ(Target::parse("sm_90a").shared_limit, 232448);
  EXPECT_EQ(Target::parse("sm_100f").sm, 100);
  EXPECT_EQ(Target::parse("cpu:wave64").wave_size, 64);
  for (const char* bad :
       {"", "a", "sm_", "sm_9", "sm_090", "sm_+90", "sm_90 ", "sm_90f", "sm_80a", "SM_90", "cpu:wave16"}) {
    EXPECT_THAT(error_of([&] { Target::parse(bad); }), mentions("target", bad));
  }
}

TEST(TargetPattern, MatchesByBackendArchitectureAndFeatures) {
  const auto matching = [](const char* pattern) {
    std::vector<std::string> names;
    for (const char* name :
         {"cpu", "cpu:wave64", "sm_75", "sm_90", "sm_90a", "sm_100f", "sm_100a", "sm_103a"}) {
      if (TargetPattern(pattern).matches(Target::parse(name))) names.emplace_back(name);
    }
    return join(names, " ");
  };
  EXPECT_EQ(matching("cpu"), "cpu cpu:wave64");
  EXPECT_EQ(matching("cpu:wave64"), "cpu:wave64");
  EXPECT_EQ(matching("cuda"), "sm_75 sm_90 sm_90a sm_100f sm_100a sm_103a");
  EXPECT_EQ(matching("sm_90"), "sm_90 sm_90a");
  EXPECT_EQ(matching("sm_90a"), "sm_90a");
  EXPECT_EQ(matching("sm_100a"), "sm_100a");
  EXPECT_EQ(matching("sm_100+"), "sm_100f sm_100a sm_103a");
  EXPECT_THAT(error_of([] { TargetPattern("sm_90a+"); }), mentions("no later targets"));
}

TEST(Text, SuggestsANearNameOrListsThemAll) {
  const std::vector<std::string> known{"variants", "name", "types"};
  EXPECT_EQ(suggest("varaints", known), "did you mean 'variants'?");
  EXPECT_EQ(suggest("NAME", known), "did you mean 'name'?");
  EXPECT_EQ(suggest("colour", known), "the choices are variants, name, types");
}

TEST(Text, DecodesByteOrderMarks) {
  using namespace std::string_literals;
  EXPECT_EQ(decode_text("\xef\xbb\xbf{}"), "{}");
  EXPECT_EQ(decode_text("\xff\xfe{\0\xe9\0"s), "{é");
  EXPECT_EQ(decode_text("\xfe\xff\0{\0\xe9"s), "{é");
  EXPECT_THAT(error_of([] { decode_text("\xff\xfe{"); }), mentions("UTF-16"));
}

TEST(Hash, IsCanonicalXxh3AndKeepsFieldsApart) {
  EXPECT_EQ(Digest::of("").hex(), "99aa06d3014798d86001c324468d497f");
  EXPECT_NE(FieldHasher().add("ab").add("c").digest(), FieldHasher().add("a").add("bc").digest());
}

TEST(Files, RefuseWhatIsTooLargeOrNoFileWithoutWaiting) {
  const TempDir folder;
  EXPECT_EQ(read_file(folder / "absent", 10), std::nullopt);
  EXPECT_THAT(error_of([&] { read_file(folder.write("big", "12345"), 4); }),
              mentions("5 bytes", "limit is 4"));
  ASSERT_EQ(::mkfifo((folder / "pipe").c_str(), 0600), 0);
  EXPECT_THAT(error_of([&] { read_file(folder / "pipe", 10); }), mentions("not a regular file"));
}

TEST(Files, AFailedAtomicWriteLeavesNothingBehind) {
  const TempDir folder;
  folder.write("taken/inside", "kept");
  EXPECT_THAT(error_of([&] { write_file_atomically(folder / "taken", "new"); }),
              mentions("cannot write", "taken"));
  EXPECT_THAT(list_folder(folder.path()), ElementsAre(folder / "taken"));
}

}  // namespace
}  // namespace kiln::core
