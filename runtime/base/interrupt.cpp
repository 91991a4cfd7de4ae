#include "runtime/base/interrupt.hpp"

#include "runtime/base/error.hpp"

namespace kiln::core {
namespace {

std::atomic<kiln_interrupt_check> installed = nullptr;

}  // namespace

void set_interrupt_check(kiln_interrupt_check check) { installed = check; }

bool may_be_interrupted() { return installed != nullptr; }

bool is_interrupted() {
  const kiln_interrupt_check check = installed;
  return check != nullptr && check() != 0;
}

void fail_interrupted() { fail(KILN_COMPILE_FAILED, "the wait for a kernel was interrupted"); }

}  // namespace kiln::core
