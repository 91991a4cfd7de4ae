// kiln/nvidia/barrier.cuh for the CPU, within one block. A wait that cannot end traps.
#pragma once

#include "shared.cuh"

namespace kiln {

class Barrier;

namespace emulated {

// Finishes the bulk copies that report to that barrier, and returns their bytes. tma.cuh defines it.
inline int land_copies_for(const Barrier& barrier);

}  // namespace emulated

class Barrier {
 public:
  void init(u32 arrivals) { phase_ = 0, missing_ = arrivals_ = arrivals, bytes_ = 0; }
  static void publish() {}

  // Others run next, so that a buffer which was given up too early is spoilt.
  [[gnu::noinline]] void arrive() {
    emulated::require(missing_-- > 0);
    end_phase_if_complete();
    __nanosleep(0);
  }

  void arrive_expecting(u32 bytes) {
    bytes_ += bytes;
    arrive();
  }

  [[gnu::noinline]] void await(u32 parity) const {
    auto& self = const_cast<Barrier&>(*this);
    for (int turns = 0; phase_ == parity; ++turns) {
      emulated::require(turns < 100'000);
      __nanosleep(0);
      if (bytes_ == 0) continue;
      self.bytes_ -= emulated::land_copies_for(*this);
      self.end_phase_if_complete();
    }
  }

 private:
  void end_phase_if_complete() {
    if (missing_ == 0 && bytes_ == 0) phase_ ^= 1, missing_ = arrivals_;
  }

  u64 phase_ : 1, arrivals_ : 20, missing_ : 20;
  i64 bytes_ : 21;
};

}  // namespace kiln
