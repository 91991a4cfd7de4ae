#include "tools/common/owned_call.hpp"

namespace kiln::core {

void* OwnedCall::allocate(Device& device, std::size_t bytes) {
  return memory_.emplace_back(device.allocate(bytes), [&device](void* memory) { device.release(memory); })
      .get();
}

void* OwnedCall::add_tensor(std::size_t position, const Layout& layout, Device& device) {
  auto& [kept, view] = tensors_.emplace_back(layout, kiln_tensor{});
  view = view_of(kept, allocate(device, layout.bytes()), device.facts().id);
  args_[position] = {KILN_ARG_TENSOR, {.tensor = &view}};
  return view.data;
}

void OwnedCall::add_workspace(Operator& op, Device& device) {
  workspace_bytes_ = op.query(args_).workspace_bytes;
  if (workspace_bytes_ > 0) workspace_ = allocate(device, workspace_bytes_);
}

}  // namespace kiln::core
