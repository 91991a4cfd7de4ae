// How each rank's symmetric heap begins. The host and the kernels both compile this file.
#pragma once

namespace kiln::heap_head {

constexpr int kMostRanks = 8;
constexpr int kMostBlocks = 128;  // that can meet their peers at a barrier
constexpr int kBytes = 16384;

enum class Fault : unsigned char { kNone, kTimedOut, kOtherCall, kBadCount };

// One word, so that it is stored and read whole.
struct alignas(4) Failure {
  Fault fault;
  unsigned char found_by;
  unsigned char culprit;
  unsigned char unused;
};

// A count that only grows, and wraps round; and a number that stands for the call that it was counted in.
struct alignas(8) Arrival {
  unsigned count;
  unsigned call;
};

// One rank's messages to and from one peer, counted in pieces.
struct Mail {
  Arrival posted[2];  // by the peer, for each of its two slots here
  unsigned taken;     // by the peer
  unsigned sent;
  unsigned received;
};

struct Head {
  unsigned char* bases[kMostRanks];  // each rank's heap, as this one has mapped it
  unsigned long long patience;       // in ticks of the device's clock
  unsigned long long token;          // random, so that a peer can tell that it has mapped the right memory
  int rank;
  int world;
  Failure failure;
  unsigned barriers[kMostBlocks];
  Arrival arrivals[kMostBlocks][kMostRanks];
  Mail mail[kMostRanks];
};
static_assert(sizeof(Head) <= kBytes);

}  // namespace kiln::heap_head
