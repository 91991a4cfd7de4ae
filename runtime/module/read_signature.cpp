// Reads what a module takes: `types`, `args`, `let`, `specialize` and `require`.
#include <cmath>

#include "runtime/base/text.hpp"
#include "runtime/module/config_reader.hpp"

namespace kiln::core {
namespace {

using enum ValueType;

// In Argument::Kind's order, as far as that goes.
constexpr std::array<std::string_view, 5> kKindKeys{"in", "out", "inout", "scalar", "choice"};

const Json& kind_of(const Json& node) {
  node.allow_keys({"name",     "doc",     "in",     "out",      "inout", "scalar",    "choice",
                   "optional", "strides", "random", "contents", "with",  "tolerance", "symmetric",
                   "wanted",   "default", "per",    "min",      "max",   "allow_nan"});
  const Json* found = nullptr;
  for (const std::string_view key : kKindKeys) {
    const Json* kind = node.find(key);
    if (kind != nullptr && found != nullptr)
      kind->refuse(fmt::format("the argument is already '{}'", found->key()));
    if (kind != nullptr) found = kind;
  }
  if (found == nullptr) node.refuse("an argument needs one of the keys in, out, inout, scalar and choice");
  return *found;
}

void read_bounds(const Json& node, Argument& argument) {
  const kiln_dtype dtype = argument.dtype->dlpack;
  const int value_bits = dtype.code == KILN_BOOL ? 1 : dtype.bits - (dtype.code == KILN_INT ? 1 : 0);
  argument.highest = (WideInteger{1} << value_bits) - 1;
  argument.lowest = dtype.code == KILN_INT ? -argument.highest - 1 : 0;
  argument.allow_nan = read_flag(node, "allow_nan");
  const Json* min = node.find("min");
  const Json* max = node.find("max");
  if (argument.dtype->is_float()) {
    if (min != nullptr) argument.lowest_float = read_double(*min);
    if (max != nullptr) argument.highest_float = read_double(*max);
  } else {
    if (min != nullptr) argument.lowest = std::max<WideInteger>(argument.lowest, min->integer());
    if (max != nullptr) argument.highest = std::min<WideInteger>(argument.highest, max->integer());
  }
}

// An extent of the form `factor * name + offset`, where the factor and the offset may be left out.
struct LinearExtent {
  static std::optional<LinearExtent> parse(std::string_view text) {
    std::optional<std::int32_t> factor = 1;
    std::optional<std::int32_t> offset = 0;
    if (const std::size_t sign = text.find_first_of("+-"); sign != std::string_view::npos) {
      const std::string magnitude(trimmed(text.substr(sign + 1)));
      offset = parse_number<std::int32_t>(text[sign] == '-' ? '-' + magnitude : magnitude);
      text = text.substr(0, sign);
    }
    if (const std::size_t times = text.find('*'); times != std::string_view::npos) {
      factor = parse_number<std::int32_t>(trimmed(text.substr(0, times)));
      text = text.substr(times + 1);
    }
    if (!factor || *factor <= 0 || !offset || !is_identifier(trimmed(text))) return std::nullopt;
    return LinearExtent{std::string(trimmed(text)), *factor, *offset};
  }

  // An extent that no value gives is left for the usual check to refuse.
  Expr solved(const Expr& extent) const {
    const Expr shifted = make_operation(Opcode::kSubtract, kInteger, extent, make_constant(offset));
    return make_operation(Opcode::kMax, kInteger, make_constant(0),
                          make_operation(Opcode::kDivide, kInteger, shifted, make_constant(factor)));
  }

  std::string name;
  std::int64_t factor;
  std::int64_t offset;
};

Expr if_bound(Slot slot, ValueType type, Expr then, Expr otherwise) {
  const Expr is_bound =
      make_operation(Opcode::kNotEqual, kBoolean, make_slot(slot, kVariesWithCall), make_constant(kUnbound));
  return make_operation(Opcode::kSelect, type, is_bound, std::move(then), std::move(otherwise));
}

class SignatureReader {
 public:
  SignatureReader(const Json& config, Module& module, Scope& scope)
      : config_(config), module_(module), scope_(scope) {
    for (const Json& name : config.items_at("specialize")) specialized_.push_back({read_name(name), &name});
  }

