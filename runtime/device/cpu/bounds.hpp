#pragma once

#include <deque>
#include <string>
#include <vector>

#include "kernels/lib/cpu/abi.h"
#include "kiln/kiln.h"
#include "runtime/base/mutex.hpp"

namespace kiln::core {

// The memory that one call lends its kernels. While this lives, kernels that its thread launches on the CPU
// are held to that, if they were compiled with KILN_DEBUG=bounds.
class Bounds {
 public:
  Bounds();
  Bounds(const Bounds&) = delete;
  Bounds& operator=(const Bounds&) = delete;
  ~Bounds();

  void add(std::string name, const kiln_tensor& tensor, bool may_be_written);
  void add(std::string name, const void* start, std::size_t bytes, bool may_be_written);

  // Tells a launch's blocks of the calling thread's bounds, if it has any.
  static void apply_to(cpu::Block& block);

 private:
  struct Span {
    std::string name;
    std::uintptr_t begin;
    std::uintptr_t end;
    bool may_be_written;
  };

  static const char* check(const cpu::Thread& thread, const cpu::Access& access) noexcept;
  std::string describe(const cpu::Access& access) const;

  Bounds* outer_;
  std::vector<Span> spans_;
  Mutex mutex_;
  std::deque<std::string> reasons_;
};

}  // namespace kiln::core
