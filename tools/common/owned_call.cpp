#include "tools/common/owned_call.hpp"

namespace kiln::core {

DeviceMemory allocate_on(Device& device, std::size_t bytes) {
  return {static_cast<char*>(device.allocate(bytes)), [&device](char* memory) { device.release(memory); }};
}

char* OwnedCall::add_tensor(std::size_t position, const Layout& layout, Device& device, std::size_t margin) {
  char* data = memory_.emplace_back(allocate_on(device, layout.bytes() + (2 * margin))).get() + margin;
  auto& [kept, view] = tensors_.emplace_back(layout, kiln_tensor{});
  view = view_of(kept, data, device.facts().id);
  args_[position] = {KILN_ARG_TENSOR, {.tensor = &view}};
  return data;
}

}  // namespace kiln::core
