// The compile-time check that an entry's parameters fit what its config passes.
#pragma once

namespace kiln::signature {

// Whether a parameter declared as `Declared` may receive a `Passed`.
template <class Declared, class Passed>
constexpr bool kTakes = false;
template <class Same>
constexpr bool kTakes<Same, Same> = true;
template <class Element>
constexpr bool kTakes<const Element*, Element*> = true;
template <>
constexpr bool kTakes<long, long long> = true;
template <>
constexpr bool kTakes<unsigned long, unsigned long long> = true;

// A parameter past the end is reported by the count alone.
template <int Index, class Passed, class... Declared>
constexpr bool kNthTakes = true;
template <int Index, class Passed, class First, class... Rest>
constexpr bool kNthTakes<Index, Passed, First, Rest...> =
    Index == 0 ? kTakes<First, Passed> : kNthTakes<Index - 1, Passed, Rest...>;

template <class Entry>
struct Of;

template <class... Declared>
struct Of<void (*)(Declared...)> {
  static constexpr int kCount = sizeof...(Declared);
  template <int Index, class Passed>
  static constexpr bool kAccepts = kNthTakes<Index, Passed, Declared...>;
};

}  // namespace kiln::signature