  // Shapes may use scalars and lets, and lets may use dimensions, so the arguments are gone over three times.
  void read() {
    for (const Json& node : config_.members_at("types")) node.blame([&] { read_type(node); });
    const std::vector<Json>& nodes = config_.at("args").items();
    for (const Json& node : nodes) node.blame([&] { declare_argument(node); });
    for (std::size_t i = 0; i < nodes.size(); ++i)
      nodes[i].blame([&] { declare_axes(nodes[i], module_.args[i]); });
    read_lets(config_, scope_, [&](Definition let) { define_let(std::move(let)); });
    check_symbols();

    module_.checks = Program(slots_.next());
    for (const auto& [slot, value, is_optional] : module_.solved) {
      module_.checks.compute_into(
          {value.text, make_operation(Opcode::kMax, kInteger, value.expr, make_constant(0))}, slot);
    }
    for (std::size_t i = 0; i < nodes.size(); ++i) {
      if (const Json* with = nodes[i].find("with"))
        with->blame([&] { read_companion(*with, module_.args[i]); });
    }
    for (const Json& node : config_.items_at("require")) {
      node.blame([&] { module_.checks.require(read_formula(node, scope_, kBoolean, kVariesWithCall)); });
    }
    for (const auto& [slot, formula] : specialized_lets_) module_.checks.compute_into(formula, slot);
    for (std::size_t i = 0; i < nodes.size(); ++i)
      kind_of(nodes[i]).blame([&] { check_extents(module_.args[i]); });
    for (std::size_t i = 0; i < nodes.size(); ++i) {
      if (const Json* random = nodes[i].find("random"))
        module_.args[i].random = read_distribution(*random, module_, module_.args[i], scope_);
      if (const Json* contents = nodes[i].find("contents"))
        module_.args[i].contents = read_contents(*contents, module_, module_.args[i], scope_);
    }
    module_.initial_frame.assign(initial_.begin(), initial_.begin() + slots_.next());
  }

 private:
  struct Specialized {
    std::string name;
    const Json* node;
    bool defined = false;
  };

  // Gives a name to a slot, and compiles it in if `specialize` says so.
  void define_symbol(const std::string& name, Slot slot, ValueType type) {
    Specialized* specialized = find_named(specialized_, name);
    const Expr value = make_slot(slot, specialized != nullptr ? 0 : kVariesWithCall, type);
    scope_.define(name, value);
    if (specialized == nullptr) return;
    specialized->defined = true;
    module_.key_slots.push_back(slot);
    module_.constants.push_back({name, {name, value}});
  }

  void read_type(const Json& node) {
    TypeVariable type{checked_name(node, node.key()), slots_.take(), {}};
    const bool is_list = node.kind() == Json::Kind::kArray;
    if (!is_list) {
      node.allow_keys({"choices", "like"});
      const TypeVariable* like = find_named(module_.types, node.at("like").string());
      if (like == nullptr) node.at("like").refuse("name a type variable that comes before this one");
      type.like = like->slot;
    }
    for (const Json& name : (is_list ? node : node.at("choices")).items())
      type.allowed.push_back(name.blame([&] { return &dtype_named(name.string()); }));
    if (type.allowed.empty()) node.refuse("list at least one type");
    // Types are always compiled in.
    if (find_named(specialized_, type.name) == nullptr) specialized_.push_back({type.name, &node});
    define_symbol(type.name, type.slot, kDType);
    initial_[type.slot] = kUnbound;
    module_.types.push_back(std::move(type));
  }

  void declare_argument(const Json& node) {
    const Json& kind = kind_of(node);
    Argument& argument = module_.args.emplace_back();
    argument.name = read_name(node.at("name"));
    argument.doc = read_doc(node);
    if (kind.key() == "scalar" || kind.key() == "choice") {
      declare_scalar(node, kind, argument);
    } else {
      declare_tensor(node, kind, argument);
    }
  }

  void declare_tensor(const Json& node, const Json& kind, Argument& argument) {
    node.allow_keys({"name", "doc", kind.key(), "optional", "with", "strides", "random", "contents",
                     "tolerance", "symmetric", "wanted"});
    argument.kind = static_cast<Argument::Kind>(std::ranges::find(kKindKeys, kind.key()) - kKindKeys.begin());
    argument.optional = read_flag(node, "optional");
    argument.is_symmetric = read_flag(node, "symmetric");
    argument.is_wanted = read_flag(node, "wanted");
    argument.slot = slots_.take();
    kind.blame([&] {
      const TensorType type(kind.string());
      argument.type_name = type.element;
      for (const std::string& extent : type.extents) argument.axes.push_back({.extent = {extent, nullptr}});
      if (!type.extents.empty() && type.extents.front().ends_with('?')) {
        argument.first_axis_is_optional = true;
        argument.axes.front().extent.text.pop_back();
        if (node.items_at("strides").empty())
          fail(KILN_INVALID_CONFIG, "an optional axis needs a named stride");
      }
      if (const TypeVariable* variable = find_named(module_.types, type.element)) {
        argument.type_variable = static_cast<std::size_t>(variable - module_.types.data());
      } else {
        argument.dtype = &dtype_named(type.element);
      }
    });
    if (const Json* tolerance = node.find("tolerance")) {
      argument.tolerance = read_double(*tolerance);
      if (!argument.is_written()) tolerance->refuse("only an out or inout tensor has a tolerance");
      if (std::isnan(*argument.tolerance) || *argument.tolerance < 0 || *argument.tolerance >= 1)
        tolerance->refuse("give a number from 0 to below 1");
    }
    scope_.define_opaque(argument.name, make_slot(argument.slot, kVariesWithCall));
  }

