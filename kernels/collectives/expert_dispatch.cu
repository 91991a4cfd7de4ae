// Every rank gets every token's experts and weights, and the rows of those tokens that chose one of its own.
//
// A token's record is its ids, its weights and its row, each in whole pieces, and a tile is a run of records.
// An outbox begins with the ranks that each token goes to, so a receiver fetches only what it needs.
using T = kiln::u8;
#include "channel.cuh"
#include "routes.cuh"

constexpr int kRoutePieces = kMostTokens / sizeof(Piece);

template <class Byte>
struct Records {
  // Of the token's three arrays, the one with that piece, from the piece on.
  KILN_DEVICE Stretch<Byte> at(i64 token, int piece) const {
    const int in_list = pieces_in(list_bytes);
    if (piece >= 2 * in_list)
      return stretch_of(rows + token * row_bytes, row_bytes, {piece - 2 * in_list, 1});
    Byte* list = piece < in_list ? ids : weights;
    return stretch_of(list + token * list_bytes, list_bytes, {piece < in_list ? piece : piece - in_list, 1});
  }

  Byte* ids;
  Byte* weights;
  Byte* rows;
  i64 list_bytes;
  i64 row_bytes;
};

KILN_DEVICE bool dispatch(const Call& call, Channel& channel, Tile tile, int length) {
  __shared__ u8 routes[Heap::kMostRanks][kMostTokens];
  const TokenTile tokens(tile, length);
  const int count = tokens.token_of(tile.count - 1) + 1;
  const i64 list_bytes = call.K * i64{sizeof(int)};

  const Records<const u8> own{reinterpret_cast<const u8*>(call.ids),
                              reinterpret_cast<const u8*>(call.weights), call.x, list_bytes, call.ROW};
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
  const Records<u8> all{reinterpret_cast<u8*>(call.all_ids), reinterpret_cast<u8*>(call.all_weights),
                        call.all_x, list_bytes, call.ROW};
  const i64 first_token = crew.peer * call.M + tokens.first_token;
  crew.move(
      tile.count, [&](int i) { return inbox.load(kRoutePieces + i); },
      [&](int i, const Piece& piece) {
        all.at(first_token + tokens.token_of(i), tokens.piece_of(i)).store(0, piece);
      },
      [&](int i) {
        return tokens.piece_of(i) < 2 * pieces_in(list_bytes) ||
               (routes[crew.peer][tokens.token_of(i)] >> channel.rank() & 1) != 0;
      });
  return true;
}

extern "C" __global__ void __launch_bounds__(THREADS, 1) expert_dispatch(const Call call) {
  await_previous_kernel_and_hold_next();
  Channel channel(call, Collective::kDispatch, call.M, call.K, call.ROW, call.experts_per_rank);
  const int length = 2 * pieces_in(call.K * i64{sizeof(int)}) + pieces_in(call.ROW);
  for (const Tile tile :
       Tiles{call.M * length, TokenTile::most_pieces(channel.capacity() - kRoutePieces, length)}) {
    if (!dispatch(call, channel, tile, length)) return spoil(call.all_ids, call.W * call.M * call.K);
  }
}
