// A lane's share of one head, which it holds in registers as floats.
//
// The head is cut into pieces of PIECE elements, and a lane has them in couples, so that both elements of a
// pair that is rotated are its own. The couples of the rotated range come first. Who holds what depends only
// on the sizes, so the norm is summed in one order whatever the tensors' alignment.
#pragma once

#include "kiln/math.cuh"
#include "kiln/rms.cuh"
#include "kiln/size.cuh"
#include "kiln/vector.cuh"
#include "kiln/wave.cuh"

// They move with one instruction if they are aligned. They stay as they were stored, so that nothing waits
// for the load until they are used.
template <int PIECE, class Element>
KILN_DEVICE auto load_piece(const Element* from) {
  if constexpr (PIECE == 1) {
    struct Single {
      KILN_DEVICE float operator[](int) const { return value; }
      Element value;
    };
    return Single{*from};
  } else {
    return kiln::Vector<Element, PIECE>::load_within(from, 0, PIECE, Element(0.0f));
  }
}

template <int PIECE, class Element, class Value>
KILN_DEVICE void store_piece(Element* to, Value value) {
  if constexpr (PIECE == 1)
    *to = Element(value(0));
  else
    kiln::Vector<Element, PIECE>::of(value).store_within(to, 0, PIECE);
}

// ROTATED elements from OFFSET on are in pairs: neighbours, or else one from each half. With pieces of one
// element, any of those may be kAnySize.
template <int SIZE, int PIECE, int OFFSET = 0, int ROTATED = 0, int NEIGHBOURS = 0>
class Head {
 public:
  KILN_DEVICE explicit Head(int size, int offset = 0, int rotated = 0, bool neighbours = false)
      : size_(size), offset_(offset), rotated_(rotated), neighbours_(neighbours) {}

  // `meanwhile` may start other loads, which then run beside these.
  template <class Work>
  KILN_DEVICE void load(const T* from, bool only_rotated, Work meanwhile) {
    decltype(load_piece<PIECE>(from)) pieces[kHeld > 0 ? 2 * kHeld : 1] = {};
    for_each_place(only_rotated, [&](int i, int column) { pieces[i] = load_piece<PIECE>(from + column); });
    meanwhile();
#pragma unroll
    for (int i = 0; i < 2 * kHeld * PIECE; ++i)
      values_[i / PIECE / 2][i / PIECE % 2][i % PIECE] = pieces[i / PIECE][i % PIECE];
  }

  KILN_DEVICE void store(T* to, bool only_rotated) {
    for_each_piece(only_rotated, [&](float(&piece)[PIECE], int column) {
      store_piece<PIECE>(to + column, [&](int i) { return piece[i]; });
    });
  }

  // Each value is rounded to T first, as if it had been stored and loaded again.
  template <class Stored>
  KILN_DEVICE void store_divided(Stored* to, float scale) {
    for_each_piece(false, [&](float(&piece)[PIECE], int column) {
#pragma unroll
      for (float& value : piece) value = T(value);
      if (scale != 1.0f) {
#pragma unroll
        for (float& value : piece) value /= scale;
      }
      store_piece<PIECE>(to + column, [&](int i) { return piece[i]; });
    });
  }

  // Every lane of the wave makes the call, even one whose head has no weight.
  KILN_DEVICE void normalize(const T* weight, float offset, float epsilon) {
    float squares = 0.0f;
    for_each_piece(false, [&](float(&piece)[PIECE], int) {
#pragma unroll
      for (const float value : piece) squares = fmaf(value, value, squares);
    });
    squares = kiln::wave_reduce<LANES>(squares, kiln::Sum{});
    if (weight == nullptr) return;
    const float factor = kiln::inverse_rms_of(__fmul_rn(squares, 1.0f / size_), epsilon);
    for_each_piece(false, [&](float(&piece)[PIECE], int column) {
      const auto weights = load_piece<PIECE>(weight + column);
#pragma unroll
      for (int i = 0; i < PIECE; ++i) piece[i] = __fmul_rn(piece[i] * factor, weights[i] + offset);
    });
  }

  template <class Angle>
  KILN_DEVICE void rotate(const Angle* cos_sin) {
#pragma unroll
    for (int held = 0; held < kHeld; ++held) {
      if (couple(held) >= rotated_couples()) continue;
      const auto cos = load_piece<PIECE>(cos_sin + couple(held) * PIECE);
      const auto sin = load_piece<PIECE>(cos_sin + couple(held) * PIECE + rotated_ / 2);
#pragma unroll
      for (int i = 0; i < PIECE; ++i) {
        const int first = NEIGHBOURS == 1 ? 2 * i : i, second = NEIGHBOURS == 1 ? first + 1 : first + PIECE;
        float &a = values_[held][first / PIECE][first % PIECE],
              &b = values_[held][second / PIECE][second % PIECE];
        const float turned = fmaf(a, cos[i], -(b * sin[i]));
        b = fmaf(b, cos[i], a * sin[i]);
        a = turned;
      }
    }
  }

 private:
  static constexpr int kHeld = kiln::cdiv(SIZE != kiln::kAnySize ? SIZE : LARGEST_HEAD, 2 * PIECE * LANES);

  KILN_DEVICE int rotated_couples() const { return rotated_ / 2 / PIECE; }
  static KILN_DEVICE int couple(int held) { return held * LANES + threadIdx.x % LANES; }

  // Calls `visit(values, first column)` for this lane's pieces.
  template <class Visit>
  KILN_DEVICE void for_each_piece(bool only_rotated, Visit visit) {
    for_each_place(only_rotated, [&](int i, int column) { visit(values_[i / 2][i % 2], column); });
  }

  template <class Visit>
  KILN_DEVICE void for_each_place(bool only_rotated, Visit visit) const {
#pragma unroll
    for (int i = 0; i < 2 * kHeld; ++i) {
      const int own = couple(i / 2), side = i % 2;
      const bool is_rotated = own < rotated_couples();
      const int rotated = neighbours_ != 0 ? (2 * own + side) * PIECE : own * PIECE + side * (rotated_ / 2);
      const int other = (i * LANES + static_cast<int>(threadIdx.x % LANES)) * PIECE;
      const int plain = ROTATED == 0 ? other : (2 * (own - rotated_couples()) + side) * PIECE;
      const int column = is_rotated ? offset_ + rotated : plain < offset_ ? plain : plain + rotated_;
      if (is_rotated || (!only_rotated && column < size_)) visit(i, column);
    }
  }

  float values_[kHeld > 0 ? kHeld : 1][2][PIECE] = {};
  kiln::Size<SIZE> size_;
  kiln::Size<OFFSET> offset_;
  kiln::Size<ROTATED> rotated_;
  kiln::Size<NEIGHBOURS> neighbours_;
};
