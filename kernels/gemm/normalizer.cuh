// Applies `norm_weight` to each stage's tile of a, where it lies, before the consumers multiply it.
//
// A row's factor is known only after its last term. So in bf16 the consumers add up squares on the way, and
// the factor scales the finished sums. In f16 a weighted term could overflow without it, so there they first
// read the rows once more.
#pragma once

#include "kiln/tile/loader.cuh"
#include "norm.cuh"
#include "stages.cuh"

constexpr bool kScalesTerms = NORMED && kiln::kIsSame<T, kiln::f16>;
constexpr bool kScalesSums = NORMED && !kScalesTerms;

// All consumers make each call.
class Normalizer {
 public:
  // For each row: its factor where that scales the terms, and otherwise in the end its sum of squares.
  using OfRows = float[NORMED ? TILE_M : 1];

  KILN_DEVICE Normalizer(const Call& call, Position origin, OfRows& of_rows) : of_rows_(of_rows) {
    if constexpr (kScalesTerms) measure_rows<kConsumerThreads>(call, origin, of_rows), sync();
  }

  KILN_DEVICE void apply(Stage& stage, const Factors& factors) {
    if constexpr (NORMED) {
      Pieces::for_each([&](int i, int row, int column) {
        const Piece terms = stage.a.as<Piece>(row, column);
        const Piece weights = reinterpret_cast<const Piece&>(factors.norm_weights[column]);
#pragma unroll
        for (int j = 0; j < Piece::kSize; ++j) squares_[i] = fmaf(terms[j], terms[j], squares_[i]);
        const float factor = kScalesTerms ? of_rows_[row] : 1.0f;
        stage.a.as<Piece>(row, column) = Piece::of([&](int j) { return terms[j] * factor * weights[j]; });
      });
      kiln::fence_proxy_async();
      sync();
    }
  }

  KILN_DEVICE void finish() {
    if constexpr (kScalesSums) {
      Pieces::for_each([&](int i, int row, int column) {
        const float squares = kiln::wave_reduce<Pieces::kAcross>(squares_[i], kiln::Sum{});
        if (column == 0) of_rows_[row] = squares;
      });
    }
  }

 private:
  using Piece = kiln::Vector<T>;
  using Pieces = kiln::Pieces<T, decltype(Stage::a), kConsumerThreads>;

  static KILN_DEVICE void sync() { kiln::sync_some<kConsumerThreads>(1); }

  OfRows& of_rows_;
  float squares_[Pieces::kInAThread] = {};
};
