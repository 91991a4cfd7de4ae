// Tensors as engines hold them: with leading axes, any stride between rows, and indices of either width. It
// is included for a config that declares any. The runtime fills these structs in
// (runtime/module/argument.hpp).
#pragma once

namespace kiln {

// Out of line, since the usual call would otherwise jump over its two divisions, and wait for the code beyond
// them.
KILN_OUTLINED i64 nested_offset(u32 row, u32 inner_rows, u32 middle_rows, i64 inner_stride, i64 middle_stride,
                                i64 outer_stride) {
  const u32 middle = row / inner_rows;
  const u32 outer = middle / middle_rows;
  return (row - middle * inner_rows) * inner_stride + (middle - outer * middle_rows) * middle_stride +
         outer * outer_stride;
}

// `T[M..., N]`. The leading axes come to one run of evenly spaced rows, or else to two or three nested ones,
// as the heads of a slice of a fused tensor do.
template <class Element>
struct Rows {
  Element* data;
  i64 stride;
  u32 inner_rows;  // 0 if there is one run
  u32 middle_rows;
  i64 middle_stride;
  i64 outer_stride;

  KILN_DEVICE explicit operator bool() const { return data != nullptr; }

  // The row's first element, or null if the tensor was left out.
  KILN_DEVICE Element* operator[](i64 row) const {
    return data + (inner_rows == 0 ? row * stride
                                   : nested_offset(static_cast<u32>(row), inner_rows, middle_rows, stride,
                                                   middle_stride, outer_stride));
  }
};

// `T[M...]`: an element for each row.
template <class Element>
struct Column {
  Element* data;
  i64 stride;

  KILN_DEVICE explicit operator bool() const { return data != nullptr; }
  KILN_DEVICE Element& operator[](i64 row) const { return data[row * stride]; }
};

// `index[M]` or `index[M, K]`. One kernel serves both widths. `Memory` is void, and const for an input.
template <class Memory>
struct Indices {
  Memory* data;
  i64 stride;
  alignas(8) bool is_wide;

  KILN_DEVICE explicit operator bool() const { return data != nullptr; }

  KILN_DEVICE i64 at(i64 row, i64 column = 0) const {
    const i64 place = row * stride + column;
    return is_wide ? static_cast<const i64*>(data)[place] : static_cast<const i32*>(data)[place];
  }

  KILN_DEVICE void set(i64 row, i64 value) const { set(row, 0, value); }

  KILN_DEVICE void set(i64 row, i64 column, i64 value) const {
    const i64 place = row * stride + column;
    if (is_wide)
      static_cast<i64*>(data)[place] = value;
    else
      static_cast<i32*>(data)[place] = static_cast<i32>(value);
  }
};

}  // namespace kiln
