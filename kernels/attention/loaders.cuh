// The two ways in which the Hopper kernel's three loading warps fill its channels.
#pragma once

#include "channels.cuh"

class Loader : protected Party {
 public:
  using Party::Party;

 protected:
  // Calls `load(job, tiles)` for each job that has any.
  template <class Load>
  KILN_DEVICE void for_each_job(Load load) {
    shared.jobs.for_each([&](const Job& job, u32) KILN_INLINED {
      has_asked_ = false;
      Tiles tiles(call, job);
      if (!tiles.is_done()) load(job, tiles);
      ask_for_a_job();
    });
  }

  KILN_DEVICE void advance(Tiles& tiles) {
    if (tiles.left() <= kTilesOfNotice) ask_for_a_job();
    tiles.advance();
  }

  template <int THREADS>
  KILN_DEVICE void copy_queries(const Rows& rows) {
    QuerySlabs& queries = q.acquire();
#pragma unroll 1
    for (int row = 0; row < rows.count; row += General::kSlab)
      queries.slabs[row / General::kSlab].load<THREADS>(problem, rows, row);
  }

 private:
  // Finding a job takes about as long as multiplying so many tiles.
  static constexpr int kTilesOfNotice = 2;

  KILN_DEVICE void ask_for_a_job() {
    if (!has_asked_ && kiln::lane_index() == 0) shared.job_wanted.arrive();
    has_asked_ = true;
  }

  bool has_asked_ = false;
};

// The maps' boxes have one panel of BOX_ROWS keys, or of one.
struct CacheMaps {
  const kiln::TensorMap &keys, &values, &single_values;
};

// For pages that hold whole boxes. One warp has the queries, one the keys and one the values.
//
// A key that must not be read may hold a NaN. Its scores are masked, but its value must become zero, which
// TMA gives for a page that does not exist. So a box that is only partly wanted is loaded row by row.
class BoxLoader : Loader {
 public:
  using Loader::Loader;

  KILN_DEVICE void run(const CacheMaps& maps) {
    const int warp = kiln::uniform(kiln::wave_index() % 4);
    for_each_job([&](const Job& job, Tiles& tiles) KILN_INLINED {
      if (warp == 0) {
        copy_queries<32>(job.part.rows);
        kiln::commit_copies(), kiln::await_copies<0>(), kiln::fence_proxy_async();
        q.commit<kiln::Copy::kPlain>();
      } else if (warp == 1) {
        load(job, tiles, k, maps.keys, nullptr);
      } else {
        load(job, tiles, v, maps.values, &maps.single_values);
      }
    });
  }

 private:
  static constexpr int kBoxes = kKeys / BOX_ROWS, kNoPage = -1;

  // Each lane looks up one box, a tile before it is needed.
  KILN_DEVICE Place own_box(const Job& job, const Tiles& tiles) const {
    const int first = tiles.first_key() + kiln::lane_index() % kBoxes * BOX_ROWS;
    const bool is_wanted = !tiles.is_done() && first < job.keys.end && first + BOX_ROWS > job.keys.begin;
    return is_wanted ? job.sequence.place(problem, first) : Place{};
  }

