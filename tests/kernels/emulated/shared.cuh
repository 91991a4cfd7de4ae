// kiln/nvidia/shared.cuh for the CPU, written from the PTX manual, as the other headers here are.
//
// Whatever is asynchronous is as awkward as it may be: it spoils its destination at once, and finishes only
// when someone waits for it.
#pragma once

#include "kiln/nvidia/layouts.cuh"

namespace kiln::emulated {

constexpr int kMostThreads = 1024;

inline u8* at(u32 address) { return kiln_dynamic_shared + address; }

inline void require(bool holds, int line = __builtin_LINE()) {
  if (!holds) __trap(line);
}

// A swizzle of 32, 64 or 128 bytes flips one, two or three bits of an address from bit 4, by those from
// bit 7.
inline u32 swizzle(u32 address, u32 bytes) { return address ^ (address >> 7) % (bytes / 16) << 4; }

// A thread's unfinished work, in the groups that it has committed.
template <class Work, int CAPACITY>
class Groups {
 public:
  static Groups& own() {
    static thread_local Groups of_threads[kMostThreads];
    return of_threads[threadIdx.x];
  }

  void add(const Work& work) {
    require(added_ - done_ < CAPACITY);
    entries_[added_++ % CAPACITY] = {work, committed_};
  }

  void commit() { ++committed_; }

  void finish_all_but(int groups) {
    while (done_ < added_ && entries_[done_ % CAPACITY].group < committed_ - groups)
      entries_[done_++ % CAPACITY].work();
  }

 private:
  struct Entry {
    Work work;
    i64 group;
  };

  Entry entries_[CAPACITY];
  i64 added_, done_, committed_;
};

struct Copy {
  void operator()() const {
    memset(at(to), 0, 16);
    memcpy(at(to), from, valid);
  }

  const void* from;
  u32 to, valid;
};
using Copies = Groups<Copy, 256>;

}  // namespace kiln::emulated

namespace kiln {

inline u32 shared_address(const void* pointer) { return static_cast<const u8*>(pointer) - emulated::at(0); }

template <int BYTES>
  requires(BYTES == 16)
inline void copy_async(u32 to, const void* from, u32 valid = BYTES) {
  emulated::require(to % 16 == 0 && reinterpret_cast<u64>(from) % 16 == 0);
  memset(emulated::at(to), 0xff, 16);
  emulated::Copies::own().add({from, to, valid});
}

inline void commit_copies() { emulated::Copies::own().commit(); }

template <int LEFT>
inline void await_copies() {
  emulated::Copies::own().finish_all_but(LEFT);
}

struct Matrices {
  static Matrices load(u32 row_address) { return read(row_address, false); }
  static Matrices load_transposed(u32 row_address) { return read(row_address, true); }

  u32 words[4];

 private:
  static Matrices read(u32 row_address, bool transposes) {
    emulated::require(row_address % 16 == 0);
    u32 rows[32];
    cpu::gather_wave(row_address, rows);
    u16 halves[8];
    for (int i = 0; i < 8; ++i) {
      const int row = threadIdx.x % 32 / 4, column = threadIdx.x % 4 * 2 + i % 2;
      const u32 address =
          transposes ? rows[i / 2 * 8 + column] + 2 * row : rows[i / 2 * 8 + row] + 2 * column;
      memcpy(&halves[i], emulated::at(address), 2);
    }
    return bit_cast<Matrices>(halves);
  }
};

namespace emulated {

// The 16 elements of each of this lane's two rows, of a warp's left operand.
template <class Element>
inline void gather_rows(const Matrices& a, float (&rows)[2][16]) {
  for (int half = 0; half < 2; ++half) {
    struct Four {
      Element elements[4];
    } of_lanes[32];
    cpu::gather_wave(bit_cast<Four>(u64{a.words[half + 2]} << 32 | a.words[half]), of_lanes);
    for (int k = 0; k < 16; ++k)
      rows[half][k] = of_lanes[threadIdx.x % 32 / 4 * 4 + k % 8 / 2].elements[k / 8 * 2 + k % 2];
  }
}

}  // namespace emulated
}  // namespace kiln
