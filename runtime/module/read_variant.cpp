// Reads one of a module's `variants`.
#include "runtime/base/tensor_map.hpp"
#include "runtime/base/text.hpp"
#include "runtime/module/config_reader.hpp"
#include "runtime/module/includes.hpp"

namespace kiln::core {
namespace {

using enum ValueType;

constexpr std::size_t kMaxCosted = 10000;  // combinations of parameters
constexpr std::size_t kMaxLaunches = 256;
constexpr unsigned kMayVaryFreely = kVariesWithCall | kVariesWithDevice;

class VariantReader {
 public:
  VariantReader(const Json& node, Module& module, const Scope& module_scope, const ModuleFinder& find_module)
      : node_(node),
        module_(module),
        find_module_(find_module),
        scope_(&module_scope),
        slots_(static_cast<Slot>(module.initial_frame.size())) {
    scope_.define("device.is_cpu", make_slot(kIsCpuSlot, 0, kBoolean));
    scope_.define("device.is_hip", make_slot(kIsHipSlot, 0, kBoolean));
    scope_.define("device.sm", make_slot(kSmSlot, 0));
    scope_.define("device.gfx", make_slot(kGfxSlot, 0));
    scope_.define("device.wave_size", make_slot(kWaveSizeSlot, 0));
    scope_.define("device.shared_limit", make_slot(kSharedLimitSlot, 0));
    scope_.define("device.largest_cluster", make_slot(kLargestClusterSlot, kVariesWithDevice));
  }

  Variant read() {
    node_.allow_keys({"name",         "doc",     "targets",      "extends",     "when",  "preferred",
                      "cost",         "source",  "library",      "tune",        "let",   "require",
                      "worth_tuning", "options", "workspace",    "tensor_maps", "entry", "pass",
                      "launch",       "steps",   "include_dirs", "defines"});
    variant_.name = read_name(node_.at("name"));
    variant_.doc = read_doc(node_);
    const Json* library = node_.find("library");
    if (library != nullptr) read_library(*library);
    for (const Json& target : node_.items_at("targets")) {
      target.blame([&] { variant_.targets.emplace_back(target.string()); });
    }
    for (const Json& parameter : node_.members_at("tune")) parameter.blame([&] { read_tune(parameter); });
    define_tuned();
    read_lets(node_, scope_, [&](Definition let) {
      scope_.define(let.name, let.value.expr);
      if (let.value.expr->varies == 0) variant_.constants.push_back(std::move(let));
    });
    for (const Json& condition : node_.items_at("require")) {
      variant_.requirements.push_back(read_formula(condition, scope_, kBoolean, 0));
    }
    for (const Json& condition : node_.items_at("worth_tuning"))
      variant_.worth_tuning.push_back(read_formula(condition, scope_, kBoolean, kMayVaryFreely));
    const Json* when = node_.find("when");
    variant_.when = when != nullptr ? read_formula(*when, scope_, kBoolean, kVariesWithCall)
                                    : Formula{"", make_constant(1)};
    const Json* preferred = node_.find("preferred");
    variant_.preferred =
        preferred != nullptr ? read_choosing_formula(*preferred, kBoolean) : Formula{"", one_};
    if (const Json* cost = node_.find("cost")) read_cost(*cost);
    read_options();
    read_workspace();
    for (const Json& map : node_.members_at("tensor_maps")) map.blame([&] { read_tensor_map(map); });
    library != nullptr ? add_library_step() : read_steps();
    variant_.first_free_slot = slots_.next();
    read_build(node_, module_, variant_);
    if (library == nullptr) read_source();
    return std::move(variant_);
  }

 private:
  // A variant that only calls other modules has none.
  void read_source() {
    if (variant_.steps.empty()) {
      if (const Json* stray = node_.find("source")) stray->refuse("no step has an entry in this source");
      return;
    }
    const std::string& path = read_path(node_.at("source"));
    const auto& [sources, prefix] = module_.config->folder_of(node_.at("source"));
    variant_.source = path.starts_with('/') ? path : prefix + path;
    variant_.sources = sources;
    variant_.includes = std::make_shared<IncludeCache>();
  }

