#include "tools/common/shard.hpp"

#include <algorithm>
#include <set>

namespace kiln::core {

std::vector<std::size_t> deal_out(const std::vector<WorkItem>& work, std::size_t shards) {
  using Ranking = std::set<std::pair<double, std::size_t>>;
  Ranking longest_first, loads;
  for (std::size_t item = 0; item < work.size(); ++item) longest_first.emplace(-work[item].seconds, item);
  for (std::size_t shard = 0; shard < std::min(shards, work.size()); ++shard) loads.emplace(0, shard);
  std::vector<std::size_t> owners(work.size());
  for (const auto& [order, item] : longest_first) {
    const auto [load, shard] = loads.extract(loads.begin()).value();
    loads.emplace(load + work[item].seconds, shard);
    owners[item] = shard;
  }
  return owners;
}

std::vector<std::size_t> Shard::items_in(const std::vector<WorkItem>& work) const {
  const std::vector<std::size_t> owners = deal_out(work, count);
  std::vector<std::size_t> items;
  for (std::size_t item = 0; item < work.size(); ++item) {
    if (owners[item] == index) items.push_back(item);
  }
  return items;
}

}  // namespace kiln::core
