// A size that a module compiles in, and that its generic form reads from the call.
//
// The config has a let such as "FIXED_N": "N", which the generic form sets to -1. In the kernel,
// KILN_SIZE(FIXED_N, call.N) is then a constant in the one form, and the call's value in the other.
#pragma once

// It is a macro so that the constant is one from the start. Through a function, the machine code can differ.
#define KILN_SIZE(FIXED, given) ((FIXED) != kiln::kAnySize ? (FIXED) : static_cast<int>(given))

namespace kiln {

constexpr int kAnySize = -1;

// The same as a member or a parameter, which holds a value only in the generic form.
template <int FIXED>
struct Size {
  Size() = default;
  KILN_DEVICE constexpr Size(i64) {}
  KILN_DEVICE constexpr operator int() const { return FIXED; }
};

template <>
struct Size<kAnySize> {
  Size() = default;
  KILN_DEVICE constexpr Size(i64 given) : value(static_cast<int>(given)) {}
  KILN_DEVICE constexpr operator int() const { return value; }

  int value;
};

// Whether the size is compiled in, and is a multiple of the step.
template <int FIXED, int STEP>
constexpr bool kIsMultiple = FIXED != kAnySize && FIXED % STEP == 0;

}  // namespace kiln
