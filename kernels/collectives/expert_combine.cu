// y[token] = the sum, over the ranks that the token went to, of what their experts made of it.
//
// It is a reduce-scatter that skips the rest: a rank offers only the rows that were routed to it, and a
// token's own rank reads only from those that it chose.
#include "routes.cuh"
#include "sums.cuh"

KILN_DEVICE bool combine(const Call& call, Channel& channel, Tile tile, int length) {
  __shared__ u8 routes[Heap::kMostRanks][kMostTokens];
  const TokenTile tokens(tile, length);
  const int count = tokens.token_of(tile.count - 1) + 1;
  const Crew crew = Crew::for_each_of(channel.world());
  const i64 first_token = crew.peer * call.M + tokens.first_token;
  __syncthreads();  // the last tile's routes have been read
  for (int t = crew.member; t < count && crew.member < crew.size; t += crew.size)
    routes[crew.peer][t] = ranks_for(call, first_token + t);
  __syncthreads();

  const auto row_of = [&]<class Element>(Element* rows, i64 first, int i) {
    return Stretch<Element>{rows + (first + tokens.token_of(i)) * call.N, static_cast<int>(call.N)};
  };
  const Box outbox = channel.outbox().from(crew.peer * tile.count);
  crew.move(
      tile.count, [&](int i) { return row_of(call.outputs, first_token, i).load(tokens.piece_of(i)); },
      [&](int i, const Piece& piece) { outbox.store(i, piece); },
      [&](int i) { return (routes[crew.peer][tokens.token_of(i)] >> channel.rank() & 1) != 0; });
  if (!channel.exchange()) return false;

  using Rows = Terms<Heap::kMostRanks>;
  const int rank = channel.rank();
  Crew::whole_block().move<1>(
      tile.count,
      [&](int i) { return Rows::of(channel, rank * tile.count + i, routes[rank][tokens.token_of(i)]); },
      [&](int i, const Rows& rows) {
        row_of(call.y, tokens.first_token, i).store(tokens.piece_of(i), rows.sum());
      });
  return true;
}

extern "C" __global__ void __launch_bounds__(THREADS, 1) expert_combine(const Call call) {
  await_previous_kernel_and_hold_next();
  Channel channel(call, Collective::kCombine, call.M, call.K, call.N, call.experts_per_rank);
  const int length = pieces_in(call.N);
  for (const Tile tile :
       Tiles{call.M * length, TokenTile::most_pieces(channel.capacity() / channel.world(), length)}) {
    if (!combine(call, channel, tile, length)) return spoil(call.y, call.M * call.N);
  }
}
