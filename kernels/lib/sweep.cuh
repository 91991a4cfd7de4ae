// A block's pass over a row of any length and alignment, by the aligned vectors that cover it.
#pragma once

#include "kiln/math.cuh"
#include "kiln/vector.cuh"
#include "kiln/wave.cuh"

namespace kiln {

// Each of THREADS threads keeps DEPTH vectors in flight. A row has at most 2^30 elements. The first pass
// leaves up to KEPT_BYTES in dynamic shared memory, where later ones find them.
template <class Element, int THREADS, int DEPTH, int KEPT_BYTES = 0>
class Sweep {
 public:
  using Piece = Vector<Element>;
  static constexpr int kWidth = Piece::kSize;

  // What one thread loads at a time. Places outside the row, or past this block's share, hold the fill.
  struct Batch {
    static constexpr int kSize = DEPTH * kWidth;

    KILN_DEVICE Element at(int i) const { return pieces[i / kWidth].at(i % kWidth); }
    KILN_DEVICE float operator[](int i) const { return at(i); }
    KILN_DEVICE int place(int i) const { return start + offset(i); }
    static KILN_DEVICE int offset(u32 i) { return i / kWidth * THREADS * kWidth + i % kWidth; }

    Piece pieces[DEPTH];
    int start;
  };

  KILN_DEVICE Sweep(const Element* row, int size, Element fill)
      : row_(row),
        begin_(-static_cast<int>(reinterpret_cast<u64>(row) % sizeof(Piece) / sizeof(Element))),
        end_(size),
        fill_(fill) {}

  // One of so many blocks' part, in whole cache lines.
  KILN_DEVICE Sweep share(int part, int parts) const {
    constexpr int kLine = 8 * kWidth;
    const int each = static_cast<int>(cdiv<u32>(end_ - begin_, parts * kLine)) * kLine;
    Sweep mine = *this;
    mine.begin_ += part * each;
    mine.end_ = min(mine.begin_ + each, end_);
    return mine;
  }

  KILN_DEVICE int end() const { return end_; }
  KILN_DEVICE bool covers(int place) const { return static_cast<u32>(place) < static_cast<u32>(end_); }

  KILN_DEVICE int piece_count() const { return cdiv(end_ - begin_, kWidth); }
  KILN_DEVICE int start_of(int piece) const { return begin_ + piece * kWidth; }

  // The piece at the batch's start, and others at steps of `stride` elements, a multiple of kWidth. Every
  // lane of the wave calls it.
  KILN_DEVICE void load(Batch& batch, int stride) const {
    // A wave that took both ways would wait for memory twice.
    if (ballot(batch.start < 0 || batch.start + (DEPTH - 1) * stride + kWidth > end_) == 0) {
      const Element* first = row_ + batch.start;
#pragma unroll
      for (int d = 0; d < DEPTH; ++d) batch.pieces[d] = Piece::load(first + d * stride);
    } else {
#pragma unroll
      for (int d = 0; d < DEPTH; ++d)
        batch.pieces[d] = Piece::load_within(row_, batch.start + d * stride, end_, fill_);
    }
  }

  // Every thread has the same number of batches, so `visit` may shuffle or synchronise.
  template <class Visit>
  KILN_DEVICE void for_each_batch(Visit visit) const {
#pragma unroll 1
    for (int first = begin_, number = 0; first < end_; first += THREADS * Batch::kSize, ++number) {
      Batch batch;
      batch.start = first + static_cast<int>(threadIdx.x) * kWidth;
      if (number < kKeptBatches && has_passed_) {
#pragma unroll
        for (int d = 0; d < DEPTH; ++d) batch.pieces[d] = kept(number, d);
      } else {
        load(batch, THREADS * kWidth);
#pragma unroll
        for (int d = 0; d < DEPTH; ++d) {
          if (number < kKeptBatches) kept(number, d) = batch.pieces[d];
        }
      }
      visit(batch);
    }
    has_passed_ = true;
  }

  // As floats, the fill among them.
  template <class Visit>
  KILN_DEVICE void for_each(Visit visit) const {
    for_each_batch([&](const Batch& batch) {
#pragma unroll
      for (int i = 0; i < Batch::kSize; ++i) visit(batch[i]);
    });
  }

  // Sets each place of another row, or of this one, to `result(value, place)`.
  template <class Output, class Result>
  KILN_DEVICE void transform(Output* to, Result result) const {
    for_each_batch([&](const Batch& batch) {
#pragma unroll
      for (int first = 0; first < Batch::kSize; first += kWidth) {
        const auto element = [&](int i) { return result(batch[first + i], batch.place(first + i)); };
        Vector<Output, kWidth>::of(element).store_within(to, batch.place(first), end_);
      }
    });
  }

 private:
  static constexpr int kKeptBatches = KEPT_BYTES / (THREADS * DEPTH * sizeof(Piece));

  static KILN_DEVICE Piece& kept(int batch, int piece) {
    extern __shared__ Vector<u32> dynamic_shared[];
    return reinterpret_cast<Piece*>(dynamic_shared)[(batch * DEPTH + piece) * THREADS + threadIdx.x];
  }

  const Element* row_;
  int begin_;  // below 0 if the row is not aligned
  int end_;
  Element fill_;
  mutable bool has_passed_ = false;
};

}  // namespace kiln
