#include "runtime/device/cpu/bounds.hpp"

#include <fmt/format.h>
#include <link.h>

#include <algorithm>
#include <span>
#include <utility>

#include "runtime/base/dtype.hpp"
#include "runtime/device/cpu/block_runner.hpp"

namespace kiln::core {
namespace {

thread_local Bounds* current_bounds = nullptr;

std::uintptr_t number_of(const void* address) { return reinterpret_cast<std::uintptr_t>(address); }

bool lies_within(const cpu::Access& access, std::uintptr_t begin, std::size_t bytes) {
  const std::uintptr_t offset = number_of(access.address) - begin;
  return offset <= bytes && access.bytes <= bytes - offset;
}

// A kernel's own constants and globals, and its shared memory, which is this thread's local storage.
bool is_the_kernels_own(const cpu::Access& access) {
  using Extent = std::pair<std::uintptr_t, std::size_t>;
  struct Library {
    const char* place = nullptr;  // which is one of its constants
    std::vector<Extent> extents;
  };
  thread_local Library known;
  const auto is_in_known = [](const cpu::Access& each) {
    return std::ranges::any_of(
        known.extents, [&](const Extent& extent) { return lies_within(each, extent.first, extent.second); });
  };
  const auto learn = [](dl_phdr_info* library, std::size_t /*size*/, void* /*data*/) {
    known.extents.clear();
    bool is_it = false;
    for (const auto& segment : std::span(library->dlpi_phdr, library->dlpi_phnum)) {
      const std::uintptr_t begin =
          segment.p_type == PT_TLS ? number_of(library->dlpi_tls_data) : library->dlpi_addr + segment.p_vaddr;
      if (segment.p_type == PT_TLS || segment.p_type == PT_LOAD)
        known.extents.emplace_back(begin, segment.p_memsz);
      is_it |= segment.p_type == PT_LOAD && number_of(known.place) - begin < segment.p_memsz;
    }
    return is_it ? 1 : 0;
  };
  if (!is_in_known({access.place, 1, false, nullptr})) {
    known.place = access.place;
    ::dl_iterate_phdr(learn, nullptr);
  }
  return is_in_known(access);
}

}  // namespace

Bounds::Bounds() : outer_(std::exchange(current_bounds, this)) {}
Bounds::~Bounds() { current_bounds = outer_; }

void Bounds::add(std::string name, const void* start, std::size_t bytes, bool may_be_written) {
  spans_.push_back({std::move(name), number_of(start), number_of(start) + bytes, may_be_written});
}

// From its lowest element to its highest, with any gaps between.
void Bounds::add(std::string name, const kiln_tensor& tensor, bool may_be_written) {
  std::int64_t lowest = 0, highest = 0, count = 1;
  for (int axis = tensor.ndim; axis-- > 0; count *= tensor.shape[axis]) {
    const std::int64_t reach =
        (tensor.shape[axis] - 1) * (tensor.strides != nullptr ? tensor.strides[axis] : count);
    (reach < 0 ? lowest : highest) += reach;
  }
  const std::int64_t size = bytes_of(1, tensor.dtype);
  add(std::move(name), static_cast<const char*>(tensor.data) + tensor.byte_offset + (lowest * size),
      count == 0 ? 0 : (highest - lowest + 1) * size, may_be_written);
}

void Bounds::apply_to(cpu::Block& block) {
  block.bounds = current_bounds;
  block.check = current_bounds != nullptr && !current_bounds->spans_.empty() ? check : nullptr;
}

std::string Bounds::describe(const cpu::Access& access) const {
  const std::uintptr_t address = number_of(access.address);
  const auto distance = [&](const Span& span) {
    return address < span.begin ? span.begin - address : address - std::min(address, span.end);
  };
  const Span& nearest = *std::ranges::min_element(spans_, {}, distance);
  const std::string action =
      fmt::format("{} {} bytes at {}", access.writes ? "wrote" : "read", access.bytes, access.place);
  if (lies_within(access, nearest.begin, nearest.end - nearest.begin))
    return fmt::format("{}, in {}, which is only an input", action, nearest.name);
  return fmt::format("{}, at offset {} of {}, which has {} bytes", action,
                     static_cast<std::int64_t>(address - nearest.begin), nearest.name,
                     nearest.end - nearest.begin);
}

// It runs on the fiber's stack.
const char* Bounds::check(const cpu::Thread& thread, const cpu::Access& access) noexcept try {
  Bounds& bounds = *static_cast<Bounds*>(thread.block->bounds);
  const auto allows = [&](const Span& span) {
    return lies_within(access, span.begin, span.end - span.begin) && (span.may_be_written || !access.writes);
  };
  if (std::ranges::any_of(bounds.spans_, allows) || lies_within(access, number_of(&thread), sizeof(thread)) ||
      lies_within(access, number_of(thread.block), sizeof(cpu::Block)) ||
      lies_within(access, number_of(thread.offers), cpu::kMaxWaveSize * sizeof(*thread.offers)) ||
      lies_within(access, number_of(thread.stack), kFiberStackBytes) || is_the_kernels_own(access))
    return nullptr;
  const std::scoped_lock lock(bounds.mutex_);
  return bounds.reasons_.emplace_back(bounds.describe(access)).c_str();
} catch (const std::exception&) {
  return "reached outside the call's tensors";
}

}  // namespace kiln::core
