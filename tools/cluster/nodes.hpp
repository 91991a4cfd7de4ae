// The Kubernetes nodes that a job wants: their accelerator, and how they are had.
#pragma once

#include <cstdint>
#include <map>

#include "tools/cluster/options.hpp"

namespace kiln::core {

using Labels = std::map<std::string, std::string>;

struct Accelerator {
  enum class Kind : std::uint8_t { kNone, kNvidia, kAmd, kTpu };

  Kind kind = Kind::kNone;
  std::string type{};      // as its nodes are labelled
  std::string resource{};  // also the key of their taint
  Labels labels{};
  std::string topology{};
  std::string machine_type{};  // on GKE, if it is known
  unsigned per_pod = 1;
  unsigned per_node = 1;
  unsigned hosts = 1;  // of a TPU slice
};

enum class Capacity : std::uint8_t { kOnDemand, kSpot, kFlex, kQueued };

struct Nodes {
  // Throws for what cannot be provisioned.
  explicit Nodes(const ClusterOptions& options);

  bool has_accelerator() const { return accelerator.kind != Accelerator::Kind::kNone; }
  bool starts_flexibly() const { return capacity == Capacity::kFlex || capacity == Capacity::kQueued; }

  // Whether GKE has such nodes only for those who have reserved them.
  bool need_reserving() const;

  Labels selector() const;
  Words taints() const;

  Accelerator accelerator;
  Capacity capacity;
};

}  // namespace kiln::core
