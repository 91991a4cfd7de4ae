// kiln/nvidia/shared.cuh on the CPU. It is written from the PTX manual, as the other headers here are.
//
// Whatever is asynchronous is as awkward as it may be: it spoils its destination at once, and finishes only
// when someone waits for it. So a missing wait shows as a wrong result.
#pragma once

#if !KILN_SM
#error "on the CPU, NVIDIA's instructions need the device cpu:sm_90a"
#endif

namespace kiln::cpu {

// Addresses count from the start of dynamic shared memory, and static variables may lie before that.
inline u8* shared_at(u32 address) {
  return reinterpret_cast<u8*>(reinterpret_cast<i64>(kiln_dynamic_shared) + static_cast<int>(address));
}

// A swizzle of 32, 64 or 128 bytes flips one, two or three bits of an address from bit 4, by those from
// bit 7.
inline u32 swizzle(u32 address, u32 bytes) {
  return bytes == 0 ? address : address ^ (address >> 7 & (bytes / 16 - 1)) << 4;
}

// A thread's unfinished work of one kind, in the groups that it has committed.
template <class Work, int INDEX>
class Groups {
 public:
  static Groups& own() { return local<Groups, INDEX>(); }

  void clear() { added_ = done_ = committed_ = 0; }
  void commit() { ++committed_; }

  void add(const Work& work) {
    require(added_ - done_ < kCapacity, "has more asynchronous instructions in flight than the model holds");
    entries_[added_++ % kCapacity] = {work, committed_};
  }

  // With -1, what is not yet committed is finished too.
  [[gnu::noinline]] void finish_all_but(int groups) {
    while (done_ < added_ && entries_[done_ % kCapacity].group < committed_ - groups)
      entries_[done_++ % kCapacity].work.finish();
  }

 private:
  struct Entry {
    Work work;
    i64 group;
  };
  static constexpr int kCapacity = (kLocalBytes - 32) / sizeof(Entry);

  i64 added_, done_, committed_;
  Entry entries_[kCapacity];
};

struct AsyncCopy {
  void finish() const {
    memset(shared_at(to), 0, bytes);
    memcpy(shared_at(to), from, valid);
  }

  const void* from;
  u32 to;
  u16 bytes, valid;
};
using AsyncCopies = Groups<AsyncCopy, 0>;

[[gnu::noinline]] inline void start_copy(u32 to, const void* from, u32 bytes, u32 valid) {
  require(to % bytes == 0 && (valid == 0 || reinterpret_cast<u64>(from) % bytes == 0) && valid <= bytes,
          "gave cp.async an address that is not aligned, or too many bytes");
  memset(shared_at(to), 0xff, bytes);
  AsyncCopies::own().add({from, to, static_cast<u16>(bytes), static_cast<u16>(valid)});
}

}  // namespace kiln::cpu

namespace kiln {

inline u32 shared_address(const void* pointer) {
  return reinterpret_cast<u64>(pointer) - reinterpret_cast<u64>(kiln_dynamic_shared);
}

template <int BYTES, Reuse = Reuse::kSome>
inline void copy_async(u32 to, const void* from, u32 valid = BYTES) {
  cpu::start_copy(to, from, BYTES, valid);
}

inline void commit_copies() { cpu::AsyncCopies::own().commit(); }

template <int LEFT>
inline void await_copies() {
  cpu::AsyncCopies::own().finish_all_but(LEFT);
}

struct Matrices {
  u32 words[4];

  static Matrices load(u32 row_address) {
    u16 halves[8];
    move(row_address, halves, false, false);
    return bit_cast<Matrices>(halves);
  }

  static Matrices load_transposed(u32 row_address) {
    u16 halves[8];
    move(row_address, halves, true, false);
    return bit_cast<Matrices>(halves);
  }

  void store(u32 row_address) const {
    Matrices copy = *this;
    move(row_address, copy.words, false, true);
  }

  void store_transposed(u32 row_address) const {
    Matrices copy = *this;
    move(row_address, copy.words, true, true);
  }

 private:
  [[gnu::noinline]] static void move(u32 row_address, void* halves, bool transposes, bool stores) {
    cpu::require(row_address % 16 == 0, "gave ldmatrix or stmatrix a row that is not aligned");
    u32 rows[32];
    cpu::gather_wave(row_address, rows);
    for (int i = 0; i < 8; ++i) {
      const int row = dialect::wave_lane() / 4, column = dialect::wave_lane() % 4 * 2 + i % 2;
      u8* shared = cpu::shared_at(transposes ? rows[i / 2 * 8 + column] + 2 * row
                                             : rows[i / 2 * 8 + row] + 2 * column);
      u8* own = static_cast<u8*>(halves) + 2 * i;
      stores ? memcpy(shared, own, 2) : memcpy(own, shared, 2);
    }
  }
};

template <int THREADS>
[[gnu::noinline]] void sync_some(u32 number) {
  cpu::require(number >= 1 && number < 16, "named a barrier that is not from 1 to 15");
  u64& arrivals = cpu::arrivals_at_barrier[number];
  const u64 enough = (arrivals++ / THREADS + 1) * THREADS;
  for (int turns = 0; arrivals < enough; ++turns) {
    cpu::require(turns < 100'000, "waits at a numbered barrier that too few threads reach");
    __nanosleep(0);
  }
}

inline void store_shared(u32 address, u32 first, u32 second) {
  const u32 words[] = {first, second};
  memcpy(cpu::shared_at(address), words, sizeof(words));
}

namespace cpu {

// The 32 bytes of a row of a matrix instruction's operand.
struct OperandRow {
  template <class Element>
  void widen(SumOf<Element> (&values)[32 / sizeof(Element)]) const {
    for (u32 k = 0; k < 32 / sizeof(Element); ++k) values[k] = reinterpret_cast<const Element*>(words)[k];
  }

  u32 words[8];
};

// Every lane's first and third, or second and fourth, words: eight rows, each of which lies in four lanes.
class EightRows {
 public:
  EightRows(const Matrices& operand, int half) {
    gather_wave(u64{operand.words[half + 2]} << 32 | operand.words[half], of_lanes_);
  }

  OperandRow operator[](int row) const {
    OperandRow whole;
    for (int i = 0; i < 8; ++i) whole.words[i] = static_cast<u32>(of_lanes_[4 * row + i % 4] >> (i / 4 * 32));
    return whole;
  }

 private:
  u64 of_lanes_[32];
};

}  // namespace cpu
}  // namespace kiln
