// Every rank gets every token's experts and weights, and the rows of those tokens that chose one of its own.
//
// A token's record is its ids, its weights and its row, each in whole pieces, and a tile is a run of records.
// An outbox begins with the ranks that each token goes to, so a receiver fetches only what it needs.
using T = kiln::u8;
#include "channel.cuh"
#include "routes.cuh"

constexpr int kRoutePieces = kMostTokens / sizeof(Piece);

// The bytes of one token's three arrays. The communicator sees to it that they are packed.
struct RecordSizes {
  KILN_DEVICE explicit RecordSizes(const Call& call)
      : ids(call.K * (call.ids.is_wide ? 8 : 4)), weights(call.K * i64{sizeof(float)}), row(call.ROW) {}

  KILN_DEVICE int pieces_before_row() const { return pieces_in(ids) + pieces_in(weights); }

  i64 ids;
  i64 weights;
  i64 row;
};

template <class Byte>
struct Records {
  // Of the token's three arrays, the one with that piece, from the piece on.
  KILN_DEVICE Stretch<Byte> at(i64 token, int piece) const {
    if (piece >= sizes.pieces_before_row())
      return stretch_of(rows + token * sizes.row, sizes.row, {piece - sizes.pieces_before_row(), 1});
    const bool is_id = piece < pieces_in(sizes.ids);
    const i64 bytes = is_id ? sizes.ids : sizes.weights;
    return stretch_of((is_id ? ids : weights) + token * bytes, bytes,
                      {is_id ? piece : piece - pieces_in(sizes.ids), 1});
  }

  Byte* ids;
  Byte* weights;
  Byte* rows;
  RecordSizes sizes;
};

KILN_DEVICE bool dispatch(const Call& call, Channel& channel, Tile tile, int length) {
  __shared__ u8 routes[Heap::kMostRanks][kMostTokens];
  const TokenTile tokens(tile, length);
  const int count = tokens.token_of(tile.count - 1) + 1;
  const RecordSizes sizes(call);

  const Records<const u8> own{static_cast<const u8*>(call.ids.data),
                              reinterpret_cast<const u8*>(call.weights), call.x, sizes};
  const Box outbox = channel.outbox();
  for (int t = threadIdx.x; t < count; t += THREADS)
    outbox.bytes[t] = ranks_for(call, tokens.first_token + t);
  Crew::whole_block().move(
      tile.count,
      [&](int i) { return own.at(tokens.first_token + tokens.token_of(i), tokens.piece_of(i)).load(0); },
      [&](int i, const Piece& piece) { outbox.store(kRoutePieces + i, piece); });
  if (!channel.exchange()) return false;

  const Crew crew = Crew::for_each_of(channel.world());
  const Box inbox = channel.inbox(crew.peer);
  for (int t = crew.member; t < count && crew.member < crew.size; t += crew.size)
    routes[crew.peer][t] = inbox.bytes[t];
  __syncthreads();
  const Records<u8> all{static_cast<u8*>(call.all_ids.data), reinterpret_cast<u8*>(call.all_weights),
                        call.all_x, sizes};
  const i64 first_token = crew.peer * call.M + tokens.first_token;
  crew.move(
      tile.count, [&](int i) { return inbox.load(kRoutePieces + i); },
      [&](int i, const Piece& piece) {
        all.at(first_token + tokens.token_of(i), tokens.piece_of(i)).store(0, piece);
      },
      [&](int i) {
        return tokens.piece_of(i) < sizes.pieces_before_row() ||
               (routes[crew.peer][tokens.token_of(i)] >> channel.rank() & 1) != 0;
      });
  return true;
}

extern "C" __global__ void __launch_bounds__(THREADS, 1) expert_dispatch(const Call call) {
  await_previous_kernel_and_hold_next();
  const RecordSizes sizes(call);
  Channel channel(call, Collective::kDispatch, call.M, call.K + (sizes.ids << 16), call.ROW,
                  call.experts_per_rank);
  const int length = sizes.pieces_before_row() + pieces_in(sizes.row);
  for (const Tile tile :
       Tiles{call.M * length, TokenTile::most_pieces(channel.capacity() - kRoutePieces, length)}) {
    if (!dispatch(call, channel, tile, length))
      return spoil(static_cast<u8*>(call.all_ids.data), call.W * call.M * sizes.ids);
  }
}
