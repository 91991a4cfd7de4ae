// A two-shot all-reduce that is encoded on both hops. A thread has a group of 32 values at a time.
//
// A slice's owner takes its results from their encoded form too, so all ranks get the same bits.
#include "codecs.cuh"
#include "kiln/block.cuh"
#include "sums.cuh"

constexpr int kGroupPieces = kGroupSize / Piece::kSize;

KILN_DEVICE void load_group(Stretch<const T> x, int group, Group& values) {
  Piece pieces[kGroupPieces];
  x.for_pieces((group + 1) * kGroupPieces, [&](auto source) {
#pragma unroll
    for (int p = 0; p < kGroupPieces; ++p) pieces[p] = source.load(group * kGroupPieces + p);
  });
#pragma unroll
  for (int i = 0; i < kGroupSize; ++i) values[i] = pieces[i / Piece::kSize][i % Piece::kSize];
}

KILN_DEVICE void store_group(Stretch<T> y, int group, const Group& values) {
  y.for_pieces((group + 1) * kGroupPieces, [&](auto target) {
#pragma unroll
    for (int p = 0; p < kGroupPieces; ++p)
      target.store(group * kGroupPieces + p, Piece::of([&](int i) { return values[p * Piece::kSize + i]; }));
  });
}

template <class Slot>
KILN_DEVICE bool reduce(const Call& call, Channel& channel, Tile groups) {
  const Tile pieces{groups.first * kGroupPieces, groups.count * kGroupPieces};
  block_for_each<THREADS>(groups.count, [&](int group) {
    Group values;
    load_group(stretch_of(call.x, call.N, pieces), group, values);
    Slot(channel.outbox(), groups.count).write(group, values);
  });
  if (!channel.exchange()) return false;

  const Slices slices(groups.count, channel.world());
  block_for_each<THREADS>(slices.length_of(channel.rank()), [&](int i) {
    const int group = slices.start_of(channel.rank()) + i;
    Group sums = {};
#pragma unroll 1
    for (int rank = 0; rank < channel.world(); ++rank)
      Slot(channel.inbox(rank), groups.count).add_to(sums, group);
    Slot(channel.outbox(), groups.count).write(group, sums);
  });
  if (!channel.exchange()) return false;

  block_for_each<THREADS>(groups.count, [&](int group) {
    Group sums = {};
    Slot(channel.inbox(slices.owner_of(group)), groups.count).add_to(sums, group);
    store_group(stretch_of(call.y, call.N, pieces), group, sums);
  });
  return true;
}

template <class Code>
KILN_DEVICE bool reduce_in(const Call& call, Channel& channel) {
  for (const Tile groups :
       Tiles{cdiv<i64>(call.N, kGroupSize), call.slot_bytes / Encoded<Code>::kGroupBytes}) {
    if (!reduce<Encoded<Code>>(call, channel, groups)) return false;
  }
  return true;
}

extern "C" __global__ void __launch_bounds__(THREADS, 1) all_reduce_quantized(const Call call) {
  await_previous_kernel_and_hold_next();
  Channel channel(call, Collective::kQuantized, call.N, call.codec);
  const bool reduced = call.codec == codec_fp8    ? reduce_in<Fp8Code>(call, channel)
                       : call.codec == codec_int6 ? reduce_in<IntegerCode<6>>(call, channel)
                                                  : reduce_in<IntegerCode<4>>(call, channel);
  if (!reduced) spoil(call.y, call.N);
}
