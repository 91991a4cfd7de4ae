// A module's config, parsed and checked. Immutable once loaded.
#pragma once

#include <array>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "runtime/base/geometry.hpp"
#include "runtime/base/target.hpp"
#include "runtime/module/argument.hpp"
#include "runtime/module/assignments.hpp"
#include "runtime/module/program.hpp"
#include "runtime/module/source_tree.hpp"

namespace kiln::core {

// The slots that mean the same in every module.
enum FixedSlot : std::uint8_t {
  kZeroSlot,
  kWorkspaceSlot,
  kIsCpuSlot,
  kIsHipSlot,
  kSmSlot,
  kGfxSlot,
  kWaveSizeSlot,
  kSharedLimitSlot,
  kMultiprocessorsSlot,
  kLargestClusterSlot,
  kFixedSlots,
};

// In the slot of a dimension or type variable that no tensor has set yet.
constexpr std::int64_t kUnbound = -1;

struct TypeVariable {
  std::string describe_allowed() const;

  // The id of its type in a call where no tensor sets it.
  std::int64_t fallback_in(const Frame& call) const {
    for (const DType* type : allowed) {
      if (type->id() == call[like]) return call[like];
    }
    return allowed.front()->id();
  }

  std::string name;
  Slot slot = 0;
  std::vector<const DType*> allowed;
  Slot like = 0;  // the variable whose type it takes where no tensor sets it
};

struct Dimension {
  std::string name;
  Slot slot = 0;
};

// A dimension that an extent such as `B + 1` may have to set.
struct SolvedDimension {
  Slot slot = 0;
  Formula value;  // kUnbound while no tensor has told
  bool is_optional = false;
};

// The argument whose default is "fresh".
struct FreshSeed {
  std::size_t position = 0;
  Slot slot = 0;       // of its scalar
  Formula capture_if;  // where a graph may keep the one that was drawn while it was captured
};

struct Definition {
  std::string name;
  Formula value;
};

struct TuneParameter {
  std::string name;
  Slot slot = 0;
  std::vector<std::int64_t> values;
  Formula initial;
};

// One entry of `pass`: the parameter's C++ type, and a formula for its first slot.
struct Passed {
  std::string type;
  Formula value;
  std::vector<Formula> words{};  // of a struct, for the slots from that one on
};

// As a `type`, this stands for any that an integer expression may be declared as.
constexpr std::string_view kSizeType = "kiln::signature::Size";

// One kernel launch.
struct Step {
  std::string entry;  // as C++ names it
  std::vector<Passed> pass;
  Geometry<Formula> launch;
};

// What a step that calls another module gives for one of that one's arguments.
struct CallArgument {
  enum class Kind : std::uint8_t { kLeftOut, kForwarded, kRegion, kInteger, kFloat };

  Kind kind = Kind::kLeftOut;
  std::size_t position = 0;           // of the caller's argument that is forwarded
  std::vector<std::int64_t> words{};  // for a forwarded choice, the callee's number for each of the caller's
  double number = 0;
  Formula value{};  // an integer, or a region's offset in the workspace
  Formula type{};   // these three are a region's
  Formula room{};   // in elements
  std::vector<Formula> extents{};
};

// A step that calls another module.
struct InnerCall {
  std::size_t callee;           // among the module's `callees`
  std::size_t launches_before;  // of the variant's own steps
  std::vector<CallArgument> args;
};

// In `pass`: every argument, dimension and stride, as one struct that lies over the frame's slots.
constexpr std::string_view kWholeCall = "*";
constexpr std::string_view kWholeCallType = "Call";

// A description of an argument for NVIDIA's tensor memory accelerator.
struct TensorMap {
  std::string name;
  const Argument* of = nullptr;
  std::vector<Formula> box{};
  Formula swizzle{};
  Formula row_step{};
  bool remainder = false;
  Slot slot = 0;  // the first of those that it is encoded in
};

constexpr std::size_t kMaxPassed = 64;
constexpr std::size_t kMaxRegionsPassed = 16;
constexpr std::size_t kMaxSteps = 8;
constexpr std::int64_t kWorkspaceAlignment = 256;
// A described call has no memory. Its tensors have their alignment for an address.
constexpr std::int64_t kFullAlignment = 256;

struct Module;
struct ComposedConfig;
class IncludeCache;

struct Variant {
  bool serves(const Target& target) const;
  bool is_library() const { return !library.empty(); }
  bool is_built_in() const { return sources.is_same_as(SourceTree(embedded_kernels())); }
  bool has_source() const { return !source.empty(); }
  // Whether a step hands what is in that slot to another module, where it may decide between kernels.
  bool passes_on(const Module& module, Slot slot) const;
  std::string describe_targets() const;

