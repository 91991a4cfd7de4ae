#include <sys/stat.h>

#include "runtime/base/files.hpp"
#include "runtime/base/hash.hpp"
#include "runtime/base/new_file.hpp"
#include "runtime/base/text.hpp"
#include "runtime/base/units.hpp"
#include "tests/support/support.hpp"

namespace kiln::core {
namespace {

using namespace test;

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
  EXPECT_EQ(decode_text("\xff\xfe\x3d\xd8\x00\xde"s), "\U0001f600");
  EXPECT_EQ(decode_text("5 \xb5s"), "5 \xb5s");  // which is Latin-1, and is left as it is
  for (const std::string& damaged : {"\xff\xfe{\0}"s, "\xff\xfe{\0\x3d\xd8"s, "\xff\xfe{\0\0\0}\0"s})
    EXPECT_THAT(error_of([&] { decode_text(damaged); }), mentions("UTF-16"));
}

TEST(Units, ReadAsPeopleWriteThem) {
  for (const auto& [text, bytes] : {std::pair("64K", 65536ULL),
                                    {"5g", 5ULL << 30},
                                    {" 1.5 MiB", 3ULL << 19},
                                    {"2GB", 2ULL << 30},
                                    {"10", 10},
                                    {"0", 0}})
    EXPECT_EQ(parse_size(text, "it"), bytes) << text;
  for (const char* bad : {"", "-1", "5X", "1,5G", "99999999T", "K"})
    EXPECT_THAT(error_of([&] { parse_size(bad, "it"); }), mentions("it is", "5G"));
  EXPECT_EQ(parse_duration("1.5h", "it"), 5400);
  for (const char* unclear : {"30", "1M", "1mo", "h"})
    EXPECT_THAT(error_of([&] { parse_duration(unclear, "it"); }), mentions("with its unit")) << unclear;
  EXPECT_EQ(parse_seconds("30", "it") + parse_seconds("1m", "it"), 90);
  EXPECT_EQ(describe_size(1536) + ' ' + describe_size(1000) + ' ' + describe_duration(86400 * 12),
            "1.5K 1000B 1.7w");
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

TEST(Files, ThatAreReplacedKeepTheirPermissionsAndTheirLinks) {
  const TempDir folder;
  fs::create_symlink("file", folder / "link");
  write_file_atomically(folder / "link", "old");
  fs::permissions(folder / "file", fs::perms{0660});
  write_file_atomically(folder / "link", "new");
  EXPECT_EQ(fs::status(folder / "file").permissions(), fs::perms{0660});
  fs::permissions(folder / "file", fs::perms{0444});
  EXPECT_THAT(error_of([&] { write_file_atomically(folder / "link", "newer"); }), mentions("read-only"));
  EXPECT_EQ(contents_of(folder / "file"), "new");
}

TEST(Files, AFailedAtomicWriteLeavesNothingBehind) {
  const TempDir folder;
  folder.write("taken/inside", "kept");
  EXPECT_THAT(error_of([&] { write_file_atomically(folder / "taken", "new"); }),
              mentions("cannot write", "taken"));
  // Here it is the last step that fails, once the temporary file has a name.
  EXPECT_THAT(error_of([&] { NewFile(folder / "taken").replace(); }), mentions("cannot write", "taken"));
  EXPECT_THAT(list_folder(folder.path()), ElementsAre(folder / "taken"));
}

}  // namespace
}  // namespace kiln::core