  // One that decides which kernel runs, and so may read the number of multiprocessors.
  Formula read_choosing_formula(const Json& node, ValueType type, unsigned may_vary = 0) {
    Formula formula = read_formula(node, scope_, type, may_vary | kVariesWithDevice);
    module_.chooses_by_count |= reads(formula.expr, kMultiprocessorsSlot);
    return formula;
  }

  void read_cost(const Json& node) {
    variant_.cost = read_choosing_formula(node, kInteger, kVariesWithCall);
    const Expr& cost = variant_.cost.expr;
    for (const Argument& argument : module_.args) {
      if (argument.may_be_tensor() && reads(cost, argument.slot))
        node.refuse(
            fmt::format("a cost cannot read the address of '{}'; specialize a let that does", argument.name));
    }
    const auto end = static_cast<Slot>(module_.initial_frame.size());
    for (Slot slot = kFixedSlots; slot < end; ++slot) {
      if (reads(cost, slot) && std::ranges::count(module_.key_slots, slot) == 0)
        variant_.cost_slots.push_back(slot);
    }
    std::size_t combinations = 1;
    for (const TuneParameter& parameter : variant_.tune) {
      if (reads(variant_.when.expr, parameter.slot))
        node.refuse(fmt::format("with a cost, `when` cannot read {}; put that condition in `require`",
                                parameter.name));
      if (reads(cost, parameter.slot)) combinations *= parameter.values.size();
      if (combinations > kMaxCosted)
        node.refuse(
            fmt::format("the parameters that it reads pass the limit of {} combinations", kMaxCosted));
    }
  }

  void read_library(const Json& node) {
    variant_.library = read_name(node);
    node_.allow_keys({"name", "doc", "targets", "when", "library", "tune", "let", "require", "workspace"});
  }

  // A library is handed the whole call, and the workspace.
  void add_library_step() {
    const std::array single = read_extents(nullptr);
    variant_.steps.push_back(
        {variant_.library,
         {read_passed(std::string(kWholeCall)), {"", {"", make_slot(kWorkspaceSlot, kVariesWithCall)}}},
         {single, single, single, {"0", zero_}}});
  }

  void read_tensor_map(const Json& node) {
    node.allow_keys({"of", "box", "swizzle", "row_step", "remainder"});
    TensorMap map{checked_name(node, node.key()), find_named(module_.args, node.at("of").string())};
    if (map.of == nullptr || !map.of->is_tensor() || map.of->axes.empty() ||
        map.of->axes.size() > kMaxMappedRank)
      node.at("of").refuse(fmt::format("name a tensor of 1 to {} dimensions", kMaxMappedRank));
    if (map.of->view != View::kPointer)
      node.at("of").refuse("name that tensor's strides, and give it one type");
    for (const Json& extent : node.at("box").items())
      map.box.push_back(read_formula(extent, scope_, kInteger, 0));
    if (map.box.size() != map.of->axes.size())
      node.at("box").refuse("give an extent for each of the tensor's axes");
    const Json* swizzle = node.find("swizzle");
    map.swizzle = swizzle != nullptr ? read_formula(*swizzle, scope_, kInteger, 0) : Formula{"0", zero_};
    const Json* step = node.find("row_step");
    if (step != nullptr && map.box.size() < 2) step->refuse("a tensor of one dimension has no rows");
    map.row_step = step != nullptr ? read_formula(*step, scope_, kInteger, 0) : Formula{"1", one_};
    map.remainder = read_flag(node, "remainder");
    if (map.remainder && (map.box.size() < 2 || step != nullptr))
      node.at("remainder").refuse("only a tensor with rows has a remainder of them, and not with a row_step");
    map.slot = slots_.take(kTensorMapBytes / sizeof(std::int64_t));
    scope_.define_opaque(map.name);
    passable_.push_back({"kiln::TensorMap", {map.name, make_slot(map.slot, kVariesWithCall)}});
    variant_.tensor_maps.push_back(std::move(map));
  }

