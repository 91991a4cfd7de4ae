// Reads a tensor's `contents`: what `kiln run` holds an integer input to.
#include "runtime/module/config_reader.hpp"

namespace kiln::core {

Contents read_contents(const Json& node, const Module& module, const Argument& tensor, const Scope& scope) {
  using enum Contents::Kind;
  const auto expect_rank = [&](std::size_t rank) {
    const auto is_signed = [](const DType* dtype) { return dtype->dlpack.code == KILN_INT; };
    if (tensor.kind == Argument::Kind::kOut || tensor.axes.size() != rank ||
        !std::ranges::all_of(module.types_of(tensor), is_signed))
      node.refuse(fmt::format("this describes an input of signed integers, of rank {}", rank));
  };
  const auto integer_at = [&](std::string_view key, std::int64_t otherwise) -> Formula {
    const Json* given = node.find(key);
    if (given == nullptr) return {"", make_constant(otherwise)};
    return read_formula(*given, scope, ValueType::kInteger, kVariesWithCall);
  };
  const auto offsets_named = [&](const Json& name) {
    const std::size_t position = name.blame([&] { return module.position_of(name.string()); });
    if (module.args[position].contents.kind != kOffsets)
      name.refuse("name an earlier tensor whose `contents` are offsets");
    return position;
  };

  node.allow_keys({"offsets", "longest", "counts_within", "sorted_within", "extra"});
  if (const Json* name = node.find("counts_within")) {
    node.allow_keys({"counts_within"});
    expect_rank(1);
    return {.kind = kCounts, .offsets = offsets_named(*name)};
  }
  if (const Json* name = node.find("sorted_within")) {
    node.allow_keys({"sorted_within", "extra"});
    expect_rank(2);
    return {.kind = kSorted, .extra = integer_at("extra", 0), .offsets = offsets_named(*name)};
  }
  node.allow_keys({"offsets", "longest"});
  expect_rank(1);
  return {.kind = kOffsets,
          .total = read_formula(node.at("offsets"), scope, ValueType::kInteger, kVariesWithCall),
          .longest = integer_at("longest", std::numeric_limits<std::int64_t>::max())};
}

}  // namespace kiln::core
