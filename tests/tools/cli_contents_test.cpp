// `kiln run` holds integer inputs to their `contents`, here those of HSTU attention.
#include "tests/support/cli.hpp"

namespace kiln::core {
namespace {

template <class Integer>
HostTensor integers(std::vector<std::int64_t> shape, const std::vector<Integer>& values) {
  return {{&dtype_named(sizeof(Integer) == 8 ? "i64" : "i32"), std::move(shape)},
          std::string(reinterpret_cast<const char*>(values.data()), values.size() * sizeof(Integer))};
}

class CliContents : public Cli {
 protected:
  // Two sequences, of two tokens and of one.
  Words running_with(std::map<std::string, HostTensor> tensors,
                     const std::string& module = "hstu_attention") {
    for (const char* name : {"q", "k", "v", "dout"}) tensors.emplace(name, floats({3, 1, 1}, {4, 5, 6}));
    tensors.emplace("seq_offsets", integers<std::int64_t>({3}, {0, 2, 3}));
    tensors.emplace("timestamps", integers<std::int64_t>({2, 3}, {1, 1, 2, 7, 8, 0}));
    tensors.emplace("ts_weights", floats({2}, {8, 100}));
    write_safetensors(input, tensors);
    return running(module, {"--set", "max_seq_len=2", "--set", "alpha=1"});
  }

  std::string refusal_of(const std::string& name, const HostTensor& tensor) {
    return refusal(running_with({{name, tensor}}));
  }
};

TEST_F(CliContents, RunsWhatKeepsTheRules) {
  KILN_NEEDS_CPU_COMPILER();
  environment["KILN_CACHE_DIR"] = shared_cache();
  report(running_with({}));
  EXPECT_THAT(written("out"), ElementsAre(24 * 4 / 2, ((28 * 4) + (33 * 5)) / 2.0, 44 * 6 / 2));
  report(running_with({}, "hstu_attention_backward"));
  EXPECT_THAT(SafetensorsFile(output).names(), ElementsAre("d_ts_weights", "dk", "dq", "dv"));
}

TEST_F(CliContents, NamesTheElementThatBreaksThem) {
  KILN_NEEDS_CPU_COMPILER();
  const auto offsets = [&](const std::vector<std::int32_t>& values) {
    return refusal_of("seq_offsets", integers({3}, values));
  };
  EXPECT_THAT(offsets({0, 2, 1}), mentions("seq_offsets[2] is 1, after 2", "must not decrease"));
  EXPECT_THAT(offsets({0, 2, 4}), mentions("seq_offsets[2] is 4", "L = 3"));
  EXPECT_THAT(offsets({-1, 1, 3}), mentions("seq_offsets[0] is -1"));
  EXPECT_THAT(offsets({0, 0, 3}), mentions("sequence 1 a length of 3", "max_seq_len = 2"));
  EXPECT_THAT(refusal_of("num_targets", integers<std::int64_t>({2}, {2, 2})),
              mentions("num_targets[1] is 2", "length, 1"));
  EXPECT_THAT(refusal_of("num_targets", integers<std::int32_t>({2}, {-1, 0})),
              mentions("num_targets[0] is -1"));
  EXPECT_THAT(refusal_of("timestamps", integers<std::int64_t>({2, 3}, {1, 2, 3, 8, 7, 9})),
              mentions("timestamps[1, 1] is 7, after 8"));
  EXPECT_FALSE(fs::exists(output));
}

}  // namespace
}  // namespace kiln::core
