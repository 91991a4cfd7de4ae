#pragma once

#include <limits>
#include <optional>
#include <string>
#include <vector>

#include "runtime/module/expression.hpp"

namespace kiln::core {

// Holds every i64 and every u64.
__extension__ using WideInteger = __int128;

struct Axis {
  Formula extent;
  Slot slot = 0;         // where the extent goes: the dimension's own slot, if `extent` is just its name
  Slot stride_slot = 0;  // 0 if the axis must be packed
  Slot dimension = 0;    // the one that it can set, if any
};

// What stands for a per-row argument's value, in a call that is described, if it is a tensor.
constexpr std::string_view kGivenAsTensor = "tensor";

// The four slots of a per-row argument are a kernel's kiln::PerRow.
enum PerRowSlot : std::uint8_t { kRowData, kRowStride, kRowScalar, kRowShared, kRowSlots };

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

// One entry of a module's `args`.
struct Argument {
  enum class Kind : std::uint8_t { kIn, kOut, kInOut, kScalar };

  bool is_tensor() const { return kind != Kind::kScalar; }
  bool may_be_tensor() const { return is_tensor() || per_row; }
  bool is_written() const { return kind == Kind::kOut || kind == Kind::kInOut; }
  // Frameworks keep 64-bit seeds as signed integers.
  bool takes_signed_rows() const { return per_row && type_name == "u64"; }
  Slot scalar_slot() const { return per_row ? slot + kRowScalar : slot; }

  // A scalar as a kernel reads it from the low bytes of a slot. False if it is not a legal value.
  bool encode(const kiln_arg& given, std::int64_t& bits) const;

  // Reads a scalar from text, such as "0.9", "true" or a choice's word. Throws unless it is a legal value.
  kiln_arg parse(std::string_view text) const;

  [[noreturn]] void refuse_scalar(const kiln_arg& given) const;

  // As in the config: "in T[B, V]", "f32 or f32[B] = 1".
  std::string describe() const;

  // The C++ type that a kernel takes it as.
  std::string parameter_type() const;

  Kind kind = Kind::kScalar;
  bool optional = false;  // or has a default
  bool per_row = false;
  bool allow_nan = false;
  bool first_axis_is_optional = false;
  Slot slot = 0;
  std::size_t type_variable = 0;  // its index, where `dtype` is null
  const DType* dtype = nullptr;
  std::vector<Axis> axes;
  double lowest_float = -std::numeric_limits<double>::infinity();
  double highest_float = std::numeric_limits<double>::infinity();
  WideInteger lowest = 0;
  WideInteger highest = 0;

  std::string name;
  std::string doc;
  std::string type_name;
  std::string default_text;
  std::vector<std::string> choices;
  Distribution random;
  Contents contents;
  std::optional<std::size_t> companion;  // the position of the tensor that this one comes `with`
  std::optional<double> tolerance;       // of an output, when the tuner compares it with the reference's
  bool is_symmetric = false;             // it is a communicator's heap, or lies in one
  bool is_wanted = false;  // an optional output that a binding allocates unless it is told not to
};

}  // namespace kiln::core