  void read_tune(const Json& node) {
    node.allow_keys({"values", "default"});
    TuneParameter parameter{checked_name(node, node.key()), slots_.take(), {}, {}};
    for (const Json& value : node.at("values").items()) {
      if (!std::in_range<std::int32_t>(value.integer())) value.refuse("a tuned value must fit in 32 bits");
      if (std::ranges::count(parameter.values, value.integer()) == 0)
        parameter.values.push_back(value.integer());
    }
    if (parameter.values.empty()) node.at("values").refuse("list at least one value");
    const Json* given = node.find("default");
    const Json& initial = given != nullptr ? *given : node.at("values").items().front();
    parameter.initial = read_choosing_formula(initial, kInteger);
    if (initial.kind() == Json::Kind::kNumber &&
        std::ranges::count(parameter.values, initial.integer()) == 0) {
      initial.refuse("the default is not among the values");
    }
    variant_.tune.push_back(std::move(parameter));
  }

  // After all are read, so that no default depends on another parameter, or on the order of the keys.
  void define_tuned() {
    for (const TuneParameter& parameter : variant_.tune) {
      const Expr value = make_slot(parameter.slot, 0);
      node_.at("tune").at(parameter.name).blame([&] { scope_.define(parameter.name, value); });
      variant_.constants.push_back({parameter.name, {parameter.name, value}});
    }
  }

  void read_options() {
    variant_.max_registers = variant_.fast_math = {"0", zero_};
    const Json* options = node_.find("options");
    if (options == nullptr) return;
    options->allow_keys({"max_registers", "fast_math", "flags"});
    if (const Json* fast = options->find("fast_math"))
      variant_.fast_math = read_formula(*fast, scope_, kBoolean, 0);
    if (const Json* cap = options->find("max_registers"))
      variant_.max_registers = read_formula(*cap, scope_, kInteger, 0);
  }

  // Regions follow each other in the caller's workspace, each rounded up to its alignment.
  void read_workspace() {
    const auto operation = [](Opcode opcode, Expr a, Expr b) {
      return make_operation(opcode, kInteger, std::move(a), std::move(b));
    };
    Expr end = zero_;
    for (const Json& node : node_.members_at("workspace")) {
      node.blame([&] {
        const TensorType type(node.string());
        const Expr element = parse_typed(type.element, scope_, kDType, 0).expr;
        Region& region = regions_.emplace_back(Region{node.key(), end, element, {}});
        Expr bits = operation(Opcode::kBitsOf, element, nullptr);
        for (const std::string& text : type.extents) {
          const Expr extent = parse_typed(text, scope_, kInteger, kMayVaryFreely).expr;
          region.extents.push_back({text, operation(Opcode::kMax, extent, zero_)});
          bits = operation(Opcode::kMultiply, bits, region.extents.back().expr);
        }
        scope_.define_opaque(checked_name(node, node.key()));
        const bool fixed = element->opcode == Opcode::kConstant;
        passable_.push_back(
            {(fixed ? std::string(dtype_with_id(element->value).in_kernels) : type.element) + '*',
             {node.key(), operation(Opcode::kAdd, make_slot(kWorkspaceSlot, kVariesWithCall), end)}});
        const Expr units = operation(Opcode::kCeilDivide, bits, make_constant(8 * kWorkspaceAlignment));
        end = operation(Opcode::kAdd, end,
                        operation(Opcode::kMultiply, units, make_constant(kWorkspaceAlignment)));
      });
    }
    variant_.workspace_bytes = {"the workspace's size", end};
  }

