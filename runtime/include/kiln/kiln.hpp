// Kiln's C++ interface: a header-only layer over kiln.h. Failures throw kiln::Error.
#pragma once

#include <atomic>
#include <concepts>
#include <optional>

#include "kiln/tensor.hpp"

namespace kiln {

/// One argument of a call. It borrows a tensor, so it must not outlive it. `{}` takes the default.
struct Arg : kiln_arg {
  Arg() noexcept : kiln_arg{} {}
  Arg(const Tensor& tensor) noexcept : Arg(tensor.view()) {}
  Arg(const kiln_tensor& tensor) noexcept : kiln_arg{KILN_ARG_TENSOR, {.tensor = &tensor}} {}
  template <std::signed_integral Number>
  Arg(Number number) noexcept : kiln_arg{KILN_ARG_INT, {.i = number}} {}
  template <std::unsigned_integral Number>
  Arg(Number number) noexcept : kiln_arg{KILN_ARG_UINT, {.u = number}} {}
  template <std::floating_point Number>
  Arg(Number number) noexcept : kiln_arg{KILN_ARG_FLOAT, {.f = number}} {}
};
static_assert(sizeof(Arg) == sizeof(kiln_arg), "an array of Arg is passed as an array of kiln_arg");

/// A host scalar, or a device tensor with one value a row ([B]) or one for all rows ([] or [1]).
template <class Value>
struct PerRow : Arg {
  PerRow(Value scalar) noexcept : Arg(scalar) {}
  PerRow(const Tensor& tensor) noexcept : Arg(tensor) {}
  PerRow(const Tensor&&) = delete;
};

/// A number of either sign, or a tensor as for PerRow. Without either, each call draws a new one.
struct Seed : Arg {
  Seed() noexcept = default;
  template <std::integral Number>
  Seed(Number number) noexcept : Arg(number) {}
  Seed(const PerRow<std::uint64_t>& seed) noexcept : Arg(seed) {}
  Seed(const Tensor& tensor) noexcept : Arg(tensor) {}
  Seed(const Tensor&&) = delete;
};

/// A call's arguments in the config's order; the rest take their defaults. Borrowed for that call.
struct Args : std::span<const Arg> {
  Args(std::initializer_list<Arg> args) noexcept : span(args.begin(), args.size()) {}
  template <std::ranges::contiguous_range Range>
  Args(const Range& args) noexcept : span(args) {}
};

/// A call that was checked once, and costs least to repeat. See kiln_op_bind.
class BoundCall {
 public:
  explicit BoundCall(kiln_bound_call* handle) noexcept : handle_(handle, kiln_bound_call_destroy) {}

  void operator()(Stream stream = nullptr) const {
    detail::check(kiln_bound_call_launch(handle_.get(), stream));
  }

 private:
  std::unique_ptr<kiln_bound_call, void (*)(kiln_bound_call*)> handle_;
};

/// A module ready to call, from any number of threads. Valid as long as its Runtime.
class Op {
 public:
  explicit Op(kiln_op* handle) noexcept : handle_(handle) {}

  /// Queues the operator on its tensors' device. See kiln_op_call.
  void operator()(Args args, Stream stream = nullptr, std::span<std::byte> workspace = {}) const {
    const kiln_call_options options{sizeof(options), stream, workspace.data(), workspace.size()};
    detail::check(kiln_op_call(handle_, args.data(), args.size(), &options));
  }

  BoundCall bind(Args args, std::span<std::byte> workspace = {}) const {
    const kiln_call_options options{sizeof(options), nullptr, workspace.data(), workspace.size()};
    kiln_bound_call* call = nullptr;
    detail::check(kiln_op_bind(handle_, args.data(), args.size(), &options, &call));
    return BoundCall(call);
  }

  /// Compiles and loads what that call would run.
  void prepare(Args args) const { detail::check(kiln_op_prepare(handle_, args.data(), args.size())); }

  /// The same, without waiting. See Runtime::wait.
  void prepare_in_background(Args args) const {
    detail::check(kiln_op_prepare_in_background(handle_, args.data(), args.size()));
  }

  /// The variant that call would run, and the workspace it needs.
  kiln_call_info query(Args args) const {
    auto info = detail::sized<kiln_call_info>();
    detail::check(kiln_op_query(handle_, args.data(), args.size(), &info));
    return info;
  }

  std::size_t position(const std::string& arg) const {
    std::size_t position = 0;
    detail::check(kiln_op_find_arg(handle_, arg.c_str(), &position));
    return position;
  }

  /// The value to pass for one of a `choice` argument's words.
  std::int64_t choice(const std::string& arg, const std::string& word) const {
    std::int64_t value = 0;
    detail::check(kiln_op_find_choice(handle_, arg.c_str(), word.c_str(), &value));
    return value;
  }

  kiln_op* handle() const noexcept { return handle_; }

 private:
  kiln_op* handle_;
};

namespace detail {

inline const char* c_str(const std::optional<std::string>& text) noexcept {
  return text ? text->c_str() : nullptr;
}

}  // namespace detail

/// An unset option falls back to its environment variable, and then to its default.
struct RuntimeOptions {
  std::optional<std::string> cache_dir{};
  std::optional<std::string> cache_max_size{};
  std::optional<std::string> module_path{};
  std::optional<std::string> bundles{};
  std::optional<std::string> tuned{};
  std::optional<std::string> jit{};
  std::optional<std::string> record{};
  std::optional<std::string> nvrtc{};
  std::optional<std::string> hiprtc{};
  std::optional<std::string> compile_timeout{};
  std::optional<std::string> lock_timeout{};
  std::optional<std::string> log{};
  std::optional<std::string> read_only_caches{};
  std::optional<std::string> remote_timeout{};
  std::optional<std::string> debug{};

