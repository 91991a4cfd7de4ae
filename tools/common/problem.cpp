#include "tools/common/problem.hpp"

#include <set>

#include "runtime/base/error.hpp"
#include "runtime/base/text.hpp"
#include "runtime/dispatch/binder.hpp"

namespace kiln::core {
namespace {

// As aligned as a real allocation, and never read.
void* placeholder_address() {
  alignas(256) static char nothing;
  return &nothing;
}

kiln_tensor view_of(const Layout& layout, void* data, kiln_device device) {
  return {data,
          device,
          static_cast<std::int32_t>(layout.shape.size()),
          layout.dtype->dlpack,
          layout.shape.data(),
          nullptr,
          0};
}

}  // namespace

Problem::Problem(const Module& module, const Assignments& assignments)
    : module_(module), scalars_(module.args.size()) {
  reset_frame(module, frame_);
  for (const auto& [name, text] : assignments) {
    module.assign(name, text, frame_);
    if (const Argument* scalar = find_named(module.args, name))
      scalars_[module.position_of(name)] = scalar->parse(text);
  }
}

void Problem::learn(std::size_t position, const Layout& layout) {
  const Argument& argument = module_.args[position];
  if (!argument.may_be_tensor()) {
    fail(KILN_INVALID_ARGUMENT, "'{0}' is a scalar, not a tensor; give it as --set {0}=VALUE", argument.name);
  }
  bind_tensor(module_, argument, view_of(layout, placeholder_address(), {}), frame_);
}

void Problem::assume_extent(std::int64_t extent) {
  for (const Dimension& dimension : module_.dimensions) {
    if (frame_[dimension.slot] == kUnbound) frame_[dimension.slot] = extent;
  }
}

Layout Problem::layout_of(std::size_t position) const {
  Frame frame = frame_;
  for (const TypeVariable& type : module_.types) {
    if (frame[type.slot] == kUnbound) frame[type.slot] = type.allowed.front()->id();
  }
  const Argument& argument = module_.args[position];
  for (const Dimension& dimension : module_.dimensions) {
    if (frame[dimension.slot] != kUnbound) continue;
    const auto has_it = [&](const Axis& axis) { return axis.slot == dimension.slot; };
    const auto set_by_optional = [&](const auto& fallback) { return fallback.first == dimension.slot; };
    if (std::ranges::any_of(argument.axes, has_it) ||
        std::ranges::none_of(module_.if_unbound, set_by_optional)) {
      fail(KILN_INVALID_ARGUMENT, "nothing says what the dimension {0} is; give it as --set {0}=VALUE",
           dimension.name);
    }
    frame[dimension.slot] = 0;
  }
  // For the specialised lets. A requirement that fails here fails the call too, which reports it.
  module_.checks.run(frame);
  Layout layout{argument.dtype != nullptr ? argument.dtype
                                          : &dtype_with_id(frame[module_.types[argument.type_variable].slot]),
                {}};
  for (const Axis& axis : argument.axes) {
    if (layout.shape.emplace_back(evaluate(axis.extent, frame)) >= 0) continue;
    fail(KILN_INVALID_ARGUMENT, "{}: '{}' is declared `{}`, and {} is {}", module_.name, argument.name,
         argument.describe(), axis.extent.text, layout.shape.back());
  }
  return layout;
}

void* OwnedCall::allocate(Device& device, std::size_t bytes) {
  return memory_.emplace_back(device.allocate(bytes), [&device](void* memory) { device.release(memory); })
      .get();
}

void OwnedCall::add_view(std::size_t position, const Layout& layout, void* data, kiln_device device) {
  auto& [kept, view] = tensors_.emplace_back(layout, kiln_tensor{});
  view = view_of(kept, data, device);
  args_[position] = {KILN_ARG_TENSOR, {.tensor = &view}};
}

void* OwnedCall::add_tensor(std::size_t position, const Layout& layout, Device& device) {
  add_view(position, layout, allocate(device, layout.bytes()), device.facts().id);
  return data(position);
}

void OwnedCall::add_placeholder(std::size_t position, const Layout& layout) {
  add_view(position, layout, placeholder_address(), {KILN_DEVICE_CPU, 0});
}

void OwnedCall::add_workspace(Operator& op, Device& device) {
  workspace_bytes_ = op.query(args_).workspace_bytes;
  if (workspace_bytes_ > 0) workspace_ = allocate(device, workspace_bytes_);
}

std::vector<Assignments> cases_of(const Module& module, const Assignments& settings) {
  std::vector<Assignments> cases;
  std::set<Assignments> seen;
  for (Assignments each : module.cases.empty() ? std::vector<Assignments>(1) : module.cases) {
    for (const auto& setting : settings) {
      const auto place = std::ranges::find(each, setting.first, &Assignments::value_type::first);
      (place != each.end() ? *place : each.emplace_back()) = setting;
    }
    if (seen.insert(each).second) cases.push_back(std::move(each));
  }
  return cases;
}

std::unique_ptr<OwnedCall> placeholder_call(const Module& module, const Problem& problem) {
  auto call = std::make_unique<OwnedCall>(problem);
  for (std::size_t i = 0; i < module.args.size(); ++i) {
    if (module.args[i].is_tensor() && !module.args[i].optional)
      call->add_placeholder(i, problem.layout_of(i));
  }
  return call;
}

}  // namespace kiln::core
