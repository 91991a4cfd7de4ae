#pragma once

#include <cstring>
#include <span>
#include <vector>

#include "runtime/module/module.hpp"

namespace kiln::core {

// bind_call for the usual call, from a table small enough to stay in the cache between launches.
// It only ever accepts: anything wrong, or merely unusual (an empty tensor, an integer given for a float,
// mixed kinds of memory), is left to bind_call, which is the definition and has the messages.
class QuickBinder {
 public:
  explicit QuickBinder(const Module& module);

  // If true, the frame and the device are as bind_call would leave them.
  [[gnu::always_inline]] bool bind(std::span<const kiln_arg> args, Frame& frame, kiln_device& device) const {
    if (args.size() < fewest_args_ || args.size() > rules_.size()) return false;
    std::memcpy(frame.data(), module_.initial_frame.data(),
                module_.initial_frame.size() * sizeof(std::int64_t));
    std::uint64_t device_bits = 0;
    const Rule* rule = rules_.data();
    for (const kiln_arg& given : args) {
      if (!bind_one(*rule++, given, frame, device_bits)) [[unlikely]]
        return false;
    }
    for (const auto& [slot, fallback] : if_unbound_) {
      if (frame[slot] == kUnbound) frame[slot] = fallback;
    }
    device = std::bit_cast<kiln_device>(device_bits);
    return (device.type == KILN_DEVICE_CUDA || device.type == KILN_DEVICE_HIP ||
            device.type == KILN_DEVICE_CPU) &&
           (module_.checks.empty() || module_.checks.run(frame) == nullptr);
  }

 private:
  enum class Scalar : std::uint8_t { kNone, kInteger, kF32 };
  static constexpr std::size_t kRank = 4;
  static constexpr std::int8_t kNoTensor = -1;

  struct alignas(64) Rule {
    Scalar scalar = Scalar::kNone;
    bool optional : 1 = false;
    bool first_axis_is_optional : 1 = false;
    bool written = false;
    std::int8_t rank = kNoTensor;
    Slot slot = 0;
    Slot scalar_slot = 0;
    Slot shared_slot = 0;  // a per-row argument's flag
    Slot type_slot = 0;
    std::array<Slot, kRank> extent_slots{};
    std::array<Slot, kRank> stride_slots{};
    std::array<std::uint32_t, 4> types{};  // of those allowed; fewer are repeated
    std::int64_t lowest = 0;               // integers, or the bits of doubles
    std::int64_t highest = 0;
  };

  [[gnu::always_inline]] static bool bind_one(const Rule& rule, const kiln_arg& given, Frame& frame,
                                              std::uint64_t& device) {
    if (given.kind == KILN_ARG_FLOAT) {
      const double number = given.value.f;
      if (rule.scalar != Scalar::kF32) return false;
      frame[rule.scalar_slot] = std::bit_cast<std::int32_t>(static_cast<float>(number));
      return number >= std::bit_cast<double>(rule.lowest) && number <= std::bit_cast<double>(rule.highest);
    }
    if (given.kind == KILN_ARG_TENSOR)
      return given.value.tensor != nullptr && bind_tensor(rule, *given.value.tensor, frame, device);
    if (given.kind == KILN_ARG_DEFAULT) return rule.optional;
    const std::int64_t number = given.value.i;
    if (rule.scalar != Scalar::kInteger) return false;
    frame[rule.scalar_slot] = number;
    return number >= rule.lowest && number <= rule.highest &&
           (given.kind == KILN_ARG_INT || (given.kind == KILN_ARG_UINT && number >= 0));
  }

  [[gnu::always_inline]] static bool bind_tensor(const Rule& rule, const kiln_tensor& tensor, Frame& frame,
                                                 std::uint64_t& device) {
    const auto type = std::bit_cast<std::uint32_t>(tensor.dtype);
    const auto own_device = std::bit_cast<std::uint64_t>(tensor.device);
    const std::uint64_t address = reinterpret_cast<std::uintptr_t>(tensor.data) + tensor.byte_offset;
    const int omitted = rule.rank - tensor.ndim;
    if (omitted != 0) [[unlikely]] {
      if (omitted != 1 || !rule.first_axis_is_optional ||
          (rule.written && !agree(frame[rule.extent_slots[0]], 1)))
        return false;
    }
    if (rule.rank == kNoTensor || tensor.shape == nullptr || tensor.data == nullptr) return false;
    if (type != rule.types[0] && type != rule.types[1] && type != rule.types[2] && type != rule.types[3])
      return false;
    if ((device != own_device && device != 0) || own_device == 0 ||
        (address & (tensor.dtype.bits / 8U - 1)) != 0)
      return false;
    if (rule.type_slot != 0 && !agree(frame[rule.type_slot], type)) return false;
    device = own_device;
    frame[rule.slot] = static_cast<std::int64_t>(address);
    frame[rule.shared_slot] = 0;

    std::int64_t count = 1;
    std::int64_t covered = 1;  // by the axes so far, with their gaps
#pragma GCC unroll 1
    for (int axis = tensor.ndim - 1; axis >= 0; --axis) {
      const std::int64_t extent = tensor.shape[axis];
      const std::int64_t stride = tensor.strides != nullptr ? tensor.strides[axis] : count;
      const Slot stride_slot = rule.stride_slots[axis + omitted];
      if (stride_slot != 0) frame[stride_slot] = stride;
      if (stride != covered && (stride_slot == 0 || (rule.written && stride < covered))) return false;
      if (extent <= 0 || !agree(frame[rule.extent_slots[axis + omitted]], extent) ||
          __builtin_mul_overflow(count, extent, &count) || __builtin_mul_overflow(stride, extent, &covered))
        return false;
    }
    return true;
  }

  static bool agree(std::int64_t& slot, std::int64_t value) {
    const std::int64_t known = std::exchange(slot, value);
    return known == value || known == kUnbound;
  }

  std::vector<Rule> rules_;
  std::size_t fewest_args_ = 0;
  std::span<const std::pair<Slot, std::int64_t>> if_unbound_;
  const Module& module_;
};

}  // namespace kiln::core
