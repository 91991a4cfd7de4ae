#pragma once

#include <string>
#include <vector>

namespace kiln::core {

// The least part of a command's work: a shape to tune, or a kernel to compile.
struct WorkItem {
  std::string name;  // which changes if the work does
  double seconds;    // a guess that rests on no device, so that every machine makes the same one
};

// The shard that each item goes to: the longest first, each to whichever has least so far.
std::vector<std::size_t> deal_out(const std::vector<WorkItem>& work, std::size_t shards);

// One of `count` parts of a command's work, which should take about as long as each other.
struct Shard {
  // In their order in `work`.
  std::vector<std::size_t> items_in(const std::vector<WorkItem>& work) const;

  std::size_t index = 0;
  std::size_t count = 1;
};

// Shards as "0,3-5", of which each must be below `count`. They come in order, once each.
std::vector<unsigned> parse_indexes(std::string_view text, unsigned count);
std::string describe_indexes(const std::vector<unsigned>& indexes);

}  // namespace kiln::core
