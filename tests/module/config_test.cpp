#include "runtime/module/config.hpp"

#include <random>
#include <regex>

#include "runtime/base/error.hpp"
#include "runtime/module/registry.hpp"
#include "tests/support/support.hpp"

namespace kiln::core {
namespace {

using namespace test;

std::shared_ptr<const Module> parse(const std::string& text) { return parse_config(text, "my.json", {}); }

std::string mistake(const std::string& from, const std::string& to) {
  return error_of([&] { parse(replaced(kScaleConfig, from, to)); });
}

TEST(Config, LoadsAsPeopleSaveIt) {
  const std::string commented =
      "// Scales.\n" + replaced(kScaleConfig, "\"args\"", "/* the signature */ \"args\"") + " // end";
  const std::string crlf = std::regex_replace(commented, std::regex("\n"), "\r\n");
  for (const std::string& text : {commented, crlf, "\xef\xbb\xbf" + crlf, as_utf16(crlf)}) {
    const auto module = parse(text);
    EXPECT_EQ(module->args.at(2).describe(), "f32 = 2");
    EXPECT_EQ(module->cases.size(), 2);
  }
}

TEST(Config, NamesTheFileThePointerAndTheNearestKey) {
  EXPECT_EQ(mistake("\"launch\"", "\"lanch\""),
            "my.json: /variants/0/lanch: unknown key 'lanch'; did you mean 'launch'?");
  EXPECT_THAT(mistake("\"default\": 2.0", "\"defualt\": 2"), mentions("/args/2/defualt", "'default'?"));
  EXPECT_THAT(mistake("\"entry\": \"scale\",", ""), mentions("/variants/0", "'entry' is missing"));
  EXPECT_THAT(mistake("\"f16\"", "\"fp16\""), mentions("/types/T/1", "did you mean 'f16'"));
  EXPECT_THAT(mistake("cdiv(N, THREADS)", "cdiv(N, THREAD)"),
              mentions("/variants/0/launch/grid/0", "'THREADS'?"));
  EXPECT_THAT(mistake("\"a\", \"N\"]", "\"a\", \"n\"]"), mentions("/variants/0/pass/3", "unknown name 'n'"));
  EXPECT_THAT(mistake("[\"THREADS\"]", "\"THREADS\""),
              mentions("/variants/0/launch/block", "expected an array, found a string"));
  EXPECT_THAT(mistake("\"default\": 128", "\"default\": 100"),
              mentions("/tune/THREADS/default", "not among the values"));
  EXPECT_THAT(mistake("2.0", "\"two\""), mentions("/args/2/default", "must be a number"));
  EXPECT_THAT(mistake("T[N]", "T(N)"), mentions("/args/0/in", "not a tensor type"));
  EXPECT_THAT(mistake("T[N]", "T[N, Q + N]"), mentions("/args/0/in", "unknown name 'Q'"));
  EXPECT_THAT(mistake("\"name\": \"y\"", "\"name\": \"x\""), mentions("/args/1", "'x' is already in use"));
  EXPECT_THAT(mistake("[1000]", "[-1]"), mentions("/cases/0/N/0", "whole number"));
  EXPECT_THAT(mistake("\"schema\": 1", "\"schema\": 2, \"novel\": 1"),
              mentions("/schema", "reads schema 1, not 2"));
  EXPECT_THAT(mistake("\"schema\": 1", "\"schema\": 1, \"schema\": 1"), mentions("'schema' appears twice"));
  EXPECT_THAT(mistake("\"schema\": 1,", "\"schema\": 1"), mentions("my.json", "line 3"));
}

TEST(Config, LetsNoTextIntoKernelSource) {
  EXPECT_THAT(mistake("\"portable\"", R"("a\u0000b")"), mentions(R"('a\x00b' is not a name)"));
  EXPECT_THAT(mistake("\"args\"", R"("let": {"int": 1}, "args")"), mentions("/let/int", "keyword"));
  EXPECT_THAT(mistake("\"entry\": \"scale\"", "\"entry\": \"scale(); int x\""),
              mentions("/entry", "not a name"));
  EXPECT_THAT(mistake("\"portable\"", "\"a\\n#error\""), mentions("/name", "not a name"));
  EXPECT_THAT(mistake("{\"THREADS\":", "{\"A = 1; int B\":"), mentions("not a name"));
  EXPECT_THAT(mistake("scale.cu", "a\\\"\\n#error"), mentions("/source", "without quotes"));
}

TEST(Config, KeepsCallsAndDevicesOutOfCompileTime) {
  const auto with = [](const std::string& key) { return mistake("\"entry\"", key + ", \"entry\""); };
  EXPECT_THAT(with(R"("options": {"max_registers": "N"})"),
              mentions("/options/max_registers", "`specialize`"));
  EXPECT_THAT(with(R"("when": "device.multiprocessors > 4")"), mentions("/when", "only launch"));
  EXPECT_THAT(with(R"("when": "N")"), mentions("/when", "a condition is needed"));
  EXPECT_THAT(with(R"("let": {"A": "B", "B": "A + 1"})"), mentions("/let/A", "in a circle"));
  EXPECT_THAT(mistake("\"args\"", R"("specialize": ["a"], "args")"), mentions("/specialize/0", "'a'"));
}

TEST(Config, RefusesWhatIsPastALimit) {
  const auto refusal = [](const std::string& text) { return error_of([&] { parse(text); }); };
  EXPECT_THAT(refusal(kScaleConfig + std::string(kMaxConfigBytes, ' ')), mentions("limit of 1048576 bytes"));
  EXPECT_THAT(refusal(std::string(500000, '[')), mentions("limit of 16 levels"));
  std::string many = "[0";
  for (int i = 0; i < 30000; ++i) many += ",0";
  EXPECT_THAT(refusal(many), mentions("limit of 20000 JSON values"));
  std::string doubling = R"("let": {"L0": "N")";
  for (int i = 1; i < 60; ++i) doubling += fmt::format(R"(, "L{0}": "L{1} + L{1}")", i, i - 1);
  EXPECT_THAT(mistake("\"args\"", doubling + "}, \"args\""), mentions("limit of 2000 terms"));
  std::string hundred = "[1";
  for (int i = 1; i < 100; ++i) hundred += ",1";
  EXPECT_THAT(mistake("[1000]", hundred + "], \"a\": " + hundred + "]"), mentions("limit of 4096 cases"));
}

TEST(Config, EveryMutationLoadsOrIsAConfigError) {
  const std::string original(embedded_configs().front().text);
  std::mt19937 random(4);
  int refused = 0;
  for (int i = 0; i < 1500; ++i) {
    std::string text = original;
    text.replace(random() % text.size(), random() % 4, original.substr(random() % text.size(), random() % 4));
    try {
      parse(text);
    } catch (const Error& error) {
      ASSERT_EQ(error.status(), KILN_INVALID_CONFIG);
      ++refused;
    }
  }
  EXPECT_GT(refused, 500);
}

TEST(Registry, PrefersEarlierFoldersAndThePathToBuiltIns) {
  const TempDir folders;
  const std::string first = folders.write("first/scale.json", kScaleConfig);
  folders.write("second/scale.json", kScaleConfig);
  const std::string own_sample =
      folders.write("second/sample.json", replaced(kScaleConfig, "\"scale\"", "\"sample\""));
  const std::string misnamed =
      folders.write("second/v2 (copy).json", replaced(kScaleConfig, "\"scale\"", "\"shift\""));
  Registry registry(folders / "first" + "::" + folders / "second");
  EXPECT_EQ(registry.find("scale").origin, first);
  EXPECT_EQ(registry.find("sample").origin, own_sample);
  EXPECT_EQ(registry.find("shift").origin, misnamed);
  EXPECT_THAT(error_of([&] { registry.add(kScaleConfig, {}); }), mentions("already in use", first));
}

TEST(Registry, ABrokenConfigHarmsOnlyItself) {
  const TempDir folder;
  write_scale_module(folder);
  const std::string broken = folder.write("broken.json", "{");
  Registry registry(folder.path().native() + ":/no/such/folder");
  EXPECT_EQ(registry.find("scale").name, "scale");
  EXPECT_THAT(error_of([&] { registry.find("broken"); }), mentions(broken, "not JSON"));
  EXPECT_THAT(error_of([&] { registry.find("smaple"); }),
              mentions("did you mean 'sample'", broken, "/no/such/folder"));
  EXPECT_THAT(error_of([&] { registry.find("../scale"); }), mentions("unknown module"));
}

}  // namespace
}  // namespace kiln::core
