// Times a collective on each of its paths, with a thread for each rank.
#pragma once

#include "runtime/dispatch/runtime.hpp"

namespace kiln::core {

struct CollectiveTimes {
  struct Row {
    std::int64_t bytes;  // of the largest tensor
    std::vector<double> seconds;
  };

  std::vector<std::string> routes;
  std::vector<Row> rows;
  std::string why_no_peer_memory;
  std::string why_no_nccl;
};

struct CollectiveBench {
  // all_reduce, reduce_scatter and all_gather are timed by path; all_reduce_rmsnorm against its two halves.
  static bool can_time(std::string_view module);

  CollectiveTimes run(Runtime& runtime) const;

  std::string module;
  std::vector<Device*> devices;  // one for each rank
  const DType& dtype;
  std::vector<std::int64_t> row_counts;
  std::int64_t width;
};

// The size up to which to take the first of two routes, so that the product of the times is least.
std::int64_t best_threshold(const std::vector<std::int64_t>& sizes, const std::vector<double>& first,
                            const std::vector<double>& second);

}  // namespace kiln::core
