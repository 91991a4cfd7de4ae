#pragma once

#include "tools/common/words.hpp"

namespace kiln::core {

constexpr unsigned kMostShards = 10'000;

// The options of `kiln cluster`, as they were given.
struct ClusterOptions {
  unsigned shards = 1;
  unsigned parallel = 0;  // all
  std::string only;
  std::string name;
  unsigned cpus = 4;
  std::string memory;
  std::string max_run_duration;
  Words variables;  // NAME=VALUE
  bool submit = false;

  std::string gpu;
  std::string tpu;
  std::string topology;
  Words node_selectors;  // LABEL=VALUE
  std::string capacity = "on-demand";

  std::string image;
  std::string volume;
  std::string mount = "/data";
  std::string queue = "kiln";
  std::string name_space;
  unsigned retries = 2;

  unsigned quota = 8;  // of shards at once
  std::string cluster;
  std::string location;
  std::string machine_type;
  std::string reservation;
  unsigned per_node = 0;

  std::string partition;
  std::string account;

  std::string id;
  std::string submitted_by;
};

}  // namespace kiln::core
