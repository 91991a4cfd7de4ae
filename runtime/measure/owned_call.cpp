#include "runtime/measure/owned_call.hpp"
#include "runtime/base/args.hpp"

namespace kiln::core {

char* OwnedCall::add_tensor(std::size_t position, const Layout& layout, Device& device, std::size_t margin,
                            std::size_t spread) {
  char* data =
      memory_.emplace_back(allocate_on(device, (layout.bytes() * (spread > 0 ? 2 : 1)) + (2 * margin)))
          .get() +
      margin;
  auto& [kept, view] = tensors_.emplace_back(layout, kiln_tensor{});
  view = view_of(kept, data, device.facts().id);
  if (spread > 0) {
    std::vector<std::int64_t>& strides = strides_.emplace_back(layout.shape.size());
    for (std::int64_t packed = 1, axis = std::ssize(strides); axis-- > 0; packed *= layout.shape[axis])
      strides[axis] = std::cmp_less(axis, spread) ? 2 * packed : packed;
    view.strides = strides.data();
  }
  args_[position] = tensor_arg(view);
  return data;
}

}  // namespace kiln::core
