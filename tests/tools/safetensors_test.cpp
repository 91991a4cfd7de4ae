#include "tools/common/safetensors.hpp"

#include <cmath>

#include "runtime/base/host_floats.hpp"
#include "tests/support/support.hpp"

namespace kiln::core {
namespace {

using namespace test;

std::string file_of(const std::string& header, const std::string& data) {
  const std::uint64_t length = header.size();
  return std::string(reinterpret_cast<const char*>(&length), sizeof(length)) + header + data;
}

const char* const kHeader =
    R"({"__metadata__":{"by":"me"},"a":{"dtype":"I16","shape":[2,1],"data_offsets":[0,4]},)"
    R"("b":{"dtype":"F8_E8M0","shape":[3],"data_offsets":[4,7]}}  )";

TEST(Safetensors, ReadsWhatItKnowsAndPassesOverTheRest) {
  const TempDir folder;
  const SafetensorsFile file(folder.write("f", file_of(kHeader, "1234567")));
  EXPECT_EQ(file.read("a").bytes, "1234");
  EXPECT_THAT(file.read("a").layout.shape, ElementsAre(2, 1));
  EXPECT_EQ(file.metadata().at("by"), "me");
  EXPECT_THAT(error_of([&] { file.read("b"); }), mentions("F8_E8M0"));
}

TEST(Safetensors, WritesAlignedTensorsThroughALink) {
  const TempDir folder;
  fs::create_symlink(folder / "real", folder / "link");
  write_safetensors(folder / "link", {});
  write_safetensors(folder / "link",
                    {{"a", {{&dtype_named("u8"), {1}}, "x"}}, {"b", {{&dtype_named("bf16"), {}}, "yz"}}});
  EXPECT_EQ(
      contents_of(folder / "real"),
      file_of(
          R"({"b":{"dtype":"BF16","shape":[],"data_offsets":[0,2]},"a":{"dtype":"U8","shape":[1],"data_offsets":[2,3]}}      )",
          "yzx"));
}

TEST(Safetensors, NamesEachKindOfDamage) {
  const TempDir folder;
  const auto damage = [&](const std::string& bytes) {
    return error_of([&] { SafetensorsFile(folder.write("f", bytes)); });
  };
  const auto edited = [&](const std::string& from, const std::string& to) {
    return damage(file_of(replaced(kHeader, from, to), "1234567"));
  };
  const std::string good = file_of(kHeader, "1234567");
  for (std::size_t size = 0; size < good.size(); ++size)
    EXPECT_THAT(damage(good.substr(0, size)), mentions(folder / "f", "damaged"));
  EXPECT_THAT(damage(good + "8"), mentions("take 7 bytes, and it holds 8"));
  EXPECT_THAT(damage("version https://git-lfs"), mentions("header claims"));
  EXPECT_THAT(edited("[2,1]", "[2,2]"), mentions("/a/data_offsets", "do not fit"));
  EXPECT_THAT(edited("[2,1]", "[-2,-1]"), mentions("/a", "negative"));
  EXPECT_THAT(edited("[2,1]", "[4611686018427387904,8]"), mentions("too large"));
  EXPECT_THAT(edited("[4,7]", "[3,7]"), mentions("overlap"));
  EXPECT_THAT(edited("[4,7]", "[7,4]"), mentions("/b/data_offsets"));
  EXPECT_THAT(edited("\"b\"", "\"a\""), mentions("appears twice"));
}

TEST(HostFloats, EncodeKnownValues) {
  const auto bits = [](double value, const char* type) {
    std::uint64_t word = 0;
    encode_floats({&value, 1}, dtype_named(type)).copy(reinterpret_cast<char*>(&word), sizeof(word));
    return word;
  };
  EXPECT_EQ(bits(-2, "f16"), 0xc000);
  EXPECT_EQ(bits(65504, "f16"), 0x7bff);
  EXPECT_EQ(bits(65520, "f16"), 0x7c00);
  EXPECT_EQ(bits(0x1p-24, "f16"), 1);
  EXPECT_EQ(bits(0x1p-25, "f16"), 0);
  EXPECT_EQ(bits(1 + 0x3p-8, "bf16"), 0x3f82);
  EXPECT_EQ(bits(1e300, "f32"), 0x7f800000);
  EXPECT_EQ(bits(0.1, "f32"), std::bit_cast<std::uint32_t>(0.1F));
  EXPECT_EQ(bits(0.1, "f64"), std::bit_cast<std::uint64_t>(0.1));
}

}  // namespace
}  // namespace kiln::core
