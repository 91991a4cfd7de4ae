#pragma once

#include <bit>
#include <cmath>
#include <limits>
#include <optional>
#include <string>
#include <vector>

#include "runtime/module/expression.hpp"

namespace kiln::core {

// Holds every i64 and every u64.
__extension__ using WideInteger = __int128;

struct AxisSlots {
  Slot extent;
  Slot stride;
};

struct Axis {
  Slot slot = 0;         // where the extent goes: the dimension's own slot, if `extent` is just its name
  Slot stride_slot = 0;  // 0 if the axis must be packed
  Slot dimension = 0;    // the one that it can set, if any
  Formula extent;
  std::string check{};  // the text of the requirement that compares it, if `extent` is more than a name
};

// What stands for a per-row argument's value, in a call that is described, if it is a tensor.
constexpr std::string_view kGivenAsTensor = "tensor";

// As an element type: i32 or i64, as the caller likes.
constexpr std::string_view kIndexType = "index";
// After a first extent: it stands for any number of leading axes.
constexpr std::string_view kLeadingAxes = "...";
// As a seed's default: a new one for each call.
constexpr std::string_view kFreshSeed = "fresh";

// How a kernel takes a tensor: as a pointer, as a kiln::PerRow, or as a struct of kiln/views.cuh.
enum class View : std::uint8_t { kPointer, kColumn, kIndices, kPerRow, kRows };

// An argument's slots are the members of that struct. Each begins with the address and the rows' stride.
enum ViewSlot : std::uint8_t {
  kRowData,
  kRowStride,
  kIndicesAreWide = 2,
  kRowScalar = 2,
  kRowFlags,
  kNestedExtents = 2,
  kMiddleStride,
  kOuterStride,
};

// The two bytes of a kiln::PerRow's kRowFlags.
constexpr std::int64_t kSharedByRows = 1;
constexpr std::int64_t kOfOtherWidth = 1 << 8;

// How tools generate a tensor: its `random`. What is ordered is so along the last axis.
struct Distribution {
  enum class Kind : std::uint8_t {
    kUnstated,  // normal floats; zeros for integers, since those may be indices
    kNormal,
    kUniform,
    kSorted,   // uniform, and ascending
    kOffsets,  // ascending from 0 to `highest`, in steps of at most `longest`
    kPermutation,
    kProbabilities,
  };

  // An integer tensor's may depend on the call.
  struct Bound {
    double value(const Frame& call) const {
      return formula.expr ? static_cast<double>(evaluate(formula, call)) : number;
    }

    double number = 0;
    Formula formula{};
  };

  Kind kind = Kind::kUnstated;
  double mean = 0;
  double deviation = 1;
  Bound lowest;
  Bound highest;
  Bound longest{std::numeric_limits<double>::infinity()};
};

// What an integer input must hold: its `contents`. Only a tool that has it on the host can check that.
struct Contents {
  enum class Kind : std::uint8_t {
    kAny,
    kOffsets,  // ascending from 0 or more to at most `total`, in steps of at most `longest`
    kCounts,   // from 0 to the length of each sequence of `offsets`
    kSorted,   // each row ascends over its sequence's length and `extra` more
  };

  Kind kind = Kind::kAny;
  Formula total{};
  Formula longest{};
  Formula extra{};
  std::size_t offsets = 0;  // that argument's position
};

// One entry of a module's `args`. What a warm call reads of it comes first.
struct Argument {
  enum class Kind : std::uint8_t { kIn, kOut, kInOut, kScalar };
  enum class Number : std::uint8_t { kNone, kInteger, kF32, kF64 };

  bool is_tensor() const { return kind != Kind::kScalar; }
  bool may_be_tensor() const { return is_tensor() || per_row; }
  bool is_written() const { return kind == Kind::kOut || kind == Kind::kInOut; }
  Slot scalar_slot() const { return static_cast<Slot>(slot + (kRowScalar * int{per_row})); }
  Slot slot_count() const { return static_cast<Slot>(static_cast<int>(view) + 1); }

  // A scalar as a kernel reads it from the low bytes of a slot. False if it is not a legal value.
  [[gnu::always_inline]] bool encode(const kiln_arg& given, std::int64_t& bits) const {
    const bool is_signed = given.kind == KILN_ARG_INT;
    const bool is_integer = is_signed || given.kind == KILN_ARG_UINT;
    if (number == Number::kInteger) {
      const WideInteger value = is_signed ? WideInteger{given.value.i} : WideInteger{given.value.u};
      bits = given.value.i;
      return is_integer && value >= lowest && value <= highest;
    }
    if (number == Number::kNone || (given.kind != KILN_ARG_FLOAT && !is_integer)) return false;
    double value = given.value.f;
    if (is_integer)
      value = is_signed ? static_cast<double>(given.value.i) : static_cast<double>(given.value.u);
    bits = number == Number::kF32 ? std::bit_cast<std::int32_t>(static_cast<float>(value))
                                  : std::bit_cast<std::int64_t>(value);
    return (value >= lowest_float && value <= highest_float) || (allow_nan && std::isnan(value));
  }

  // Reads a scalar from text, such as "0.9", "true" or a choice's word. Throws unless it is a legal value.
  kiln_arg parse(std::string_view text) const;

  [[noreturn]] void refuse_scalar(const kiln_arg& given) const;

  // As in the config: "in T[B, V]", "f32 or f32[B] = 1".
  std::string describe() const;

  // The C++ type that a kernel takes it as.
  std::string parameter_type() const;

  Kind kind = Kind::kScalar;
  Number number = Number::kNone;
  View view = View::kPointer;
  bool optional = false;  // or has a default
  bool per_row = false;
  bool allow_nan = false;
  bool first_axis_is_optional = false;
  bool has_leading_axes = false;  // its first extent stands for any number of axes
  bool may_be_unused = false;     // it has a `used_if`
  std::int8_t rank = 0;           // the number of `axes`
  Slot slot = 0;
  Slot type_slot = 0;  // its type variable's, where `dtype` is null
  double lowest_float = -std::numeric_limits<double>::infinity();
  double highest_float = std::numeric_limits<double>::infinity();
  WideInteger lowest = 0;
  WideInteger highest = 0;
  std::vector<std::int64_t> accepted_types;  // as a tensor, by their ids
  // Those of `axes`, from the last backwards, which spares the binder a pointer to follow.
  std::array<AxisSlots, KILN_MAX_RANK> slots_from_last{};

  std::vector<Axis> axes;
  std::size_t type_variable = 0;  // its index, where `dtype` is null
  const DType* dtype = nullptr;   // i32 for `index`, which is what tools give it
  std::string name;
  std::string doc;
  std::string type_name;
  std::string default_text;
  std::vector<std::string> choices;
  Distribution random;
  Contents contents;
  std::optional<std::size_t> companion;  // the position of the tensor that this one comes `with`
  std::vector<std::size_t> may_be;       // the positions of the tensors whose very memory it may have
  Formula used_if;                       // where this is false, giving the argument would do nothing
  std::optional<double> tolerance;       // of an output, when the tuner compares it with the reference's
  bool is_symmetric = false;             // it is a communicator's heap, or lies in one
  bool is_wanted = false;  // an optional output that a binding allocates unless it is told not to
};

}  // namespace kiln::core
