#include "runtime/dispatch/call_checks.hpp"

#include "runtime/base/error.hpp"
#include "runtime/dispatch/overlap.hpp"

namespace kiln::core {
namespace {

// A communicator's heap is a tensor too, and others may lie in it.
bool is_heap_of(const Argument& argument, const kiln_tensor& heap, const kiln_tensor& tensor) {
  const Footprint whole = footprint_of(heap);
  const Footprint part = footprint_of(tensor);
  return argument.is_symmetric && whole.contains(part) && !part.contains(whole);
}

// As a rank's slice is of what is gathered or scattered.
bool is_row_of(const kiln_tensor& whole, const kiln_tensor& part) {
  if (whole.ndim != part.ndim + 1 || whole.shape[0] == 0) return false;
  const Footprint all = footprint_of(whole);
  const Footprint own = footprint_of(part);
  const std::uint64_t row_bytes = (all.end - all.begin) / whole.shape[0];
  if (!all.contains(own) || row_bytes == 0) return false;
  kiln_tensor row = whole;
  --row.ndim;
  ++row.shape;
  if (row.strides != nullptr) {
    if (std::cmp_not_equal(bytes_of(*row.strides++, row.dtype), row_bytes)) return false;
  }
  row.byte_offset += (own.begin - all.begin) / row_bytes * row_bytes;
  return are_same_view(row, part);
}

void check_pair(const Module& module, std::span<const kiln_arg> args, std::size_t written,
                std::size_t other) {
  const Argument& output = module.args[written];
  const Argument& second = module.args[other];
  const kiln_tensor& a = *args[written].value.tensor;
  const kiln_tensor& b = *args[other].value.tensor;
  const bool may_be =
      std::ranges::count(output.may_be, other) + std::ranges::count(second.may_be, written) > 0;
  if ((may_be && are_same_view(a, b)) || !tensors_overlap(a, b)) return;
  if (may_be && output.axes.size() != second.axes.size() && (is_row_of(a, b) || is_row_of(b, a))) return;
  if (is_heap_of(output, a, b) || is_heap_of(second, b, a)) return;
  fail(KILN_INVALID_ARGUMENT, "'{0}' is written, and overlaps '{1}'; give it memory of its own{2}",
       output.name, second.name,
       may_be ? fmt::format(", or the very elements of '{}', in a type of the same size", second.name) : "");
}

bool is_default(const Module& module, const Argument& argument, const kiln_arg& given, const Frame& frame) {
  if (given.kind == KILN_ARG_DEFAULT || given.kind == KILN_ARG_TENSOR) return given.kind == KILN_ARG_DEFAULT;
  const std::int64_t fallback = module.initial_frame[argument.scalar_slot()];
  // -0 has other bits than 0.
  return frame[argument.scalar_slot()] == fallback ||
         (fallback == 0 && given.kind == KILN_ARG_FLOAT && given.value.f == 0);
}

}  // namespace

void check_overlap(const Module& module, std::span<const kiln_arg> args) {
  const auto is_tensor = [&](std::size_t i) { return args[i].kind == KILN_ARG_TENSOR; };
  for (std::size_t written = 0; written < args.size(); ++written) {
    if (!is_tensor(written) || !module.args[written].is_written()) continue;
    for (std::size_t other = 0; other < args.size(); ++other) {
      if (is_tensor(other) && (other < written || !module.args[other].is_written()))
        check_pair(module, args, written, other);
    }
  }
}

void check_all_are_used(const Module& module, std::span<const kiln_arg> args, const Frame& frame) {
  for (std::size_t i = 0; i < args.size(); ++i) {
    const Argument& argument = module.args[i];
    if (!argument.may_be_unused || is_default(module, argument, args[i], frame)) continue;
    if (evaluate(argument.used_if, frame) == 0) {
      fail(KILN_INVALID_ARGUMENT, "'{}' is given, but would do nothing: it is used only if `{}`",
           argument.name, argument.used_if.text);
    }
  }
}

void check_workspace(std::int64_t needed, const kiln_call_options& options) {
  if (options.workspace == nullptr || std::cmp_less(options.workspace_bytes, needed)) {
    fail(KILN_INVALID_ARGUMENT,
         "this call needs {} bytes of workspace, and was given {}; ask for the size first", needed,
         options.workspace != nullptr ? options.workspace_bytes : 0);
  }
  if (reinterpret_cast<std::uintptr_t>(options.workspace) % kWorkspaceAlignment != 0) {
    fail(KILN_INVALID_ARGUMENT, "the workspace must be aligned to {} bytes", kWorkspaceAlignment);
  }
}

void check_apart_from_workspace(std::string_view name, const kiln_tensor& tensor, std::int64_t needed,
                                const kiln_call_options& options) {
  if (tensor_overlaps(tensor, options.workspace, needed)) {
    fail(KILN_INVALID_ARGUMENT, "'{}' overlaps the workspace, of which this call writes {} bytes", name,
         needed);
  }
}

}  // namespace kiln::core
