// What the ranks agree on before they connect.
#pragma once

#include "kiln/collectives.h"
#include "runtime/device/device.hpp"
#include "runtime/ops/collectives/rendezvous.hpp"

namespace kiln::core::collectives {

// The same on every rank, and so is all that follows from it.
struct Terms {
  // Throws on every rank if one's options are bad, or differ from another's.
  Terms(const Rendezvous& rendezvous, const kiln_comm_options& options);

  std::size_t heap_bytes;
  std::size_t reserved_bytes;
  std::size_t one_shot_max;
  std::size_t peer_max;
  int blocks;                      // few enough that those of all the ranks on a GPU run at once
  std::string why_no_peer_memory;  // empty if it is worth trying
  std::string why_no_nccl;
};

double timeout_of(const kiln_comm_options& options);

// The path of NCCL or RCCL: empty for the usual one, or "off".
std::string nccl_setting(const kiln_comm_options& options);

}  // namespace kiln::core::collectives
