// What the layer's matrix products read and write.
#pragma once

#include "kiln/math.cuh"

using kiln::cdiv;
using kiln::i64;
using kiln::u32;

// What is left of a row-major matrix, from one element on. What lies beyond reads as zeros, and is not
// written.
template <class Element>
struct Corner {
  KILN_DEVICE Corner moved(int down, int right) const {
    return {data + down * stride + right, stride, rows - down, columns - right};
  }

  KILN_DEVICE bool has(int row, int column) const { return row < rows && column < columns; }
  KILN_DEVICE Element* at(int row, int column) const { return data + row * stride + column; }

  Element* data;
  i64 stride;
  int rows;
  int columns;
};

using Operand = Corner<const T>;

// How B lies: its rows are the result's columns, as A's are the result's rows; or it has a row for each term.
enum class Layout { kLikeA, kByTerms };

template <class Extent>
KILN_DEVICE int narrow(Extent extent) {
  return static_cast<int>(extent);
}
