// One handler serves every module. A call has two attributes: `target`, a key that was added here, and
// `args`, a kind and a value for each argument. A tensor's value counts through the operands and then the
// results. Neither holds an address, so a program is the same in each process, as XLA's cache of them needs.
#include "runtime/python/xla.hpp"

#include <nanobind/stl/string.h>
#include <xla/ffi/api/ffi.h>

#include <bit>
#include <map>
#include <mutex>

#include "runtime/python/runtime.hpp"
#include "runtime/python/xla_target.hpp"

namespace kiln::python {
namespace {

namespace ffi = xla::ffi;
using Encoded = ffi::Span<const std::int64_t>;

// This is a kind beside those of kiln_arg. JAX has no 64-bit arrays by default, so seeds come as u32 [...,
// 2].
constexpr std::int64_t kSeedsInHalves = -1;

// A compiled program may run at any time, even while Python shuts down, so nothing here is ever destroyed.
class XlaTargets {
 public:
  static XlaTargets& all() {
    static auto* const targets = new XlaTargets;
    return *targets;
  }

  void add(const std::string& key, XlaTarget target, nb::handle owner) {
    const std::scoped_lock lock(mutex_);
    if (targets_.emplace(key, std::move(target)).second) owner.inc_ref();
  }

  const XlaTarget& find(std::string_view key) {
    const std::scoped_lock lock(mutex_);
    if (const auto found = targets_.find(key); found != targets_.end()) return found->second;
    fail_call(KILN_NOT_FOUND, "kiln.jax has not opened " + std::string(key) + " in this process");
  }

