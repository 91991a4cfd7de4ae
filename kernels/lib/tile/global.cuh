// Matrices in global memory, as loaders read them and stores write them.
//
// Each has `rows` and `columns`, and `at(row, column)` gives an element's address. What `has` denies reads as
// zeros, and is not written.
#pragma once

namespace kiln {

// What is left of a row-major matrix, from one element on. A ragged sequence is one with fewer rows than the
// tile.
template <class Element>
struct GlobalTile {
  KILN_DEVICE GlobalTile moved(int down, int right) const {
    return {data + down * stride + right, stride, rows - down, columns - right};
  }

  KILN_DEVICE bool has(int row, int column) const { return row < rows && column < columns; }
  KILN_DEVICE Element* at(int row, int column) const { return data + row * stride + column; }

  // Whether every row starts at a multiple of 16 bytes.
  KILN_DEVICE bool is_aligned() const {
    return (reinterpret_cast<u64>(data) | stride * sizeof(Element)) % 16 == 0;
  }

  Element* data;
  i64 stride;
  int rows;
  int columns;
};

// Some rows of a matrix, by their numbers. A number that the matrix does not have, such as -1, gives zeros.
template <class Element>
struct GatheredTile {
  KILN_DEVICE GatheredTile(GlobalTile<Element> matrix, const int* numbers, int rows)
      : matrix(matrix), numbers(numbers), rows(rows), columns(matrix.columns) {}

  KILN_DEVICE bool has(int row, int column) const {
    return row < rows && numbers[row] >= 0 && matrix.has(numbers[row], column);
  }
  KILN_DEVICE Element* at(int row, int column) const {
    return matrix.at(row < rows ? numbers[row] : 0, column);
  }
  KILN_DEVICE bool is_aligned() const { return matrix.is_aligned(); }

  GlobalTile<Element> matrix;
  const int* numbers;
  int rows;
  int columns;
};

// Rows from `first` on, of a sequence whose pages lie anywhere in a pool. `page` is the pool's first.
template <class Element>
struct PagedTile {
  KILN_DEVICE PagedTile(GlobalTile<Element> page, i64 page_stride, const int* page_table, int first,
                        int length)
      : page(page),
        page_stride(page_stride),
        page_table(page_table),
        first(first),
        rows(length - first),
        columns(page.columns) {}

  KILN_DEVICE bool has(int row, int column) const { return row < rows && column < columns; }

  KILN_DEVICE Element* at(int row, int column) const {
    const u32 place = first + row, page_rows = page.rows;
    return page.at(place % page_rows, column) +
           (row < rows ? page_table[place / page_rows] : 0) * page_stride;
  }

  KILN_DEVICE bool is_aligned() const { return page.is_aligned() && page_stride * sizeof(Element) % 16 == 0; }

  GlobalTile<Element> page;
  i64 page_stride;
  const int* page_table;
  int first;
  int rows;
  int columns;
};

}  // namespace kiln
