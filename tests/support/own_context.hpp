#pragma once

#include "runtime/device/cuda/driver.hpp"

namespace kiln::test {

// A CUDA context that is not the primary one, current while it lives.
class OwnContext {
 public:
  explicit OwnContext(int ordinal) { driver_.check(create_(&context_, 0, ordinal), "create a context"); }
  OwnContext(const OwnContext&) = delete;
  OwnContext& operator=(const OwnContext&) = delete;
  ~OwnContext() { destroy_(context_); }

  core::cuda::Context get() const { return context_; }

  static core::cuda::Context current() { return core::cuda::Driver::get().current(); }

 private:
  using Context = core::cuda::Context;

  const core::cuda::Driver& driver_ = core::cuda::Driver::get();
  int (*create_)(Context*, unsigned,
                 int) = reinterpret_cast<decltype(create_)>(driver_.resolve("cuCtxCreate", 3020));
  int (*destroy_)(Context) = reinterpret_cast<decltype(destroy_)>(driver_.resolve("cuCtxDestroy", 4000));
  Context context_ = nullptr;
};

}  // namespace kiln::test
