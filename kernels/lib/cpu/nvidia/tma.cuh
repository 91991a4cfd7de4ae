// The tensor memory accelerator on the CPU. A store reads shared memory only when it is waited for.
#pragma once

namespace kiln::cpu {

struct BulkStore {
  void finish() const { tensor->move_box(at, from, true); }

  const MappedTensor* tensor;
  Coordinate at;
  u32 from;
};
using BulkStores = Groups<BulkStore, 2>;

}  // namespace kiln::cpu

namespace kiln {

struct TensorMap : cpu::MappedTensor {
  void prefetch() const {}

  template <Reuse>
  void prefetch(Coordinate) const {}

  template <Reuse>
  void load(Coordinate at, u32 to, Barrier& done) const {
    load_in(cpu::self->block->rank, at, to, done);
  }

  template <Reuse>
  void load(MatrixCoordinate at, u32 to, Barrier& done) const {
    TensorMap{as_one_batch()}.load_in(cpu::self->block->rank, {0, at.row, at.column}, to, done);
  }

  template <Reuse>
  void load(HeadCoordinate at, u32 to, Barrier& done) const {
    TensorMap{of_head(at.head)}.load_in(cpu::self->block->rank, {at.batch, at.row, at.column}, to, done);
  }

  template <Reuse>
  void multicast(Coordinate at, u32 to, Barrier& done, u16 members) const {
    for (u32 rank = 0; members >> rank != 0; ++rank) {
      if ((members >> rank & 1) != 0) load_in(rank, at, to, done);
    }
  }

  [[gnu::noinline]] void store(Coordinate at, u32 from) const {
    check(from);
    cpu::BulkStores::own().add({this, at, from});
    cpu::BulkStores::own().commit();
  }

 private:
  [[gnu::noinline]] void load_in(u32 rank, Coordinate at, u32 to, Barrier& done) const {
    check(to);
    memset(cpu::in_block(rank, cpu::shared_at(to)), 0xff, box_bytes());
    cpu::in_block(rank, &cpu::bulk_loads)->add({*this, at, to, done.address()});
  }
};

inline void prefetch_bytes(const void* address, u32 bytes) {
  cpu::require((reinterpret_cast<u64>(address) | bytes) % 16 == 0,
               "prefetched bytes that are not whole sixteens");
}

inline bool is_elected() { return dialect::wave_lane() == 0; }
inline void fence_proxy_async() {}
inline void skip_store() { cpu::BulkStores::own().commit(); }

template <int LEFT>
inline void await_store_reads() {
  cpu::BulkStores::own().finish_all_but(LEFT);
}

}  // namespace kiln
