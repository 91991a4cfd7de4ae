#pragma once

#include "runtime/ops/collectives/modules.hpp"
#include "runtime/vendor/nccl.hpp"

namespace kiln::core::collectives {

// What a kiln_comm is: a rank's two ways to its peers, and the choice between them.
class Communicator {
 public:
  // Every rank calls it, and all fail if one does.
  Communicator(Runtime& runtime, const kiln_comm_options& options);
  Communicator(const Communicator&) = delete;
  Communicator& operator=(const Communicator&) = delete;
  ~Communicator() { let_go(); }

  // Every rank calls it.
  void close();

  kiln_comm_info describe() const;
  int rank() const { return rendezvous_.rank; }
  int world() const { return rendezvous_.world; }
  Device& device() const { return device_; }
  const Modules& modules() const { return *modules_; }

  // The path for a call whose largest tensor has so many bytes, where `wanted` leaves it open. It depends
  // only on what all ranks share. Throws if the one wanted is not there, or after a failure.
  kiln_path choose(std::int64_t bytes, std::int32_t wanted, bool may_be_lossy = false) const;

  // Device memory for one call at a time, which spares its inputs. It has the same size on every rank.
  char* scratch() const { return scratch_.get(); }
  // How many things of that size it holds. Throws, calling one `thing`, if none.
  std::int64_t fit_in_scratch(std::int64_t bytes, std::string_view thing) const;

  // Each throws if there is none.
  Heap& heap();
  void queue_on_nccl(Stream stream, const std::function<void(const nccl::Rank::Group&)>& calls);

  void synchronize(Stream stream);

 private:
  Rendezvous meet(const kiln_comm_options& options);
  void connect(Runtime& runtime, const kiln_comm_options& options);
  void connect_heap(double timeout);
  void connect_nccl(const kiln_comm_options& options);
  void let_go();
  void check_health() const;

  std::optional<nccl::Rank> nccl_;
  Rendezvous rendezvous_;
  Terms terms_;
  Device& device_;
  std::unique_ptr<Modules> modules_;
  std::unique_ptr<Heap> heap_;
  DeviceMemory scratch_;
  std::size_t scratch_bytes_ = 0;
  bool has_used_nccl_ = false;
  std::optional<Error> failure_;  // or that it is closed
};

}  // namespace kiln::core::collectives
