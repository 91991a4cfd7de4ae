// Reads what a module takes: `types`, `args`, `let`, `specialize` and `require`.
#include "runtime/base/text.hpp"
#include "runtime/module/config_reader.hpp"

namespace kiln::core {
namespace {

using enum ValueType;

// An extent of the form `factor * name + offset` or `name * factor + offset`. Either number may be left out.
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
      std::string_view number = text.substr(0, times);
      text = text.substr(times + 1);
      if (is_identifier(trimmed(number))) std::swap(number, text);
      factor = parse_number<std::int32_t>(trimmed(number));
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
    scope_.define("device.multiprocessors", make_slot(kMultiprocessorsSlot, kVariesWithDevice));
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
    // A requirement may guard a specialised let's division, unless it reads such a let itself.
    add_requirements(/*that_read_lets=*/false);
    const std::vector<Slot> by_device = compute_specialized_lets();
    add_requirements(/*that_read_lets=*/true);
    for (std::size_t i = 0; i < nodes.size(); ++i)
      kind_of(nodes[i]).blame([&] { check_extents(module_.args[i]); });
    for (std::size_t i = 0; i < nodes.size(); ++i) {
      if (const Json* random = nodes[i].find("random"))
        module_.args[i].random = read_distribution(*random, module_, module_.args[i], scope_);
      if (const Json* contents = nodes[i].find("contents"))
        module_.args[i].contents = read_contents(*contents, module_, module_.args[i], scope_);
      read_call_rules(nodes[i], i);
    }
    for (const Slot slot : by_device) check_only_variants_read(slot);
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
    Argument& argument = module_.args.emplace_back(read_argument(node, module_));
    if (!argument.optional) module_.fewest_args = module_.args.size();
    argument.slot = slots_.take(argument.slot_count());
    const Expr own = make_slot(argument.slot, kVariesWithCall);
    if (argument.is_tensor()) return scope_.define_opaque(argument.name, own);

    if (!argument.choices.empty()) define_choices(node.at("choice"), argument);
    if (argument.per_row) initial_[argument.slot + kRowFlags] = kSharedByRows;
    if (const Json* fallback = node.find("default")) fallback->blame([&] { set_default(argument); });
    if (argument.dtype->is_float()) {
      scope_.define_float(
          argument.name,
          make_slot(argument.scalar_slot(), kVariesWithCall, argument.type_name == "f64" ? kReal : kInteger),
          argument.per_row ? own : nullptr);
    } else if (argument.per_row || argument.type_name == "u64") {
      scope_.define_opaque(argument.name, argument.per_row ? own : nullptr);
    } else {
      define_symbol(argument.name, argument.slot, argument.type_name == "bool" ? kBoolean : kInteger);
    }
  }

  void set_default(const Argument& argument) {
    if (!argument.choices.empty() || argument.default_text != kFreshSeed)
      return module_.assign(argument.name, argument.default_text, initial_);
    if (argument.type_name != "u64" || !argument.per_row || module_.fresh_seed)
      fail(KILN_INVALID_CONFIG, "only one argument can be a fresh seed, and it is a u64 that has `per`");
    module_.fresh_seed = {
        module_.args.size() - 1, argument.scalar_slot(), {"false", make_constant(0, kBoolean)}};
  }

