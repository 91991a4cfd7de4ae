// Reads an item of a step's `pass` that is an expression or a struct.
#include "runtime/base/text.hpp"
#include "runtime/module/config_reader.hpp"

namespace kiln::core {
namespace {

using enum ValueType;

constexpr std::size_t kMaxMembers = 64;

// A member has the type that it is said to have, where a parameter may be declared as another.
std::string member_type(const Passed& member) {
  if (member.type != kSizeType) return member.type;
  return member.value.expr->opcode == Opcode::kToInt ? "int" : "long long";
}

// 0 for one that is no pointer and no number.
std::int64_t bytes_of_type(const std::string& type) {
  if (type.ends_with('*') || type == "long long") return 8;
  if (type == "int") return 4;
  const auto all = all_dtypes();
  const auto found = std::ranges::find(all, type, &DType::in_kernels);
  return found != all.end() ? bytes_of(1, found->dlpack) : 0;
}

}  // namespace

Passed passed_expression(const std::string& text, const Scope& scope) {
  Formula value = parse_formula(text, scope);
  if (value.expr->type == kBoolean) return {"bool", std::move(value)};
  if (value.expr->opcode == Opcode::kToDouble) return {"double", std::move(value)};
  if (value.expr->type == kReal)
    return {"float", {text, make_operation(Opcode::kToFloat, kInteger, value.expr)}};
  expect_type(value, kInteger);
  return {std::string(kSizeType), std::move(value)};
}

// Each member lies at the next multiple of its size, as in C.
Passed read_struct(const Json& node, SlotAllocator& slots,
                   const std::function<Passed(const std::string&)>& read_member) {
  const auto operation = [](Opcode opcode, Expr a, Expr b) {
    return make_operation(opcode, kInteger, std::move(a), std::move(b));
  };
  if (node.items().empty() || node.items().size() > kMaxMembers)
    node.refuse(fmt::format("list from 1 to {} members", kMaxMembers));
  std::vector<Formula> words;
  std::vector<std::string> types, texts;
  std::int64_t end = 0, alignment = 1;
  for (const Json& item : node.items()) {
    const Passed member = item.blame([&] { return read_member(item.scalar_text()); });
    const std::int64_t bytes = bytes_of_type(types.emplace_back(member_type(member)));
    if (bytes == 0) item.refuse("a struct's member is a pointer or a number, and this is a " + member.type);
    const std::int64_t offset = (end + bytes - 1) / bytes * bytes;
    const Expr bits = operation(Opcode::kShiftLeft,
                                operation(Opcode::kLowBits, member.value.expr, make_constant(8 * bytes)),
                                make_constant(offset % 8 * 8));
    if (offset % 8 == 0) {
      words.push_back({member.value.text, bits});
    } else {
      words.back() = {words.back().text + ", " + member.value.text,
                      operation(Opcode::kOr, words.back().expr, bits)};
    }
    texts.push_back(member.value.text);
    end = offset + bytes;
    alignment = std::max(alignment, bytes);
  }
  const Expr first = make_slot(slots.take(static_cast<Slot>(words.size())), kVariesWithCall);
  return {fmt::format("kiln::signature::Members<{}, {}>", (end + alignment - 1) / alignment * alignment,
                      join(types)),
          {'[' + join(texts) + ']', first},
          std::move(words)};
}

}  // namespace kiln::core
