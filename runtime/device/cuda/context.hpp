#pragma once

#include <atomic>

#include "runtime/device/cuda/driver.hpp"

namespace kiln::core::cuda {

// One GPU, and the context to use for it when the caller has none.
class Gpu {
 public:
  Gpu(const Driver& driver, Ordinal ordinal) : driver(driver), ordinal(ordinal) {}

  bool is_current() const {
    Ordinal current = -1;
    return driver.current() != nullptr && driver.current_device(&current) == kSuccess && current == ordinal;
  }

  // Retained on first use, and for good: it is the context that the CUDA runtime API uses too.
  Context primary() const {
    Context context = primary_;
    if (context == nullptr) {
      driver.check(driver.retain_primary(&context, ordinal), "create a context");
      primary_ = context;
    }
    return context;
  }

  const Driver& driver;
  const Ordinal ordinal;

 private:
  mutable std::atomic<Context> primary_ = nullptr;
};

// Makes a context current for a while, and leaves the caller's as it was.
class ContextScope {
 public:
  ContextScope(const Driver& driver, Context context) : driver_(driver), pushed_(context != nullptr) {
    if (pushed_) driver.check(driver.push_context(context), "enter a context");
  }

  // The caller's own context if that is on this GPU, else the primary one.
  explicit ContextScope(const Gpu& gpu)
      : ContextScope(gpu.driver, gpu.is_current() ? nullptr : gpu.primary()) {}

  ContextScope(const ContextScope&) = delete;
  ContextScope& operator=(const ContextScope&) = delete;

  ~ContextScope() {
    if (Context left = nullptr; pushed_) driver_.pop_context(&left);
  }

 private:
  const Driver& driver_;
  bool pushed_;
};

}  // namespace kiln::core::cuda
