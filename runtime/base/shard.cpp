#include "runtime/base/shard.hpp"

#include <algorithm>
#include <set>
#include "runtime/base/error.hpp"
#include "runtime/base/text.hpp"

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

std::vector<unsigned> parse_indexes(std::string_view text, unsigned count) {
  std::set<unsigned> indexes;
  for (const std::string& range : split(text, ',')) {
    const std::size_t dash = range.find('-');
    const auto first = parse_number<unsigned>(trimmed(range.substr(0, dash)));
    const auto last =
        dash == std::string::npos ? first : parse_number<unsigned>(trimmed(range.substr(dash + 1)));
    if (!first || !last || *first > *last || *last >= count)
      fail(KILN_INVALID_ARGUMENT, "'{}' is no shard or range of them; they go from 0 to {}", range,
           count - 1);
    for (unsigned index = *first; index <= *last; ++index) indexes.insert(index);
  }
  return {indexes.begin(), indexes.end()};
}

std::string describe_indexes(const std::vector<unsigned>& indexes) {
  std::vector<std::string> ranges;
  for (std::size_t first = 0, last = 0; first < indexes.size(); first = ++last) {
    while (last + 1 < indexes.size() && indexes[last + 1] == indexes[last] + 1) ++last;
    ranges.push_back(first == last ? std::to_string(indexes[first])
                                   : fmt::format("{}-{}", indexes[first], indexes[last]));
  }
  return join(ranges, ",");
}

}  // namespace kiln::core