  void read_steps() {
    const Json* steps = node_.find("steps");
    if (steps == nullptr) {
      variant_.steps.push_back(read_step(node_));
      return;
    }
    for (const std::string_view key : {"entry", "pass", "launch"}) {
      if (const Json* stray = node_.find(key))
        stray->refuse("a variant with `steps` has this key in each step");
    }
    if (steps->items().empty() || steps->items().size() > kMaxSteps) {
      steps->refuse(fmt::format("list from 1 to {} steps", kMaxSteps));
    }
    std::size_t launches = 0;
    for (const Json& step : steps->items()) {
      step.allow_keys({"entry", "pass", "launch", "call", "args"});
      if (step.find("call") == nullptr) {
        step.allow_keys({"entry", "pass", "launch"});
        variant_.steps.push_back(read_step(step));
        continue;
      }
      InnerCall& call =
          variant_.calls.emplace_back(read_inner_call(step, module_, scope_, regions_, find_module_));
      call.launches_before = variant_.steps.size();
      launches += module_.callees[call.callee]->most_launches;
    }
    if (launches + variant_.steps.size() > kMaxLaunches)
      steps->refuse(fmt::format(
          "with those of the modules that they call, these pass the limit of {} launches", kMaxLaunches));
    module_.most_launches = std::max(module_.most_launches, launches + variant_.steps.size());
  }

  Step read_step(const Json& node) {
    Step step;
    step.entry = read_entry(node.at("entry"));
    for (const Json& passed : node.at("pass").items()) {
      if (step.pass.size() == kMaxPassed)
        passed.refuse(fmt::format("over the limit of {} parameters", kMaxPassed));
      step.pass.push_back(passed.blame([&] {
        return passed.kind() == Json::Kind::kArray
                   ? read_struct(passed, slots_, [&](const std::string& text) { return read_passed(text); })
                   : read_passed(passed.scalar_text());
      }));
    }
    const Json& launch = node.at("launch");
    launch.allow_keys({"grid", "block", "cluster", "shared", "overlap", "cooperative"});
    const Json* shared = launch.find("shared");
    step.launch = {
        read_extents(&launch.at("grid")),
        read_extents(&launch.at("block")),
        read_extents(launch.find("cluster")),
        shared != nullptr ? read_formula(*shared, scope_, kInteger, kMayVaryFreely) : Formula{"0", zero_},
        read_flag(launch, "overlap"),
        read_flag(launch, "cooperative")};
    return step;
  }

  Passed read_passed(const std::string& text) const {
    if (text == kWholeCall)
      return {std::string(kWholeCallType), {text, make_slot(kFixedSlots, kVariesWithCall)}};
    if (const Argument* argument = find_named(module_.args, text)) {
      return {argument->parameter_type(), {text, make_slot(argument->slot, kVariesWithCall)}};
    }
    for (const Passed& region : passable_) {
      if (region.value.text == text) return region;
    }
    return passed_expression(text, scope_);
  }

  std::array<Formula, 3> read_extents(const Json* node) const {
    std::array<Formula, 3> extents;
    extents.fill({"1", one_});
    if (node == nullptr) return extents;
    if (node->items().empty() || node->items().size() > extents.size())
      node->refuse("list from 1 to 3 extents");
    std::ranges::transform(node->items(), extents.begin(), [&](const Json& extent) {
      return read_formula(extent, scope_, kInteger, kMayVaryFreely);
    });
    return extents;
  }

  const Json& node_;
  Module& module_;
  const ModuleFinder& find_module_;
  Scope scope_;
  SlotAllocator slots_;
  Variant variant_;
  std::vector<Region> regions_;
  std::vector<Passed> passable_;  // the regions and the tensor maps
  Expr zero_ = make_constant(0);
  Expr one_ = make_constant(1);
};

}  // namespace

Variant read_variant(const Json& node, Module& module, const Scope& module_scope,
                     const ModuleFinder& find_module) {
  return VariantReader(node, module, module_scope, find_module).read();
}

}  // namespace kiln::core