  template <class Tile>
  KILN_DEVICE void load(const Job& job, Tiles& tiles, Channel<Tile, kRing>& channel,
                        const kiln::TensorMap& boxes, const kiln::TensorMap* rows) {
    const Span wanted{kiln::uniform(job.keys.begin), kiln::uniform(job.keys.end)};
    const u32 head = kiln::uniform(job.part.rows.kv_head);
#pragma unroll 1
    for (Place next = own_box(job, tiles); !tiles.is_done();) {
      const Place own = next.row >= 0 ? Place{next.page_within(problem), next.row} : Place{kNoPage, 0};
      const int first_key = tiles.first_key();
      advance(tiles);
      next = own_box(job, tiles);
      const Span in_tile{max(wanted.begin - first_key, 0), min(wanted.end - first_key, kKeys)};
      const auto box_at = [&](int row) {
        return Place{kiln::shuffle(own.page, row / BOX_ROWS), kiln::shuffle(own.row, row / BOX_ROWS)};
      };
      Tile& tile = channel.acquire();
      if (in_tile.size() == kKeys) {
        kiln::Barrier& full = channel.commit(sizeof(tile.bytes));
#pragma unroll
        for (int row = 0; row < kKeys; row += BOX_ROWS)
          load_panels(boxes, box_at(row), head, tile, row, full);
        continue;
      }
      const Span filled = rows != nullptr ? Span{0, kBoxes} : in_tile.tiles<BOX_ROWS>();
      kiln::Barrier& full = channel.commit(filled.size() * (sizeof(tile.bytes) / kBoxes));
#pragma unroll 1
      for (int row = filled.begin * BOX_ROWS; row < filled.end * BOX_ROWS; row += BOX_ROWS) {
        const Place box = box_at(row);
        const int count = Span{max(in_tile.begin, row), min(in_tile.end, row + BOX_ROWS)}.size();
        if (rows == nullptr || count % BOX_ROWS == 0) {
          load_panels(boxes, box, head, tile, row, full);
          continue;
        }
#pragma unroll 1
        for (int i = 0; i < BOX_ROWS; ++i)
          load_panels(*rows, {in_tile.has(row + i) ? box.page : kNoPage, box.row + i}, head, tile, row + i,
                      full);
      }
    }
  }

  template <class Tile>
  static KILN_DEVICE void load_panels(const kiln::TensorMap& map, Place from, u32 head, Tile& to, int row,
                                      kiln::Barrier& full) {
    if (!kiln::is_elected()) return;
    const u32 page = from.page, in_page = from.row;
#pragma unroll
    for (u32 panel = 0; panel < Tile::kPanels; ++panel) {
      const u32 column = panel * Tile::kPanelWidth, address = kiln::shared_address(to.bytes[panel][row]);
      if constexpr (MLA)
        map.load<kiln::Reuse::kSome>(kiln::Coordinate{page, in_page, column}, address, full);
      else
        map.load<kiln::Reuse::kSome>(kiln::HeadCoordinate{page, in_page, head, column}, address, full);
    }
  }
};

// For pages of any size, and for 8-bit caches. The warps share out the rows of each tile. They use cp.async,
// which leaves zeros for the keys that must not be read.
class GatheringLoader : Loader {
 public:
  using Loader::Loader;

  KILN_DEVICE void run(const CacheMaps&) {
    for_each_job([&](const Job& job, Tiles& tiles) KILN_INLINED { load(job.part.rows, tiles); });
    kiln::commit_copies(), kiln::await_copies<0>();
  }

 private:
  using Keys = KeyLoader<General, kLoaders, kiln::Copy::kAsync>;
  using Values = ValueLoader<General, kLoaders, kiln::Copy::kAsync>;
  using Places = KeyPlaces<General, kLoaders>;

  // A RowConsumer wants the next tile's keys before this one's values.
  static constexpr bool kKeysLead = COLUMN_PARTS == 1;

  KILN_DEVICE void load(const Rows& rows, Tiles& tiles) {
    Places next(problem, tiles);
    copy_queries<kLoaders>(rows);
    q.commit<kiln::Copy::kAsync>();
    const auto load_keys = [&](const Places& of) {
      fill<Keys>(k, of.in(problem, problem.k, rows.kv_head), problem.size);
    };
    if constexpr (kKeysLead) load_keys(next);
#pragma unroll 1
    while (!tiles.is_done()) {
      const Places places = next;
      advance(tiles);
      next = {problem, tiles};
      if (!kKeysLead || !tiles.is_done()) load_keys(kKeysLead ? next : places);
      fill<Values>(v, places.in(problem, problem.v, rows.kv_head), problem.value_size);
    }
  }

  template <class AnyLoader, class AnyChannel, class Addresses>
  static KILN_DEVICE void fill(AnyChannel& channel, Addresses addresses, int columns) {
    AnyLoader::copy(addresses, channel.acquire(), columns);
    channel.template commit<sizeof(KV) == 1 ? kiln::Copy::kPlain : kiln::Copy::kAsync>();
  }
};
