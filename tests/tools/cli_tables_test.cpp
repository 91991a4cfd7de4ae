// The commands that only read shape lists and tuned tables: `tune --dry-run`, `tune merge` and `explain`.
#include "runtime/base/text.hpp"
#include "tests/support/tuning.hpp"

namespace kiln::core {
namespace {

class CliTables : public CliTuning {
 protected:
  void SetUp() override {
    environment["KILN_MODULE_PATH"] += ':' + (source_dir() / "examples/matmul").native();
  }

  Words listing(const std::string& text, const std::string& module = "matmul") const {
    return {"tune", module, "--dry-run", "--shapes", folder.write("shapes.csv", text)};
  }
};

TEST_F(CliTables, AShapeListReadsTheSameHoweverItWasSaved) {
  const std::string clean = "M,N,K\n1,4096,8\n16,8,8\n";
  for (const std::string& text :
       {clean, as_utf16(clean), fmt::format("\xef\xbb\xbf{0}{0}", clean),
        std::string("M, N, K\r\n\r\n1, 4096, 8\t\r\n16,8,8"),
        std::string(
            "Shapes of K, for M\n\nk;note;\"n\";m\n8;\"a;\nb\";\"4 096\";1\n;;;\n8;;8.0;16\n8;;8;16\n"),
        std::string("M\tN\tK\r1\t4096\t8\r16\t8\t8\r"),
        std::string("gfx|cu_num|M|N|K|us\ngfx942|304|1|4096|8|inf\ngfx950|256|16|8|8|-1\n")}) {
    EXPECT_EQ(report(listing(text)),
              json::parse(R"([{"M": 1, "N": 4096, "K": 8}, {"M": 16, "N": 8, "K": 8}])"))
        << text;
  }
  EXPECT_EQ(report(listing("M,N,K")), json::array());
  EXPECT_EQ(report(listing("Module,M,N,K\nq_proj,1,2,3")).size(), 1);
  EXPECT_EQ(report(listing("module,M,N,K,variant\nother,1,2,3,a\nmatmul,4,5,6,a")).size(), 1);
}

TEST_F(CliTables, ColumnsCalledCountOrIdAreNotTakenForTypes) {
  EXPECT_EQ(report(listing("B,V,count\n4,1000,37\n", "sample")).size(), 1);
  EXPECT_EQ(report(listing("id,T,K,experts\n7,4,2,8\n", "moe_sort")).size(), 1);
}

TEST_F(CliTables, OneRowOfRmsnormServesCallsWithAWeightAndWithout) {
  const json shapes = report(listing("M,N,weight\n16,1024,true\n16,1024,false\n", "rmsnorm"));
  ASSERT_EQ(shapes.size(), 1);
  EXPECT_FALSE(shapes[0].contains("weight"));
}

TEST_F(CliTables, EveryBadRowIsNamedByFileLineAndColumn) {
  EXPECT_THAT(refusal(listing("M,N,K\n1,x,8\n\n2,8\n1,2,3,4\n-1,8,8\n1,2,3\n1,2.5,3\n")),
              mentions("shapes.csv:2, column 2 (N)", "shapes.csv:4, column 3 (K): it is empty",
                       "shapes.csv:5: the row has more cells", "shapes.csv:6", "shapes.csv:8, column 2"));
  EXPECT_THAT(refusal(listing("M,N,K\n#1,2,3\n#REF!,2,3\n")), mentions("shapes.csv:3, column 1", "#REF!"));
  EXPECT_THAT(refusal(listing("M,N\n1,2\n")), mentions("has no column K", "--set K="));
  EXPECT_THAT(refusal(listing("M,N,K,m\n1,2,3,4\n")), mentions("two columns stand for M"));
  EXPECT_THAT(refusal(listing("B,V,dtype\n1,8,torch.int8\n", "sample")),
              mentions("column 3 (dtype)", "bf16"));
}

TEST_F(CliTables, NoLineOfAShapeListIsDroppedOrReadOtherwiseWithoutAMessage) {
  const auto notes = [&](const std::string& text, std::size_t shapes) {
    const Outcome outcome = run(listing(text));
    EXPECT_EQ(std::ranges::count(outcome.out, '\n'), shapes) << text << outcome.err;
    return outcome.err;
  };
  EXPECT_THAT(
      notes("id,M,N,K\n#1,16,4096,512\n#2,32,4096,512\n3,64,4096,512\n# prose, \"and more\n", 1),
      AllOf(mentions("shapes.csv:2: this line could be a row", "shapes.csv:3:"), Not(HasSubstr(":5:"))));
  EXPECT_THAT(notes("name,M,N,K\nqkv,1,4096,7168\nout,16,1024,4096\nTotal,17,5120,11264\n", 2),
              mentions("shapes.csv:4: this line says 'Total'"));
  EXPECT_THAT(notes("1,2,3\nM,N,K\n4,5,6\n", 1), mentions("shapes.csv:1: this line is above the header"));
  EXPECT_THAT(notes("M,N,K,note\n16,4096,12,288\n", 1), mentions("shapes.csv:2, column 3", "12,288"));
  EXPECT_THAT(notes("module,M,N,K,variant\nMatmul,1,2,3,a\n", 0), mentions("shapes.csv:2", "'Matmul'"));
  EXPECT_THAT(refusal(listing("M,N,K,note\n16,4,096,512\n")), mentions("shapes.csv:2", "4,096"));
  EXPECT_THAT(refusal(listing("M,N,K\n16,1.28E+05,512\n")), mentions("shapes.csv:2", "rounded"));
  EXPECT_THAT(refusal(listing("model,M,N,K\nllama,1,4096,512\n\",16,4096,512\n\",32,4096,512\n")),
              mentions("shapes.csv:3", "ditto"));
}

TEST_F(CliTables, WhatATraceOrAMergeMakesNoUseOfIsNamed) {
  const std::string trace = folder.write("calls", R"({"kiln_trace":1,"module":"Plus","call":{"N":"8"}})");
  EXPECT_THAT(run({"tune", "plus", "--dry-run", "--trace", trace}).err, mentions("'Plus' are left out"));
  const std::string rows =
      "module,target,T,N,variant,params\nPlus,cpu,f32,1,tuned,\nplus,cpu,f32,4.096,tuned,\n";
  EXPECT_THAT(run({"tune", "merge", folder.write("a.csv", rows), "-o", table}).err,
              mentions("a.csv:2", "unknown module 'Plus'", "a.csv:3", "'4.096'"));
  EXPECT_EQ(rows_in(table).size(), 2);
}

TEST_F(CliTables, ATypeThatATraceLacksHasItsDefaultAndNotTheFirstCases) {
  folder.write("plus.json", replaced(kPlusConfig, R"({"N": 64})", R"({"T": "bf16", "N": 64})"));
  const std::string trace = folder.write("calls", R"({"kiln_trace":1,"module":"plus","call":{"N":"8"}})");
  EXPECT_EQ(run({"tune", "plus", "--dry-run", "--trace", trace}).out, "T=f32 N=8\n");
}

TEST_F(CliTables, AnAssumedTypeIsNamed) {
  EXPECT_THAT(run(listing("M,N,K\n1,8,8\n", "gemm")).err, mentions("shapes.csv:2: assuming T=bf16"));
  EXPECT_EQ(run(listing("N,dtype\n8,bf16\n", "plus")).err, "");
}

TEST_F(CliTables, FilesJoinedEndToEndAreReadEachUnderItsOwnHeader) {
  EXPECT_EQ(report(listing("N\n16\n32\ndtype,N\nbf16,64\n", "plus")),
            R"([{"T": "f32", "N": 16}, {"T": "f32", "N": 32}, {"T": "bf16", "N": 64}])"_json);
  const std::string joined =
      folder.write("joined.csv",
                   "module,target,T,N,variant,params\nscale,sm_90a,f32,512,portable,THREADS=64\n"
                   "kiln_table,module,target,multiprocessors,T,N,variant,params,us\n"
                   "1,scale,sm_90a,132,f32,4096,portable,THREADS=256,4.25\n");
  EXPECT_EQ(report({"tune", "merge", joined, "-o", table})["rows"], 2);
  environment["KILN_TUNED"] = joined;
  EXPECT_EQ(report({"explain", "scale", "--arch", "sm_90a", "--set", "N=512"})["params"]["THREADS"], 64);
  EXPECT_EQ(report({"explain", "scale", "--arch", "sm_90a", "--set", "N=4096"})["params"]["THREADS"], 256);
}

TEST_F(CliTables, ATunedTablesUnknownModulesAndColumnsAndAssumedTypesAreNamed) {
  const auto explained = [&](const std::string& text) {
    environment["KILN_TUNED"] = folder.write("t.csv", "N,target,variant,params," + text);
    const Outcome outcome = run({"explain", "scale", "--arch", "sm_90a", "--set", "N=8"});
    return outcome.out + outcome.err;
  };
  const std::string row = "\n8,sm_90a,portable,THREADS=64,";
  EXPECT_THAT(explained("module,T" + row + "Scale,f32"),
              mentions("t.csv:2", "did you mean 'scale'", "by default"));
  EXPECT_THAT(explained("module,T" + row + "nothing,f32"), mentions("t.csv:2", "unknown module 'nothing'"));
  EXPECT_THAT(explained("module,type" + row + "scale,bf16"), mentions("t.csv:2", "'type'", "by default"));
  EXPECT_THAT(explained("module,T,dtype" + row + "scale,bf16,f32"),
              mentions("two columns stand for T", "by default"));
  EXPECT_THAT(explained("module,owner" + row + "scale,me"),
              mentions("ignored: owner", "no T is for f32", "by the row"));
}

TEST_F(CliTables, MergingKeepsTheOutputsRowsAndCommentsWhetherOrNotItIsAnInput) {
  const std::string header = "module,target,T,N,variant,params,us\n";
  const std::string fresh =
      folder.write("new.csv", header + "plus,cpu,f32,2,reference,,1\nplus,cpu,f32,3,tuned,,1\n");
  for (const Words& inputs : {Words{fresh}, {table, fresh}}) {
    folder.write(table,
                 "# mine\n" + header + "plus,cpu,f32,1,tuned,,5\n# odd\nplus,cpu,,2,tuned,,5\n# end\n");
    Words words{"tune", "merge", "-o", table};
    words.insert(words.end(), inputs.begin(), inputs.end());
    EXPECT_THAT(run(words).err, mentions("tuned.csv:5 gives way to", "new.csv:2"));
    EXPECT_EQ(rows_in(table).size(), 3);
    EXPECT_THAT(contents_of(table),
                mentions("# mine\nkiln_table", "# odd\n1,plus,cpu,,,f32,2,reference", "# end\n"));
  }
  const std::string before = contents_of(table);
  EXPECT_THAT(refusal({"tune", "merge", folder.write(fresh, header + "plus,cpu,f32,1,reference,,\"1,234\"\n"),
                       "-o", table}),
              mentions("new.csv:2", "'1,234'"));
  EXPECT_EQ(contents_of(table), before);
}

TEST_F(CliTables, ColumnsTakeTheNamesThatAConfigGivesThem) {
  folder.write("plus.json",
               replaced(kPlusConfig, R"("flops")", R"("columns": {"Tokens": "N", "q": "T"}, "flops")"));
  Words words = listing("tokens,Q,extra\n5,torch.bfloat16,1\n", "plus");
  EXPECT_EQ(report(words), json::parse(R"([{"T": "bf16", "N": 5}])"));
  EXPECT_THAT(run(words).err, mentions("ignored: extra"));
  words.insert(words.end(), {"--set", "T=f32"});
  EXPECT_EQ(report(words)[0]["T"], "f32");
}

TEST_F(CliTables, EveryReferenceShapeListReads) {
  KILN_NEEDS_REFERENCE_DATA();
  int files = 0;
  for (const fs::path& path : fs::directory_iterator(reference_data("shapes"))) {
    if (path.extension() != ".csv") continue;
    const std::vector<std::string> lines = split(contents_of(path), '\n');
    const std::size_t first = lines.at(0).starts_with("B,") ? 1 : 0;
    std::set<json> expected;
    for (const std::string& line : std::span(lines).subspan(1)) {
      const std::vector<std::string> cells = split(line, ',');
      if (cells.size() < 3) continue;
      expected.insert(json{{"M", std::stoi(cells[first])},
                           {"N", std::stoi(cells[first + 1])},
                           {"K", std::stoi(cells[first + 2])}});
    }
    EXPECT_THAT(report({"tune", "matmul", "--dry-run", "--shapes", path}).get<std::vector<json>>(),
                ::testing::UnorderedElementsAreArray(expected))
        << path;
    EXPECT_GE(report({"tune", "gemm", "--dry-run", "--shapes", path}).size(), expected.size()) << path;
    ++files;
  }
  EXPECT_GT(files, 0);
}

TEST_F(CliTables, MergingKeepsTheFastestKnownTimeAndLeavesItsInputsAlone) {
  const std::string first =
      "module,target,model,N,variant,params,us\nplus,sm_90a,=1+1,1,a,,5\n"
      "plus,sm_90a,,2,a,,0\nplus,sm_90a,,3,a,,4\nplus,gfx942,,1,a,,9\n";
  const Words inputs{folder.write("a.csv", first),
                     folder.write("b.csv",
                                  "US;n;variant;module;target;params;note\n"
                                  "inf;1;b;plus;sm_90a;\n7,5;2.0;b;plus;sm_90a;\n3;3;b;plus;sm_90;;new")};
  EXPECT_EQ(report({"tune", "merge", inputs[0], inputs[1], "-o", table})["superseded"], 3);
  std::string winners;
  for (const TunedRow& row : rows_in(table)) winners += row.choice.variant;
  EXPECT_EQ(winners, "aabb");
  EXPECT_THAT(contents_of(table), mentions(",'=1+1,"));
  EXPECT_THAT(
      refusal({"tune", "merge", folder.write("c.csv", first + "plus,sm_90a,,4,a,X,1\n"), "-o", table}),
      mentions("c.csv:6, column 6"));
  EXPECT_EQ(contents_of(inputs[0]), first);
  EXPECT_EQ(rows_in(table).size(), 4);
}

TEST_F(CliTables, MergingLetsNoStaleOrGeneralRowHideAGoodOne) {
  const std::string rows =
      "module,target,multiprocessors,N,variant,params,us\nplus,sm_90a,,1,tuned,,9\n"
      "plus,sm_90a,132,1,gone,,1\nplus,sm_90a,132,1,reference,,5\n";
  report({"tune", "merge", folder.write("a.csv", rows), "-o", table});
  EXPECT_EQ(rows_in(table).at(0).choice.variant, "reference");
}

TEST_F(CliTables, ExplainSaysWhatWasChosenAndWhyNothingElseWas) {
  environment["KILN_TUNED"] = folder.write("t.csv",
                                           "module,target,T,N,variant,params\n"
                                           "plus,gfx942,f32,100,reference,\n"
                                           "plus,sm_90a,bf16,100,reference,\n"
                                           "plus,sm_90a,f32,100,gone,\n"
                                           "plus,sm_90a,f32,128,reference,\n"
                                           "plus,sm_90a,f32,112,tuned,SLOW=0\n"
                                           "plus,sm_90a,f32,112,reference,\n"
                                           "plus,sm_90a,f32,7,reference,\n");
  const auto explain = [&](const char* n) {
    return report({"explain", "plus", "--arch", "sm_90a", "--set", n});
  };
  const json tuned = explain("N=100");
  EXPECT_EQ(tuned["params"]["SLOW"], 0);
  EXPECT_THAT(tuned["row"].get<std::string>(), mentions("t.csv:6"));
  Words verdicts;
  for (const json& row : tuned["rows"]) verdicts.push_back(row["verdict"]);
  EXPECT_THAT(verdicts, ElementsAre(mentions("it is for gfx942"), mentions("types"),
                                    mentions("stale", "'gone'"), mentions("t.csv:6 is for a nearer size"),
                                    "chosen, for the next multiple", mentions("t.csv:6 comes first")));
  EXPECT_EQ(tuned["rows_for_other_shapes"], 1);
  EXPECT_THAT(tuned["variants"][1]["verdict"].get<std::string>(), mentions("the tuned row names another"));
  const json untuned = explain("N=2000");
  EXPECT_EQ(untuned["chosen_by"], "default");
  EXPECT_EQ(untuned["variant"], "reference");
  EXPECT_THAT(untuned["variants"][0]["verdict"].get<std::string>(), mentions("N < 1000"));
  EXPECT_THAT(run({"explain", "plus", "--arch", "sm_90a", "--set", "N=100"}).out,
              mentions("runs tuned FLAW=0 SLOW=0, by the row", "nearer size"));
}

}  // namespace
}  // namespace kiln::core
