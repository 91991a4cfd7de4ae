// The part of <type_traits> that kernels use. hipRTC's own header puts a few of these in std itself, and
// those then win.
#pragma once

#include "kiln/std/basics.cuh"

// clang-format off
namespace kiln::standard {

template <class Value, Value VALUE>
struct integral_constant {
  using value_type = Value;
  using type = integral_constant;
  static constexpr Value value = VALUE;
  __device__ constexpr operator Value() const { return VALUE; }
  __device__ constexpr Value operator()() const { return VALUE; }
};
template <bool VALUE> using bool_constant = integral_constant<bool, VALUE>;
using true_type = bool_constant<true>;
using false_type = bool_constant<false>;

template <class...> using void_t = void;
template <class Type> struct type_identity { using type = Type; };
template <class Type> __device__ Type&& declval() noexcept;

template <bool, class = void> struct enable_if {};
template <class Type> struct enable_if<true, Type> : type_identity<Type> {};
template <bool CONDITION, class Type = void> using enable_if_t = typename enable_if<CONDITION, Type>::type;

template <bool, class Then, class> struct conditional : type_identity<Then> {};
template <class Then, class Otherwise> struct conditional<false, Then, Otherwise> : type_identity<Otherwise> {};
template <bool CONDITION, class Then, class Otherwise> using conditional_t = typename conditional<CONDITION, Then, Otherwise>::type;

// A type that is left as it is, but for the special cases that follow.
#define KILN_TRANSFORM(name) \
  template <class Type> struct name : type_identity<Type> {}; \
  template <class Type> using name##_t = typename name<Type>::type
KILN_TRANSFORM(remove_const);
template <class Type> struct remove_const<const Type> : type_identity<Type> {};
KILN_TRANSFORM(remove_volatile);
template <class Type> struct remove_volatile<volatile Type> : type_identity<Type> {};
KILN_TRANSFORM(remove_reference);
template <class Type> struct remove_reference<Type&> : type_identity<Type> {};
template <class Type> struct remove_reference<Type&&> : type_identity<Type> {};
KILN_TRANSFORM(remove_pointer);
template <class Type> struct remove_pointer<Type*> : type_identity<Type> {};
template <class Type> struct remove_pointer<Type* const> : type_identity<Type> {};
KILN_TRANSFORM(make_unsigned);
KILN_TRANSFORM(make_signed);
#undef KILN_TRANSFORM

#define KILN_PAIR(Signed, Unsigned) \
  template <> struct make_unsigned<Signed> : type_identity<Unsigned> {}; \
  template <> struct make_signed<Unsigned> : type_identity<Signed> {}
KILN_PAIR(signed char, unsigned char);
KILN_PAIR(short, unsigned short);
KILN_PAIR(int, unsigned);
KILN_PAIR(long, unsigned long);
KILN_PAIR(long long, unsigned long long);
#undef KILN_PAIR
template <> struct make_unsigned<char> : type_identity<unsigned char> {};
template <> struct make_signed<char> : type_identity<signed char> {};
template <class Type> struct make_unsigned<const Type> : type_identity<const make_unsigned_t<Type>> {};
template <class Type> struct make_signed<const Type> : type_identity<const make_signed_t<Type>> {};

template <class Type> struct remove_cv : remove_const<remove_volatile_t<Type>> {};
template <class Type> using remove_cv_t = typename remove_cv<Type>::type;
template <class Type> struct remove_cvref : remove_cv<remove_reference_t<Type>> {};
template <class Type> using remove_cvref_t = typename remove_cvref<Type>::type;

template <class Type> __device__ type_identity<Type> passed_by_value(Type);
template <class Type> struct decay : decltype(standard::passed_by_value(declval<Type>())) {};
template <> struct decay<void> : type_identity<void> {};
template <class Type> using decay_t = typename decay<Type>::type;

template <class First, class... Rest> struct common_type : decay<First> {};
template <class A, class B, class... Rest> struct common_type<A, B, Rest...> : common_type<decltype(true ? declval<A>() : declval<B>()), Rest...> {};
template <class... Types> using common_type_t = typename common_type<Types...>::type;

template <class A, class B> constexpr bool is_same_v = kIsSame<A, B>;
template <class A, class B> struct is_same : bool_constant<is_same_v<A, B>> {};
template <class Base, class Derived> constexpr bool is_base_of_v = __is_base_of(Base, Derived);
template <class Base, class Derived> struct is_base_of : bool_constant<is_base_of_v<Base, Derived>> {};
template <class From, class To> constexpr bool is_convertible_v = __is_convertible_to(From, To);
template <class From, class To> struct is_convertible : bool_constant<is_convertible_v<From, To>> {};

template <class Type, class... Listed> constexpr bool kIsAmong = (kIsSame<remove_cv_t<Type>, Listed> || ...);

#define KILN_PREDICATE(name, ...) \
  template <class Type> constexpr bool name##_v = __VA_ARGS__; \
  template <class Type> struct name : bool_constant<name##_v<Type>> {}
KILN_PREDICATE(is_void, kIsAmong<Type, void>);
KILN_PREDICATE(is_floating_point, kIsAmong<Type, float, double, long double>);
KILN_PREDICATE(is_unsigned, kIsAmong<Type, bool, unsigned char, unsigned short, unsigned, unsigned long, unsigned long long>);
KILN_PREDICATE(is_signed, is_floating_point_v<Type> || kIsAmong<Type, char, signed char, short, int, long, long long>);
KILN_PREDICATE(is_arithmetic, is_signed_v<Type> || is_unsigned_v<Type>);
KILN_PREDICATE(is_integral, is_arithmetic_v<Type> && !is_floating_point_v<Type>);
KILN_PREDICATE(is_const, !kIsSame<Type, remove_const_t<Type>>);
KILN_PREDICATE(is_pointer, !kIsSame<remove_cv_t<Type>, remove_pointer_t<remove_cv_t<Type>>>);
KILN_PREDICATE(is_reference, !kIsSame<Type, remove_reference_t<Type>>);
KILN_PREDICATE(is_enum, __is_enum(Type));
KILN_PREDICATE(is_class, __is_class(Type));
KILN_PREDICATE(is_trivially_copyable, __is_trivially_copyable(Type));
#undef KILN_PREDICATE

}  // namespace kiln::standard
// clang-format on

namespace std {
using namespace kiln::standard;
}
