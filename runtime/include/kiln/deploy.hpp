// Warming up, precompiling, bundles and tuning. See deploy.h. A function that returns a string gives its
// report, as JSON.
#pragma once

#include <deque>
#include <exception>
#include <functional>

#include "kiln/deploy.h"
#include "kiln/kiln.hpp"

namespace kiln {

using Strings = std::vector<std::string>;

/// Some calls. With neither modules nor traces, they are every module's cases.
struct Workload {
  Strings modules{};
  Strings traces{};
  Strings settings{};  ///< as for --set: "N=4096", "M=1..8192" or "M=1,17"
  OpOptions choice{};
  bool generic = false;
};

struct Task {
  /// Hears the fraction that is done, on the calling thread. It cancels the work by returning false, or by
  /// throwing.
  std::function<bool(double)> progress{};
  std::size_t jobs = 0;
};

struct TuneOptions {
  std::optional<std::string> table{};
  Strings shape_lists{};
  Strings devices{};
  std::optional<std::string> budget{};
  double timeout = 0;
  std::uint64_t seed = 0;
  bool retune = false;
  bool no_libraries = false;
};

namespace detail {

/// The C forms of one function's arguments. They borrow from the originals.
class PlainArguments {
 public:
  const char* const* of(const Strings& strings) {
    std::vector<const char*>& list = lists_.emplace_back();
    for (const std::string& each : strings) list.push_back(each.c_str());
    list.push_back(nullptr);
    return list.data();
  }

  const kiln_workload* of(const Workload& calls) {
    choice_ = {sizeof(choice_), c_str(calls.choice.variant), calls.choice.params.data(),
               calls.choice.params.size()};
    return &(calls_ = {sizeof(calls_), of(calls.modules), of(calls.traces), of(calls.settings), &choice_,
                       calls.generic ? 1 : 0});
  }

  const kiln_task* of(const Task& task) {
    progress_ = &task.progress;
    return &(task_ = {sizeof(task_), task.progress ? forward_progress : nullptr, this, task.jobs});
  }

  const char** report() { return &report_; }

  std::string finish(kiln_status status) const {
    if (thrown_) std::rethrow_exception(thrown_);
    check(status);
    return report_;
  }

 private:
  static int forward_progress(void* user, double done) noexcept {
    auto& self = *static_cast<PlainArguments*>(user);
    try {
      return (*self.progress_)(done) ? 0 : 1;
    } catch (...) {
      self.thrown_ = std::current_exception();
      return 1;
    }
  }

  std::deque<std::vector<const char*>> lists_;
  kiln_op_options choice_{};
  kiln_workload calls_{};
  kiln_task task_{};
  const std::function<bool(double)>* progress_ = nullptr;
  std::exception_ptr thrown_;
  const char* report_ = nullptr;
};

}  // namespace detail

/// Starts loading their kernels, and compiles them side by side if need be. See Runtime::wait.
inline void warm_up_in_background(const Runtime& runtime, const Workload& calls, Device device) {
  detail::check(kiln_runtime_warm_up(runtime.handle(), detail::PlainArguments().of(calls), device));
}

inline void warm_up(const Runtime& runtime, const Workload& calls, Device device) {
  warm_up_in_background(runtime, calls, device);
  runtime.wait();
}

/// Compiles into the cache, and adds to a bundle if one is named. With no targets, it is for the default
/// device.
inline std::string precompile(const Runtime& runtime, const Workload& calls, const Strings& targets,
                              const std::optional<std::string>& bundle = {}, const Task& task = {}) {
  detail::PlainArguments plain;
  return plain.finish(kiln_precompile(runtime.handle(), plain.of(calls), plain.of(targets),
                                      detail::c_str(bundle), plain.of(task), plain.report()));
}

/// Throws KILN_NOT_PRECOMPILED, and names the sizes, unless the bundle has every kernel that the calls need.
inline std::string check_bundle(const Runtime& runtime, const std::string& bundle, const Workload& calls,
                                const Strings& targets) {
  detail::PlainArguments plain;
  return plain.finish(kiln_bundle_check(runtime.handle(), bundle.c_str(), plain.of(calls), plain.of(targets),
                                        plain.report()));
}

inline std::string merge_bundles(const Strings& inputs, const std::string& bundle) {
  detail::PlainArguments plain;
  return plain.finish(kiln_bundle_merge(plain.of(inputs), bundle.c_str(), plain.report()));
}

inline std::string bundle_from_cache(const Runtime& runtime, const std::string& bundle) {
  detail::PlainArguments plain;
  return plain.finish(kiln_bundle_from_cache(runtime.handle(), bundle.c_str(), plain.report()));
}

/// Tunes the one module that `calls` names.
inline std::string tune(const Runtime& runtime, const Workload& calls, const TuneOptions& options = {},
                        const Task& task = {}) {
  detail::PlainArguments plain;
  const kiln_tune_options how{sizeof(how),
                              detail::c_str(options.table),
                              plain.of(options.shape_lists),
                              plain.of(options.devices),
                              detail::c_str(options.budget),
                              options.timeout,
                              options.seed,
                              options.retune ? 1 : 0,
                              options.no_libraries ? 1 : 0};
  return plain.finish(kiln_tune(runtime.handle(), plain.of(calls), &how, plain.of(task), plain.report()));
}

}  // namespace kiln
