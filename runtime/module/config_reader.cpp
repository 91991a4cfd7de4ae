#include "runtime/module/config_reader.hpp"

#include "runtime/base/text.hpp"

namespace kiln::core {
namespace {

constexpr Slot kMaxNamedSlots = kFrameSlots / 2;
constexpr std::size_t kMaxLets = 128;

}  // namespace

Slot SlotAllocator::take(Slot count) {
  if (next_ + count > kMaxNamedSlots) {
    fail(KILN_INVALID_CONFIG, "the arguments, dimensions and parameters pass the limit of {} values",
         kMaxNamedSlots);
  }
  return std::exchange(next_, static_cast<Slot>(next_ + count));
}

const std::string& checked_name(const Json& blamed, const std::string& name) {
  if (!is_identifier(name)) {
    blamed.refuse(fmt::format("'{}' is not a name: use letters, digits and _, and no digit first", name));
  }
  return name;  // NOLINT(bugprone-return-const-ref-from-parameter): callers pass strings that the tree owns
}

const std::string& read_name(const Json& node) { return checked_name(node, node.string()); }

const std::string& read_path(const Json& node) {
  const auto unfit = [](char c) { return c == '"' || c == '\\' || static_cast<unsigned char>(c) < ' '; };
  if (node.string().empty() || std::ranges::any_of(node.string(), unfit))
    node.refuse("give a file's path, without quotes, backslashes or control characters");
  return node.string();
}

std::string read_doc(const Json& object) {
  const Json* doc = object.find("doc");
  return doc != nullptr ? doc->string() : "";
}

bool read_flag(const Json& object, std::string_view key) {
  const Json* flag = object.find(key);
  return flag != nullptr && flag->boolean();
}

double read_double(const Json& node) {
  const std::optional<double> number = parse_number<double>(node.scalar_text());
  if (!number) node.refuse("expected a number");
  return *number;
}

Formula parse_typed(std::string_view text, const Scope& scope, ValueType type, unsigned may_vary) {
  Formula formula = parse_formula(text, scope);
  expect_type(formula, type);
  const unsigned excess = formula.expr->varies & ~may_vary;
  if ((excess & kVariesWithDevice) != 0) {
    fail(KILN_INVALID_CONFIG,
         "`{}` reads device.multiprocessors or device.largest_cluster, which only launch, pass, workspace, "
         "cost, "
         "preferred, a parameter's default and a specialised let may",
         text);
  }
  if (excess != 0) {
    fail(KILN_INVALID_CONFIG, "`{}` must be known at compile time; list what it reads under `specialize`",
         text);
  }
  return formula;
}

Formula read_formula(const Json& node, const Scope& scope, ValueType type, unsigned may_vary) {
  return node.blame([&] { return parse_typed(node.scalar_text(), scope, type, may_vary); });
}

TensorType::TensorType(std::string_view text) {
  const std::string whole(trimmed(text));
  const std::size_t open = whole.find('[');
  if (open == std::string::npos || !whole.ends_with(']')) {
    fail(KILN_INVALID_CONFIG, "'{}' is not a tensor type such as T[M, N] or i32[B + 1]", text);
  }
  element = trimmed(whole.substr(0, open));
  const std::string inside(trimmed(whole.substr(open + 1, whole.size() - open - 2)));
  if (inside.empty()) return;
  int depth = 0;
  std::string extent;
  for (const char c : inside + ',') {
    if (c == '(') ++depth;
    if (c == ')') --depth;
    if (c == ',' && depth == 0) {
      extents.emplace_back(trimmed(std::exchange(extent, {})));
    } else {
      extent += c;
    }
  }
  if (depth != 0) fail(KILN_INVALID_CONFIG, "the parentheses in '{}' do not match", text);
  if (extents.size() > KILN_MAX_RANK)
    fail(KILN_INVALID_CONFIG, "a tensor has at most {} dimensions", int{KILN_MAX_RANK});
}

void read_lets(const Json& object, const Scope& scope, const std::function<void(Definition)>& define) {
  struct Pending {
    std::string_view name;
    const Json* node;
    std::vector<std::string_view> uses;
  };
  std::vector<Pending> pending;
  for (const Json& let : object.members_at("let")) {
    if (pending.size() == kMaxLets)
      let.refuse(fmt::format("over the limit of {} names in a `let`", kMaxLets));
    pending.push_back({checked_name(let, let.key()), &let, words_in(let.scalar_text())});
  }
  while (!pending.empty()) {
    const auto ready = std::ranges::find_if(pending, [&](const Pending& let) {
      return std::ranges::none_of(let.uses, [&](auto word) { return find_named(pending, word) != nullptr; });
    });
    if (ready == pending.end()) {
      pending.front().node->refuse(fmt::format("{} are defined in a circle", join(names_of(pending))));
    }
    const Json& node = *ready->node;
    node.blame([&] { define({node.key(), parse_formula(node.scalar_text(), scope)}); });
    pending.erase(ready);
  }
}

}  // namespace kiln::core