  void declare_scalar(const Json& node, const Json& kind, Argument& argument) {
    if (kind.key() == "choice") {
      node.allow_keys({"name", "doc", "choice", "default"});
      read_choices(kind, argument);
    } else {
      node.allow_keys(
          {"name", "doc", "scalar", "default", "per", "strides", "random", "min", "max", "allow_nan"});
      argument.dtype = kind.blame([&] { return &dtype_named(kind.string()); });
      if (argument.dtype->is_float() && argument.dtype->size() < 4)
        kind.refuse("a scalar cannot be an 8-bit or 16-bit float; use f32");
      read_bounds(node, argument);
    }
    argument.type_name = argument.dtype->name;
    if (const Json* per = node.find("per")) {
      argument.per_row = true;
      argument.axes.push_back({.extent = {read_name(*per), nullptr}});
    }
    argument.slot = slots_.take(argument.per_row ? kRowSlots : 1);
    if (argument.per_row) initial_[argument.slot + kRowShared] = 1;
    if (const Json* fallback = node.find("default")) {
      argument.optional = true;
      argument.default_text = fallback->scalar_text();
      fallback->blame([&] { module_.assign(argument.name, argument.default_text, initial_); });
    }
    if (argument.per_row) {
      scope_.define_opaque(argument.name, make_slot(argument.slot, kVariesWithCall));
    } else if (argument.dtype->is_float()) {
      scope_.define_float(argument.name, make_slot(argument.slot, kVariesWithCall));
    } else if (argument.type_name == "u64") {
      scope_.define_opaque(argument.name);
    } else {
      define_symbol(argument.name, argument.slot, argument.type_name == "bool" ? kBoolean : kInteger);
    }
  }

  // A word's number is its place in the list, under the name <argument>_<word>.
  void read_choices(const Json& words, Argument& argument) {
    for (const Json& word : words.items()) {
      const std::string name = argument.name + '_' + read_name(word);
      const Expr number = make_constant(std::ssize(argument.choices));
      word.blame([&] { scope_.define(name, number); });
      module_.constants.push_back({name, {name, number}});
      argument.choices.push_back(word.string());
    }
    if (argument.choices.empty()) words.refuse("list at least one word");
    argument.dtype = &dtype_named("i32");
    argument.highest = std::ssize(argument.choices) - 1;
  }

  // A name that means nothing else is a dimension, which the first tensor to have it sets. 0 if it is none.
  Slot dimension_named(const std::string& name) {
    if (const Dimension* known = find_named(module_.dimensions, name)) return known->slot;
    const Json* lets = config_.find("let");
    if (scope_.has(name) || (lets != nullptr && lets->find(name) != nullptr)) return 0;
    const Slot slot = take_unbound_slot();
    module_.dimensions.push_back({name, slot});
    define_symbol(name, slot, kInteger);
    return slot;
  }

  Slot take_unbound_slot() {
    const Slot slot = slots_.take();
    initial_[slot] = kUnbound;
    return slot;
  }

  void declare_axes(const Json& node, Argument& argument) {
    for (Axis& axis : argument.axes) {
      if (const auto linear = LinearExtent::parse(axis.extent.text))
        axis.dimension = dimension_named(linear->name);
      axis.slot =
          axis.dimension != 0 && is_identifier(axis.extent.text) ? axis.dimension : take_unbound_slot();
    }
    if (argument.per_row) argument.axes[0].stride_slot = argument.slot + kRowStride;
    const std::vector<Json>& strides = node.items_at("strides");
    for (std::size_t i = 0; i < strides.size(); ++i) {
      if (i == argument.axes.size()) strides[i].refuse("there are more strides than dimensions");
      if (!argument.per_row) argument.axes[i].stride_slot = slots_.take();
      const Dimension& stride =
          module_.strides.emplace_back(Dimension{read_name(strides[i]), argument.axes[i].stride_slot});
      strides[i].blame([&] { define_symbol(stride.name, stride.slot, kInteger); });
    }
  }

