#include "runtime/ops/disco/plan.hpp"

#include <fmt/ranges.h>

#include <future>

#include "runtime/base/args.hpp"
#include "runtime/base/error.hpp"
#include "runtime/dispatch/problem.hpp"
#include "runtime/ops/disco/psi.hpp"

namespace kiln::core::disco {
namespace {

constexpr std::size_t kUsualPieceBytes = std::size_t{512} << 20;

Operator& open(Runtime& runtime, const std::string& module, const kiln_disco_plan_options& options) {
  return runtime.open(module, {options.variant != nullptr ? options.variant : "", {}});
}

// A table takes seconds on a fine grid, so the two are made side by side.
std::unique_ptr<const Contractions> contractions_of(Runtime& runtime, const kiln_disco_psi& psi,
                                                    const kiln_disco_plan_options& options) {
  const DType& dtype = dtype_of(options.dtype);
  Device& device = device_with_id(options.device);
  auto adjoint = std::async(std::launch::async, [&] { return Table(psi, Direction::kAdjoint, dtype); });
  return std::unique_ptr<const Contractions>(
      new Contractions{{open(runtime, "disco_contract", options), {psi, Direction::kForward, dtype}, device},
                       {open(runtime, "disco_contract_adjoint", options), adjoint.get(), device}});
}

std::unique_ptr<const Contractions> mirrored_contractions_of(Runtime& runtime, const kiln_disco_psi& psi,
                                                             const kiln_disco_plan_options& options) {
  if (psi.nlat_in != psi.nlat_out || psi.nlon_in != psi.nlon_out) return nullptr;
  try {
    return contractions_of(runtime, MirroredPsi(psi), options);
  } catch (const Error& error) {
    // The mirror image of a psi near the limit on segments may pass it. Layers can do without.
    if (error.status() == KILN_INVALID_ARGUMENT) return nullptr;
    throw;
  }
}

}  // namespace

Contraction::Contraction(Operator& module, const Table& table, Device& device) : op(module) {
  for (const auto& [name, host] : table.tensors) {
    Uploaded& tensor = tensors_.emplace_back(host.layout);
    tensor.memory = allocate_on(device, std::max<std::size_t>(host.bytes.size(), 1));
    if (!host.bytes.empty()) device.copy(tensor.memory.get(), host.bytes.data(), host.bytes.size(), nullptr);
    tensor.view = view_of(tensor.layout, tensor.memory.get(), device.facts().id);
    args_.at(op.module().position_of(name)) = tensor_arg(tensor.view);
  }
  args_[kScale] = {KILN_ARG_FLOAT, {.f = table.scale}};
  args_[kEntries] = integer_arg(table.entries);
  args_[kHeavyGroups] = integer_arg(table.heavy_groups);
}

Contraction::Args Contraction::args(kiln_arg from, kiln_arg to) const {
  Args args = args_;
  args[0] = from, args[1] = to;
  return args;
}

Plan::Plan(Runtime& runtime, const kiln_disco_psi& psi, const kiln_disco_plan_options& options)
    : kernel_size(psi.kernel_size),
      nlat_in(psi.nlat_in),
      nlon_in(psi.nlon_in),
      nlat_out(psi.nlat_out),
      nlon_out(psi.nlon_out),
      piece_bytes(options.piece_bytes != 0 ? options.piece_bytes : kUsualPieceBytes),
      dtype(dtype_of(options.dtype)),
      device(device_with_id(options.device)),
      given(contractions_of(runtime, psi, options)),
      mirrored(mirrored_contractions_of(runtime, psi, options)),
      mix(open(runtime, "disco_mix", options)),
      weight_gradient(open(runtime, "disco_weight_gradient", options)),
      bias_gradient(runtime.open("disco_bias_gradient")) {}

void Plan::check(std::string_view name, const kiln_tensor& tensor, std::initializer_list<std::int64_t> shape,
                 bool may_be_f32) const {
  const bool is_f32 = tensor.dtype.code == KILN_FLOAT && tensor.dtype.bits == 32;
  if (DType::id_of(tensor.dtype) != dtype.id() && !(may_be_f32 && is_f32))
    fail(KILN_INVALID_ARGUMENT, "'{}' has type {}, but the plan is for {}", name,
         describe_dtype(tensor.dtype), dtype.name);
  if (!device.holds(tensor))
    fail(KILN_INVALID_ARGUMENT, "'{}' is on {}, but the plan is on {}", name, describe_device(tensor.device),
         device.facts().name);
  const bool has_shape = tensor.shape != nullptr && tensor.ndim >= 0 && tensor.ndim <= KILN_MAX_RANK;
  const std::span given(tensor.shape, has_shape ? tensor.ndim : 0);
  if (std::ranges::equal(given, shape, [](std::int64_t has, std::int64_t wanted) {
        return wanted == kAny ? has >= 0 : has == wanted;
      }))
    return;
  std::vector<std::string> wanted;
  for (const std::int64_t extent : shape) wanted.push_back(extent == kAny ? "any" : std::to_string(extent));
  fail(KILN_INVALID_ARGUMENT, "'{}' has shape {}; to fit the plan and the other tensors it must be [{}]",
       name, given, fmt::join(wanted, ", "));
}

void Plan::contract(const kiln_tensor& x, const kiln_tensor& y, const kiln_call_options& options) const {
  check("x", x, {kAny, kAny, nlat_in, nlon_in});
  check("y", y, {x.shape[0], x.shape[1], kernel_size, nlat_out, nlon_out});
  const Contraction& forward = given->forward;
  forward.op.call(forward.taken(forward.args(tensor_arg(x), tensor_arg(y))), options);
}

void Plan::contract_adjoint(const kiln_tensor& grad_y, const kiln_tensor& grad_x,
                            const kiln_call_options& options) const {
  check("grad_y", grad_y, {kAny, kAny, kernel_size, nlat_out, nlon_out});
  check("grad_x", grad_x, {grad_y.shape[0], grad_y.shape[1], nlat_in, nlon_in});
  given->adjoint.op.call(given->adjoint.args(tensor_arg(grad_y), tensor_arg(grad_x)), options);
}

}  // namespace kiln::core::disco