  // A word's number is its place in the list, under the name <argument>_<word>.
  void define_choices(const Json& words, const Argument& argument) {
    for (std::int64_t place = 0; const Json& word : words.items()) {
      const std::string name = argument.name + '_' + word.string();
      const Expr number = make_constant(place++);
      word.blame([&] { scope_.define(name, number); });
      module_.constants.push_back({name, {name, number}});
    }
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
    if (argument.view != View::kPointer) argument.axes[0].stride_slot = argument.slot + kRowStride;
    if (const Slot rows = argument.has_leading_axes ? argument.axes[0].dimension : Slot{0}; rows != 0) {
      if (leading_dimension_ != 0 && leading_dimension_ != rows)
        fail(KILN_INVALID_CONFIG, "only one of a module's dimensions can stand for leading axes");
      leading_dimension_ = rows;
    }
    const std::vector<Json>& strides = node.items_at("strides");
    for (std::size_t i = 0; i < strides.size(); ++i) {
      if (i == argument.axes.size()) strides[i].refuse("there are more strides than dimensions");
      if (!argument.per_row) argument.axes[i].stride_slot = slots_.take();
      const Dimension& stride =
          module_.strides.emplace_back(Dimension{read_name(strides[i]), argument.axes[i].stride_slot});
      strides[i].blame([&] { define_symbol(stride.name, stride.slot, kInteger); });
    }
    std::ranges::transform(argument.axes.rbegin(), argument.axes.rend(), argument.slots_from_last.begin(),
                           [](const Axis& axis) { return AxisSlots{axis.slot, axis.stride_slot}; });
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

  void add_requirements(bool that_read_lets) {
    for (const Json& node : config_.items_at("require")) {
      const Formula formula = read_formula(node, scope_, kBoolean, kVariesWithCall);
      const auto is_read = [&](const auto& let) { return reads(formula.expr, let.first); };
      if (std::ranges::any_of(specialized_lets_, is_read) == that_read_lets)
        node.blame([&] { module_.checks.require(formula); });
    }
  }

  // Returns the slots of those that depend on the device, which is not known yet when `checks` runs.
  std::vector<Slot> compute_specialized_lets() {
    module_.device_lets = Program(slots_.next());
    std::vector<Slot> by_device;
    for (const auto& [slot, formula] : specialized_lets_) {
      const Expr& value = module_.specialized_lets.emplace_back(formula).expr;
      if ((value->varies & kVariesWithDevice) == 0 &&
          std::ranges::none_of(by_device, [&](Slot other) { return reads(value, other); })) {
        module_.checks.compute_into(formula, slot);
        continue;
      }
      module_.device_lets.compute_into(formula, by_device.emplace_back(slot));
      module_.any_slots.push_back(slot);  // a tuned row names its device itself
      module_.chooses_by_count = true;
    }
    return by_device;
  }

  void check_only_variants_read(Slot slot) const {
    const auto reads_it = [&](const Argument& argument) { return reads(argument.used_if.expr, slot); };
    if (module_.checks.reads(slot) || std::ranges::any_of(module_.args, reads_it))
      config_.at("specialize")
          .refuse(
              "a let that reads device.multiprocessors is for the variants, and cannot decide which calls "
              "are legal");
  }

  void check_symbols() {
    for (const Specialized& specialized : specialized_) {
      if (specialized.defined) continue;
      specialized.node->blame([&] { scope_.value(specialized.name); });
      specialized.node->refuse(
          fmt::format("'{}': only a dimension, a stride, an integer scalar or a `let` can be listed, once",
                      specialized.name));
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
      if (required_tensor([&](const Argument& a) { return a.type_slot == type.slot; })) continue;
      if (type.like != 0) {
        module_.following_types.push_back(type);
      } else {
        module_.if_unbound.emplace_back(type.slot, type.allowed.front()->id());
      }
    }
    for (const Dimension& dimension : module_.dimensions) {
      const auto has_it = [&](const Argument& a, Slot Axis::* as) {
        return std::ranges::count(std::span(a.axes).subspan(a.first_axis_is_optional ? 1 : 0), dimension.slot,
                                  as) > 0;
      };
      const auto sets_it = [&](const Argument& a) { return has_it(a, &Axis::slot); };
      const auto may_omit_it = [&](const Argument& a) {
        return a.first_axis_is_optional && a.axes.front().slot == dimension.slot;
      };
      // An output does not count, since bindings work out its shape from the inputs.
      if (required_tensor([&](const Argument& a) { return a.kind != Argument::Kind::kOut && sets_it(a); }))
        continue;
      Expr value = solution_for(dimension);
      if (!value && required_tensor(sets_it)) continue;
      if (!required_tensor(sets_it) && std::ranges::any_of(module_.args, may_omit_it)) {
        module_.if_unbound.emplace_back(dimension.slot, 1);
      } else if (value) {
        const bool is_optional =
            !required_tensor([&](const Argument& a) { return has_it(a, &Axis::dimension); });
        module_.solved.push_back({dimension.slot, {dimension.name, std::move(value)}, is_optional});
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

  // Those that only a call which is launched must keep.
  void read_call_rules(const Json& node, std::size_t position) {
    Argument& argument = module_.args[position];
    for (const Json& name : node.items_at("may_be")) {
      const std::size_t other = name.blame([&] { return module_.position_of(name.string()); });
      if (!argument.is_written() || !module_.args[other].is_tensor() || other == position)
        name.refuse("only an out or inout tensor may be another, which must be a tensor too");
      argument.may_be.push_back(other);
    }
    if (const Json* condition = node.find("used_if")) {
      if (!argument.optional) condition->refuse("this is for an argument that may be left out");
      argument.used_if = read_formula(*condition, scope_, kBoolean, kVariesWithCall);
      argument.may_be_unused = true;
    }
    if (const Json* condition = node.find("capture_if")) {
      if (!module_.fresh_seed || module_.fresh_seed->position != position)
        condition->refuse("this is for a seed whose default is \"fresh\"");
      module_.fresh_seed->capture_if = read_formula(*condition, scope_, kBoolean, kVariesWithCall);
    }
  }

  // Where the rows may take any number of axes, the others are counted from the end.
  static std::string name_of_extent(const Argument& argument, std::size_t axis) {
    if (!argument.has_leading_axes && !argument.per_row)
      return fmt::format("{}.shape[{}]", argument.name, axis);
    if (axis == 0) return fmt::format("rows({})", argument.name);
    return fmt::format("{}.shape[-{}]", argument.name, argument.axes.size() - axis);
  }

  void check_extents(Argument& argument) {
    for (std::size_t i = 0; i < argument.axes.size(); ++i) {
      Axis& axis = argument.axes[i];
      axis.extent = parse_typed(axis.extent.text, scope_, kInteger, kVariesWithCall);
      if (find_named(module_.dimensions, axis.extent.text) != nullptr) continue;
      const Expr given = make_slot(axis.slot, kVariesWithCall);
      const Expr agrees = make_operation(Opcode::kEqual, kBoolean, given, axis.extent.expr);
      axis.check = fmt::format("{} == {}", name_of_extent(argument, i), axis.extent.text);
      module_.checks.require({axis.check, if_bound(axis.slot, kBoolean, agrees, make_constant(1, kBoolean))});
    }
  }

  const Json& config_;
  Module& module_;
  Scope& scope_;
  SlotAllocator slots_{kFixedSlots};
  Frame initial_{};
  Slot leading_dimension_ = 0;
  std::vector<Specialized> specialized_;
  std::vector<std::pair<Slot, Formula>> specialized_lets_;
};

}  // namespace

void read_signature(const Json& config, Module& module, Scope& scope) {
  SignatureReader(config, module, scope).read();
}

}  // namespace kiln::core