  void define_let(Definition let) {
    if (find_named(specialized_, let.name) != nullptr) {
      const Slot slot = slots_.take();
      define_symbol(let.name, slot, let.value.expr->type);
      specialized_lets_.emplace_back(slot, std::move(let.value));
      return;
    }
    scope_.define(let.name, let.value.expr);
    if (let.value.expr->varies == 0) module_.constants.push_back(std::move(let));
  }

  void check_symbols() {
    for (const Specialized& specialized : specialized_) {
      if (specialized.defined) continue;
      specialized.node->blame([&] { scope_.value(specialized.name); });
      specialized.node->refuse(
          "only a dimension, a stride, an integer scalar or a `let` can be listed, once");
    }
    const auto required_tensor = [&](auto test) {
      return std::ranges::any_of(module_.args,
                                 [&](const Argument& a) { return a.is_tensor() && !a.optional && test(a); });
    };
    if (!required_tensor([](const Argument&) { return true; })) {
      config_.at("args").refuse(
          "a module needs a tensor that is not optional, to say which device it runs on");
    }
    for (const TypeVariable& type : module_.types) {
      if (!required_tensor([&](const Argument& a) { return a.type_name == type.name; })) {
        module_.if_unbound.emplace_back(type.slot, type.allowed.front()->id());
      }
    }
    for (const Dimension& dimension : module_.dimensions) {
      const auto always_has_it = [&](Slot Axis::* as) {
        return required_tensor([&](const Argument& a) {
          return std::ranges::count(std::span(a.axes).subspan(a.first_axis_is_optional ? 1 : 0),
                                    dimension.slot, as) > 0;
        });
      };
      const auto may_omit_it = [&](const Argument& a) {
        return a.first_axis_is_optional && a.axes.front().slot == dimension.slot;
      };
      if (always_has_it(&Axis::slot)) continue;
      if (std::ranges::any_of(module_.args, may_omit_it)) {
        module_.if_unbound.emplace_back(dimension.slot, 1);
      } else if (Expr value = solution_for(dimension)) {
        module_.solved.push_back(
            {dimension.slot, {dimension.name, std::move(value)}, !always_has_it(&Axis::dimension)});
      } else {
        module_.if_unbound.emplace_back(dimension.slot, 0);
      }
    }
  }

  // From its own slot, or else the last given tensor that has it in a longer extent. Null if none has.
  Expr solution_for(const Dimension& dimension) const {
    const Expr own = make_slot(dimension.slot, kVariesWithCall);
    Expr value = own;
    for (const Argument& argument : module_.args) {
      for (const Axis& axis : argument.axes) {
        const auto linear = LinearExtent::parse(axis.extent.text);
        if (linear && axis.dimension == dimension.slot && axis.slot != dimension.slot)
          value = if_bound(axis.slot, kInteger, linear->solved(make_slot(axis.slot, kVariesWithCall)), value);
      }
    }
    return value != own ? if_bound(dimension.slot, kInteger, own, value) : nullptr;
  }

  void read_companion(const Json& node, Argument& argument) {
    argument.companion = module_.position_of(node.string());
    const Argument& companion = module_.args[*argument.companion];
    if (!argument.optional || !companion.is_tensor() || !companion.optional)
      fail(KILN_INVALID_CONFIG, "both must be optional tensors");
    module_.checks.require(
        parse_formula(fmt::format("has({}) || !has({})", companion.name, argument.name), scope_));
  }

  void check_extents(Argument& argument) {
    for (std::size_t i = 0; i < argument.axes.size(); ++i) {
      Axis& axis = argument.axes[i];
      axis.extent = parse_typed(axis.extent.text, scope_, kInteger, kVariesWithCall);
      if (find_named(module_.dimensions, axis.extent.text) != nullptr) continue;
      const Expr given = make_slot(axis.slot, kVariesWithCall);
      const Expr agrees = make_operation(Opcode::kEqual, kBoolean, given, axis.extent.expr);
      module_.checks.require({fmt::format("{}.shape[{}] == {}", argument.name, i, axis.extent.text),
                              if_bound(axis.slot, kBoolean, agrees, make_constant(1, kBoolean))});
    }
  }

  const Json& config_;
  Module& module_;
  Scope& scope_;
  SlotAllocator slots_{kFixedSlots};
  Frame initial_{};
  std::vector<Specialized> specialized_;
  std::vector<std::pair<Slot, Formula>> specialized_lets_;
};

}  // namespace

void read_signature(const Json& config, Module& module, Scope& scope) {
  SignatureReader(config, module, scope).read();
}

}  // namespace kiln::core
