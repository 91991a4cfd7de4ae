// The compile-time check that an entry's parameters fit what its config passes.
#pragma once

// For a variable that only the host reads, from the binary.
#if KILN_CUDA
#define KILN_KEPT
#else
#define KILN_KEPT __attribute__((used, visibility("default")))
#endif

namespace kiln::signature {

// Whether the first is another name for the second's format.
template <class Declared, class Passed>
constexpr bool kIsTwin = kIsSame<Declared, Passed> || kIsSame<Declared, void> ||
                         (kIsSame<Declared, long> && kIsSame<Passed, i64>) ||
                         (kIsSame<Declared, unsigned long> && kIsSame<Passed, u64>);

// Whether a parameter declared as `Declared` may receive a `Passed`. The host checks that an integer fits one
// that has another range.
template <class Declared, class Passed>
constexpr bool kTakes = kIsTwin<Declared, Passed>;
template <class Declared, class Passed>
constexpr bool kTakes<Declared*, Passed*> = kIsTwin<Declared, Passed>;
template <class Declared, class Passed>
constexpr bool kTakes<const Declared*, Passed*> = kIsTwin<Declared, Passed>;
template <class Declared, class Passed>
constexpr bool kTakes<const Declared*, const Passed*> = kIsTwin<Declared, Passed>;

// Stands for the value of an integer expression.
struct Size;

// As runtime/store/entry_metadata.cpp reads them.
template <class Declared>
constexpr char kRangeOf = kIsSame<Declared, int>        ? 'i'
                          : kIsSame<Declared, unsigned> ? 'u'
                          : kIsTwin<Declared, u64>      ? 'n'
                                                        : '-';

template <class Declared>
constexpr bool kTakes<Declared, Size> = kIsTwin<Declared, i64> || kRangeOf<Declared> != '-';

// Converts only to what may receive a `Passed`, so a struct can be initialised from these if its members are
// right.
template <class Passed>
struct Member {
  template <class Declared>
    requires kTakes<Declared, Passed>
  __device__ operator Declared() const;
};

// A struct that can also be initialised from this has a member that the host would not fill.
struct AnyMember {
  template <class Declared>
  __device__ operator Declared() const;
};

// Stands for a struct that the host fills with those members, and which then has so many bytes.
template <int BYTES, class... Passed>
struct Members;

template <class Declared, int BYTES, class... Passed>
constexpr bool kTakes<Declared, Members<BYTES, Passed...>> = sizeof(Declared) == BYTES && requires {
  Declared{Member<Passed>()...};
} && !requires { Declared{Member<Passed>()..., AnyMember()}; };

// A parameter past the end is reported by the count alone.
template <int Index, class Passed, class... Declared>
constexpr bool kNthTakes = true;
template <int Index, class Passed, class First, class... Rest>
constexpr bool kNthTakes<Index, Passed, First, Rest...> =
    Index == 0 ? kTakes<First, Passed> : kNthTakes<Index - 1, Passed, Rest...>;

template <int Index, class... Declared>
constexpr char kNthRange = '-';
template <int Index, class First, class... Rest>
constexpr char kNthRange<Index, First, Rest...> =
    Index == 0 ? kRangeOf<First> : kNthRange<Index - 1, Rest...>;

template <class Entry>
struct Of;

template <class... Declared>
struct Of<void (*)(Declared...)> {
  static constexpr int kCount = sizeof...(Declared);
  template <int Index, class Passed>
  static constexpr bool kAccepts = kNthTakes<Index, Passed, Declared...>;
  template <int Index>
  static constexpr char kRange = kNthRange<Index, Declared...>;
};

}  // namespace kiln::signature
