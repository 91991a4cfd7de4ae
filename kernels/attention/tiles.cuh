// The operands in shared memory, for the variants that use tensor cores.
#pragma once

#include "kiln/tile/row_loader.cuh"
#include "softmax.cuh"

template <class Tiling>
using KeyTile = kiln::SharedTile<typename Tiling::Stored, Tiling::kKeys, KEY_WIDTH>;
template <class Tiling>
using ValueTile = kiln::SharedTile<typename Tiling::Stored, Tiling::kKeys, Tiling::kValueColumns>;

template <class Tiling, int THREADS, kiln::Copy COPY>
using KeyLoader = kiln::RowLoader<KV, FIXED_D, KeyTile<Tiling>, THREADS, COPY>;
template <class Tiling, int THREADS, kiln::Copy COPY>
using ValueLoader = kiln::RowLoader<KV, FIXED_DV, ValueTile<Tiling>, THREADS, COPY>;

// Where a thread's own rows of a tile of keys lie.
template <class Tiling, int THREADS>
class KeyPlaces {
 public:
  KILN_DEVICE KeyPlaces(const Problem& problem, const KeyTiles<Tiling::kKeys>& tiles) {
#pragma unroll
    for (int i = 0; i < Own::kOwn; ++i) places_[i] = tiles.place(problem, Own::row(i));
  }

  // Their addresses, as a RowLoader takes them.
  KILN_DEVICE auto in(const Problem& problem, const Cache& cache, int kv_head) const {
    return [&, kv_head](int i) { return places_[i].in(problem, cache, kv_head); };
  }

 private:
  using Own = kiln::OwnRows<Tiling::kKeys, THREADS>;

  Place places_[Own::kOwn];
};

// ROWS of a job's rows, as the left operand of the first product.
template <class Tiling, int ROWS>
class Queries {
 public:
  template <int THREADS>
  KILN_DEVICE void load(const Problem& problem, const Rows& rows, int first_row) {
    const auto copy = [&]<int COLUMNS, class Tile>(Heads<const T> from, kiln::Size<COLUMNS> columns,
                                                   Tile& to) KILN_INLINED {
      using Loader = kiln::RowLoader<T, COLUMNS, Tile, THREADS>;
      Loader::copy([&](int i) { return rows.in(problem, from, first_row + Loader::row(i)); }, to, columns);
    };
    copy.template operator()<FIXED_D>(problem.q, problem.size, tiles_.for_keys);
    if constexpr (MLA)
      copy.template operator()<FIXED_DV>(problem.q_latent, problem.value_size, tiles_.for_values);
  }

  // Starts the products of a slab of them with a tile of keys.
  KILN_DEVICE void multiply(typename Tiling::Scores& scores, int first_row, const KeyTile<Tiling>& k,
                            [[maybe_unused]] const ValueTile<Tiling>& v) const {
    Tiling::Mma::multiply(scores, kiln::rows_of(tiles_.for_keys, first_row), kiln::rows_of(k));
    if constexpr (MLA)
      Tiling::Mma::multiply_add(scores, kiln::rows_of(tiles_.for_values, first_row), kiln::rows_of(v));
  }

 private:
  struct Plain {
    kiln::SharedTile<T, ROWS, KeyTile<Tiling>::kFilledColumns> for_keys;
  };
  struct WithLatent : Plain {
    kiln::SharedTile<T, ROWS, Tiling::kValueColumns> for_values;
  };

  kiln::Conditional<MLA, WithLatent, Plain> tiles_;
};
