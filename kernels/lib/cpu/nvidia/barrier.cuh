// Hopper's barriers in shared memory on the CPU, with the bulk loads that report to them.
#pragma once

namespace kiln::cpu {

// The runtime's MappedTensor, whose innermost axis comes first.
struct MappedTensor {
  u32 box_bytes() const { return box[0] * box[1] * box[2] * element_bytes; }

  void check(u32 address) const {
    require(rank == 3, "gave TMA three coordinates for a tensor that does not have three axes");
    // The swizzle follows the address, so a single row may start within its period.
    require(address % (swizzle_bytes != 0 && box[1] > 1 ? 8 * swizzle_bytes : 128) == 0,
            "gave TMA a box that is not aligned in shared memory");
  }

  [[gnu::noinline]] MappedTensor as_one_batch() const {
    require(rank == 2, "gave TMA two coordinates for a tensor that is no matrix");
    MappedTensor batch = *this;
    batch.rank = 3, batch.extents[2] = batch.box[2] = 1;
    return batch;
  }

  // The three axes that are left of four, where the second from the inside is fixed.
  [[gnu::noinline]] MappedTensor of_head(u32 head) const {
    require(rank == 4 && box[1] == 1, "gave TMA four coordinates for a box that is not of one head");
    MappedTensor rest = *this;
    for (int i = 1; i < 3; ++i)
      rest.extents[i] = extents[i + 1], rest.stride_bytes[i] = stride_bytes[i + 1], rest.box[i] = box[i + 1];
    rest.rank = 3;
    if (head < extents[1])
      rest.data += head * stride_bytes[1];
    else
      rest.extents[2] = 0;
    return rest;
  }

  // Coordinates are signed. A store fills up the 16 bytes that a row ends in, as the hardware does.
  [[gnu::noinline]] void move_box(Coordinate at, u32 address, bool stores) const {
    const u32 row_bytes = box[0] * element_bytes;
    for (u32 offset = 0; offset < box_bytes(); offset += 16) {
      const i64 batch = static_cast<int>(at.batch + offset / row_bytes / box[1]);
      const i64 row = static_cast<int>(at.row + offset / row_bytes % box[1] * row_step);
      const i64 byte = i64{static_cast<int>(at.column)} * element_bytes + offset % row_bytes;
      const bool is_inside = batch >= 0 && batch < extents[2] && row >= 0 && row < extents[1] && byte >= 0;
      const i64 valid = is_inside ? max(min(extents[0] * element_bytes - byte, i64{16}), i64{0}) : 0;
      u8* shared = shared_at(swizzle(address + offset, swizzle_bytes));
      if (!stores) memset(shared, 0, 16);
      if (valid == 0) continue;
      u8* global = data + batch * stride_bytes[2] + row * stride_bytes[1] + byte;
      stores ? memcpy(global, shared, 16) : memcpy(shared, global, valid);
    }
  }

  u8* data;
  u32 element_bytes, rank, swizzle_bytes, row_step;
  i64 extents[5], stride_bytes[5];
  u32 box[5];
};

// The bulk loads that are on their way to one block.
struct BulkLoads {
  struct Load {
    MappedTensor tensor;
    Coordinate at;
    u32 to, barrier;
  };
  static constexpr int kCapacity = 1024;

  void add(const Load& load) {
    require(count < kCapacity, "has more bulk loads in flight than the model holds");
    loads[count++] = load;
  }

  // Removes those that report to that barrier, and returns their bytes.
  int take(u32 barrier, bool lands) {
    int bytes = 0;
    for (int i = count - 1; i >= 0; --i) {
      if (loads[i].barrier != barrier) continue;
      if (lands) loads[i].tensor.move_box(loads[i].at, loads[i].to, false);
      bytes += loads[i].tensor.box_bytes();
      loads[i] = loads[--count];
    }
    return bytes;
  }

  Load loads[kCapacity];
  int count;
};
static thread_local BulkLoads bulk_loads;

}  // namespace kiln::cpu

namespace kiln {

class Barrier {
 public:
  // A block that failed may have left loads behind.
  [[gnu::noinline]] void init(u32 arrivals) {
    phase_ = 0, missing_ = arrivals_ = arrivals, bytes_ = 0;
    cpu::bulk_loads.take(address(), false);
  }

  static void publish() {}

  // Other threads run next, so that a buffer which was given up too early is spoilt.
  [[gnu::noinline]] void arrive() {
    cpu::require(missing_-- > 0, "arrived at a barrier that expected no more arrivals");
    end_phase_if_complete();
    __nanosleep(0);
  }

  void arrive_in(u32 member) { cpu::in_block(member, this)->arrive(); }

  void arrive_expecting(u32 bytes) {
    bytes_ += bytes;
    arrive();
  }

  void arrive_after_copies() {
    cpu::AsyncCopies::own().finish_all_but(-1);
    arrive();
  }

  [[gnu::noinline]] void await(u32 parity) const {
    auto& self = const_cast<Barrier&>(*this);
    for (int turns = 0; phase_ == parity; ++turns) {
      cpu::require(turns < 100'000, "waits at a barrier in shared memory whose phase never ends");
      __nanosleep(0);
      if (bytes_ == 0) continue;
      self.bytes_ -= cpu::bulk_loads.take(address(), true);
      self.end_phase_if_complete();
    }
  }

  u32 address() const { return shared_address(this); }

 private:
  void end_phase_if_complete() {
    if (missing_ == 0 && bytes_ == 0) phase_ ^= 1, missing_ = arrivals_;
  }

  u64 phase_ : 1, arrivals_ : 20, missing_ : 20;
  i64 bytes_ : 21;
};

}  // namespace kiln