  std::string name;
  std::string doc;
  std::string source;
  SourceTree sources;
  std::shared_ptr<IncludeCache> includes;
  std::string library;                 // a vendor's, in place of a source
  std::vector<TargetPattern> targets;  // empty: all
  std::vector<TuneParameter> tune;
  std::vector<Definition> constants;  // the tune parameters, and the lets known at compile time
  std::vector<Formula> requirements;  // on those constants
  std::vector<Formula> worth_tuning;  // what else the tuner asks of a candidate
  Formula when;
  Formula preferred;  // where it is false, the variant runs only if a caller or a tuned row names it
  Formula cost;       // null if the defaults decide
  std::vector<Slot> cost_slots;  // those of the call that it reads
  Formula max_registers;
  Formula fast_math;
  std::vector<std::string> flags;  // for whichever compiler knows each
  Assignments defines;
  std::vector<std::string> include_dirs;  // absolute
  Formula workspace_bytes;
  std::vector<TensorMap> tensor_maps;
  std::vector<Step> steps;  // those that launch a kernel
  std::vector<InnerCall> calls;
  Slot first_free_slot = 0;
};

constexpr std::string_view kBuiltIn = "built in";
constexpr std::string_view kAddedFromStrings = "the config given as a string";

// After a module's name, this names its generic form: the same calls, with none of a model's sizes compiled
// in.
constexpr std::string_view kGenericSuffix = ".generic";

struct Module {
  bool is_generic() const { return name.ends_with(kGenericSuffix); }
  std::string name_in_config() const { return name.substr(0, name.find(kGenericSuffix)); }

  // The position of an argument. Throws, suggesting the nearest, if there is none of that name.
  std::size_t position_of(std::string_view argument) const;
  const Variant& variant_named(std::string_view variant) const;

  // Those that an argument may have.
  std::span<const DType* const> types_of(const Argument& argument) const {
    return argument.dtype != nullptr ? std::span(&argument.dtype, 1)
                                     : std::span(types[argument.type_variable].allowed);
  }

  // The one that it has in a call.
  const DType& type_in(const Argument& argument, const Frame& call) const {
    return argument.dtype != nullptr ? *argument.dtype
                                     : dtype_with_id(call[types[argument.type_variable].slot]);
  }

  // What a tuned row must share with a call, apart from dimensions: its values in `key_slots`, but for the
  // types in `tuned_for_any`.
  std::vector<std::int64_t> key_of(const Frame& call) const;

  // The value of a symbol that a call may leave open.
  std::optional<std::int64_t> fallback_for(Slot slot) const;

  // What a table's columns may name: the dimensions, types, scalars and optional tensors.
  std::vector<std::string> symbols() const;

  // Sets a type variable, a dimension, a stride, a scalar, whether an optional tensor is given, or
  // `alignment(x)`. Throws on an unknown name or an illegal value.
  void assign(std::string_view symbol, std::string_view text, Frame& frame) const;

  std::string name;
  std::string doc;
  std::string origin;  // the config's path, or how else it came
  SourceTree sources;
  std::shared_ptr<const ComposedConfig> config;  // for the modules that extend this one
  const Module* rows_from = nullptr;  // the module that it extends, if that one's tuned rows serve it
  std::vector<const Module*> callees;
  std::vector<Hook> hooks;
  int depth = 1;                  // of the longest chain of modules that it calls or extends
  std::size_t most_launches = 1;  // in one call

  std::vector<TypeVariable> types;
  std::vector<Dimension> dimensions;
  std::vector<Dimension> strides;
  std::size_t bucket_dimension = 0;  // the one that may be rounded up to find a tuned row
  std::vector<Slot> row_slots;       // the dimensions that a tuned row must match
  std::vector<Slot> any_slots;  // the types, specialised values and optional tensors that it need not match
  std::vector<Argument> args;
  std::size_t fewest_args = 0;  // up to the last that is required
  std::optional<FreshSeed> fresh_seed;
  std::vector<Definition> constants;  // what every variant's kernels see
  std::vector<Variant> variants;
  std::vector<Assignments> cases;
  bool has_generic = false;
  Formula takes_stand_ins;  // whether a call may run on another kernel while its own compiles
  Formula flops;            // of one call
  Assignments columns;      // other tools' headings, each with the name that it stands for

  std::vector<std::int64_t> initial_frame;                // defaults, and kUnbound
  std::vector<std::pair<Slot, std::int64_t>> if_unbound;  // for symbols that only optional arguments set
  std::vector<TypeVariable> following_types;              // likewise, where it is `like` another
  std::vector<SolvedDimension> solved;                    // `checks` begins by setting these
  Program checks;  // `require`, computed extents, and the specialised lets
  Program
      device_lets;  // the specialised lets that read the number of multiprocessors; they run after `checks`
  std::vector<Formula> specialized_lets;
  bool chooses_by_count = false;  // whether that number may decide between kernels
  std::vector<Slot> key_slots;    // the types and the specialised values: what selects a kernel
};

}  // namespace kiln::core