 private:
  std::mutex mutex_;
  std::map<std::string, XlaTarget, std::less<>> targets_;
};

kiln_dtype dtype_of(ffi::DataType type) {
  using enum ffi::DataType;
  const auto as = [&](std::uint8_t code) {
    return kiln_dtype{code, static_cast<std::uint8_t>(8 * ffi::ByteWidth(type)), 1};
  };
  switch (type) {
    case PRED: return as(KILN_BOOL);
    case S8:
    case S16:
    case S32:
    case S64: return as(KILN_INT);
    case U8:
    case U16:
    case U32:
    case U64: return as(KILN_UINT);
    case F16:
    case F32:
    case F64: return as(KILN_FLOAT);
    case BF16: return as(KILN_BFLOAT);
    case F8E4M3FN: return as(KILN_F8_E4M3);
    case F8E4M3FNUZ: return as(KILN_F8_E4M3FNUZ);
    case F8E5M2: return as(KILN_F8_E5M2);
    case F8E5M2FNUZ: return as(KILN_F8_E5M2FNUZ);
    default: fail_call(KILN_INVALID_ARGUMENT, "an array is of a type that Kiln does not have");
  }
}

ffi::ErrorCode code_of(kiln_status status) {
  switch (status) {
    case KILN_INVALID_ARGUMENT: return ffi::ErrorCode::kInvalidArgument;
    case KILN_NOT_FOUND: return ffi::ErrorCode::kNotFound;
    case KILN_UNAVAILABLE: return ffi::ErrorCode::kUnavailable;
    case KILN_NOT_PRECOMPILED: return ffi::ErrorCode::kFailedPrecondition;
    case KILN_OUT_OF_MEMORY: return ffi::ErrorCode::kResourceExhausted;
    default: return ffi::ErrorCode::kInternal;
  }
}

kiln_tensor tensor_at(std::size_t index, kiln_device device, ffi::RemainingArgs operands,
                      ffi::RemainingRets results) {
  if (index >= operands.size() + results.size())
    fail_call(KILN_INVALID_ARGUMENT, "'args' names a buffer that the call does not have");
  const ffi::AnyBuffer buffer = index < operands.size()
                                    ? operands.get<ffi::AnyBuffer>(index).value()
                                    : *results.get<ffi::AnyBuffer>(index - operands.size()).value();
  return {buffer.untyped_data(),
          device,
          static_cast<std::int32_t>(buffer.dimensions().size()),
          dtype_of(buffer.element_type()),
          buffer.dimensions().begin(),
          nullptr,
          0};
}

ffi::Error run_target(XlaCall call, ffi::RemainingArgs operands, ffi::RemainingRets results,
                      std::string_view key, Encoded encoded) try {
  std::vector<kiln_arg> args(encoded.size() / 2);
  std::vector<kiln_tensor> tensors(args.size());
  for (std::size_t i = 0; i < args.size(); ++i) {
    const std::int64_t kind = encoded[2 * i], value = encoded[(2 * i) + 1];
    if (kind != KILN_ARG_TENSOR && kind != kSeedsInHalves) {
      args[i] = {static_cast<std::int32_t>(kind), std::bit_cast<decltype(kiln_arg::value)>(value)};
      continue;
    }
    kiln_tensor& tensor = tensors[i] = tensor_at(value, call.device, operands, results);
    if (kind == kSeedsInHalves) {
      --tensor.ndim;
      tensor.dtype = {KILN_INT, 64, 1};
    }
    args[i] = {KILN_ARG_TENSOR, {.tensor = &tensor}};
  }
  call.args = args;
  XlaTargets::all().find(key)(call);
  return ffi::Error::Success();
} catch (const Error& error) {
  return {code_of(error.status()), error.what()};
} catch (const std::exception& error) {
  return {ffi::ErrorCode::kInternal, error.what()};
}

// XLA may have many CPU devices, but they all have the host's memory, and it lends no scratch there.
ffi::Error run_on_cpu(ffi::RemainingArgs operands, ffi::RemainingRets results, std::string_view key,
                      Encoded encoded) {
  std::unique_ptr<void, decltype(&std::free)> workspace(nullptr, std::free);
  const auto allocate = [&](std::size_t bytes) {
    workspace.reset(std::malloc(bytes));
    return workspace.get();
  };
  return run_target({{KILN_DEVICE_CPU, 0}, nullptr, {}, allocate}, operands, results, key, encoded);
}

// A workspace's size depends on the device, which a trace does not know, so it is scratch and not a result.
template <std::int32_t DeviceType>
ffi::Error run_on_gpu(void* stream, std::int32_t ordinal, ffi::ScratchAllocator scratch,
                      ffi::RemainingArgs operands, ffi::RemainingRets results, std::string_view key,
                      Encoded encoded) {
  const auto allocate = [&](std::size_t bytes) { return scratch.Allocate(bytes).value_or(nullptr); };
  return run_target({{DeviceType, ordinal}, stream, {}, allocate}, operands, results, key, encoded);
}

template <class Binding>
auto with_arguments(Binding binding) {
  return std::move(binding)
      .RemainingArgs()
      .RemainingRets()
      .template Attr<std::string_view>("target")
      .template Attr<Encoded>("args");
}

auto gpu_binding() {
  return with_arguments(ffi::Ffi::Bind()
                            .Ctx<ffi::PlatformStream<void*>>()
                            .Ctx<ffi::DeviceOrdinal>()
                            .Ctx<ffi::ScratchAllocator>());
}

XLA_FFI_DEFINE_HANDLER(kOnCpu, run_on_cpu, with_arguments(ffi::Ffi::Bind()));
XLA_FFI_DEFINE_HANDLER(kOnCuda, run_on_gpu<KILN_DEVICE_CUDA>, gpu_binding());
XLA_FFI_DEFINE_HANDLER(kOnRocm, run_on_gpu<KILN_DEVICE_HIP>, gpu_binding());

}  // namespace

void define_xla(nb::module_ module) {
  nb::dict handlers;
  for (const auto& [platform, handler] : {std::pair("cpu", kOnCpu), {"CUDA", kOnCuda}, {"ROCM", kOnRocm}})
    handlers[platform] = nb::capsule(reinterpret_cast<void*>(handler));
  module.attr("handlers") = handlers;
  module.attr("TENSOR") = static_cast<int>(KILN_ARG_TENSOR);
  module.attr("SEEDS_IN_HALVES") = kSeedsInHalves;
  module.def("add_module", [](const std::string& key, const Op& op) {
    XlaTargets::all().add(key, module_target(op), nb::find(op));
  });
  module.def("add_disco_layer", [](const std::string& key, const Runtime& runtime, nb::handle filter) {
    Psi psi = psi_of(filter);
    const std::int32_t kernel_size = psi->kernel_size;
    const bool is_transposed = nb::cast<bool>(filter.attr("transposed"));
    XlaTargets::all().add(key, disco_layer_target(runtime.handle(), std::move(psi), is_transposed),
                          nb::find(runtime));
    return kernel_size;
  });
}

}  // namespace kiln::python