  /// Borrows the strings.
  kiln_runtime_options view() const noexcept {
    using detail::c_str;
    return {sizeof(kiln_runtime_options),
            c_str(cache_dir),
            c_str(cache_max_size),
            c_str(module_path),
            c_str(bundles),
            c_str(tuned),
            c_str(jit),
            c_str(record),
            c_str(nvrtc),
            c_str(hiprtc),
            c_str(compile_timeout),
            c_str(lock_timeout),
            c_str(log),
            c_str(read_only_caches),
            c_str(remote_timeout),
            c_str(debug)};
  }
};

struct OpOptions {
  std::optional<std::string> variant{};
  std::vector<kiln_param> params{};
};

namespace detail {

/// Where a Runtime remembers each built-in operator, so that the typed functions look up no name.
enum class Builtin : std::uint8_t {
  kSample,
  kGemm,
  kQuantize,
  kSampleProbs,
  kSampleChain,
  kSampleGreedy,
  kSampleWithNoise,
  kExponential,
  kSoftmax,
  kMaskLogits,
  kRenormProbs,
  kTopk,
  kMoeRoute,
  kMoeSort,
  kRmsnorm,
  kHstu,
  kHstuBackward,
  kGatedActivation,
  kLayernorm,
  kAttention,
  kMlaDecode,
  kAttentionMerge,
  kRope,
  kKvAppend,
  kRopeKvAppend,
  kGroupedGemm,
  kMoeExperts,
  kPackW4,
  kGemmW4,
  kMoeExpertsW4,
  kEmbedding,
  kDecodeInputs
};

inline Arg if_given(const Tensor* tensor) noexcept { return tensor != nullptr ? Arg(*tensor) : Arg(); }

}  // namespace detail

/// Modules, compilers and the cache. Thread-safe; most programs need one.
class Runtime {
 public:
  explicit Runtime(const RuntimeOptions& options = {}) {
    const kiln_runtime_options plain = options.view();
    kiln_runtime* handle = nullptr;
    detail::check(kiln_runtime_create(&plain, &handle));
    handle_.reset(handle);
  }

  /// Adds a module from its JSON config and the files that names or includes.
  void add_module(const std::string& config, const std::vector<kiln_source>& sources) {
    detail::check(kiln_runtime_add_module(handle(), config.c_str(), sources.data(), sources.size()));
  }

  /// Reads the modules of KILN_MODULE_PATH again. See kiln_runtime_reload.
  void reload() const { detail::check(kiln_runtime_reload(handle())); }

  /// Looks the module up by name: do it once, and keep the result.
  Op op(const std::string& module, const OpOptions& options = {}) const {
    const kiln_op_options plain{sizeof(plain), detail::c_str(options.variant), options.params.data(),
                                options.params.size()};
    kiln_op* op = nullptr;
    detail::check(kiln_op_open(handle(), module.c_str(), &plain, &op));
    return Op(op);
  }

  /// For the typed functions in kiln/ops.
  Op builtin(detail::Builtin which, const char* module) const {
    std::atomic<kiln_op*>& known = (*builtins_)[static_cast<std::size_t>(which)];
    if (known.load(std::memory_order_acquire) == nullptr)
      known.store(op(module).handle(), std::memory_order_release);
    return Op(known.load(std::memory_order_acquire));
  }

  /// Loads a trace's kernels, compiling them if need be, or all of a bundle's that the device can run.
  void preload(const std::string& trace_or_bundle, Device device) const {
    preload_in_background(trace_or_bundle, device);
    wait();
  }

  void preload_in_background(const std::string& trace_or_bundle, Device device) const {
    detail::check(kiln_runtime_preload(handle(), trace_or_bundle.c_str(), device));
  }

  /// Waits for the work in the background, and throws its first failure.
  void wait() const { detail::check(kiln_runtime_wait(handle())); }

  /// From now on a kernel that is not loaded yet is counted, or refused.
  void freeze(kiln_freeze mode = KILN_FROZEN_COUNTING) const {
    detail::check(kiln_runtime_freeze(handle(), mode));
  }

  kiln_stats stats() const {
    auto stats = detail::sized<kiln_stats>();
    detail::check(kiln_runtime_stats(handle(), &stats));
    return stats;
  }

  kiln_stats stats(const std::string& module) const {
    auto stats = detail::sized<kiln_stats>();
    detail::check(kiln_runtime_module_stats(handle(), module.c_str(), &stats));
    return stats;
  }

  kiln_runtime* handle() const noexcept { return handle_.get(); }

 private:
  struct Destroy {
    void operator()(kiln_runtime* runtime) const noexcept { kiln_runtime_destroy(runtime); }
  };
  using Builtins = std::array<std::atomic<kiln_op*>, 256>;

  std::unique_ptr<kiln_runtime, Destroy> handle_;
  std::unique_ptr<Builtins> builtins_ = std::make_unique<Builtins>();
};

}  // namespace kiln
