// Sharing out work, and the text that names shards and commands.
#include "runtime/base/shard.hpp"

#include <random>

#include "runtime/base/error.hpp"
#include "tests/support/cli.hpp"

namespace kiln::core {
namespace {

TEST(Shards, HaveEachItemOnceAndDifferByNoMoreThanTheLongest) {
  std::mt19937 random(1);
  for (int round = 0; round < 100; ++round) {
    std::vector<WorkItem> work(random() % 60);
    for (WorkItem& item : work) item.seconds = std::lognormal_distribution(0.0, 2.0)(random);
    std::vector<double> loads(1 + (random() % 20));
    std::vector<int> owners(work.size());
    double longest = 0;
    for (std::size_t index = 0; index < loads.size(); ++index) {
      for (const std::size_t item : Shard{index, loads.size()}.items_in(work)) {
        loads[index] += work[item].seconds, ++owners[item];
        longest = std::max(longest, work[item].seconds);
      }
    }
    EXPECT_THAT(owners, Each(1));
    EXPECT_LE(std::ranges::max(loads) - std::ranges::min(loads), longest * 1.000001);
  }
}

TEST(Shards, GiveALongItemOneToItself) {
  EXPECT_THAT(deal_out({{"a", 1}, {"b", 1}, {"c", 3}, {"d", 1}}, 2), ElementsAre(1, 1, 0, 1));
}

TEST(ShardLists, AreReadInAnyOrderAndWrittenAsRanges) {
  EXPECT_EQ(describe_indexes(parse_indexes("7, 2-4,0,3,", 8)), "0,2-4,7");
  for (const char* bad : {"8", "3-1", "-1", "1-", "x", "0-4294967296"})
    EXPECT_THAT([&] { parse_indexes(bad, 8); },
                ::testing::ThrowsMessage<Error>(mentions(bad, "from 0 to 7")));
}

TEST(ShellText, IsReadBackWordForWordAndStartsNoLineThatSbatchWouldRead) {
  std::mt19937 random(2);
  const Words pieces{"a",       " ",  "'", "\"", "$HOME", "$(id)", "`id`", "\n", "\r",
                     "#PBS -x", "\\", "*", "~",  "=",     ";",     "é",    "!"};
  Words words{"printf", "%s\\0", ""};
  std::string expected(1, '\0');
  for (int i = 0; i < 300; ++i) {
    std::string& word = words.emplace_back();
    for (auto left = 1 + (random() % 5); left > 0; --left) word += pieces[random() % pieces.size()];
    expected += word + '\0';
  }
  const std::string text = shell_text(words);
  EXPECT_EQ(run_program({"/bin/sh", "-c", text}).out, expected);
  EXPECT_THAT(text, ::testing::Not(::testing::AnyOf(HasSubstr("\r\n"), HasSubstr("\n#"))));
  EXPECT_EQ(shell_text({"A=1", "B=2"}), "'A=1' B=2");
}

}  // namespace
}  // namespace kiln::core
