#include "tests/support/on_device.hpp"

#include "runtime/dispatch/runtime.hpp"

namespace kiln::test {

void OnDevice::skip_unless_served(const std::string& module) const {
  if (!on_gpu()) return;
  core::Runtime reader(RuntimeOptions{.cache_dir = shared_cache()}.view());
  const core::Target target = core::Target::parse(device.info().target);
  for (const core::Variant& variant : reader.open(module, {}).module().variants) {
    if (variant.name == GetParam().variant && !variant.serves(target))
      GTEST_SKIP() << "it is not for " << target.name;
  }
}

}  // namespace kiln::test
