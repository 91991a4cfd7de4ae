#pragma once

#include <atomic>
#include <memory>
#include <span>
#include <vector>

#include "runtime/base/mutex.hpp"
#include "runtime/module/expression.hpp"

namespace kiln::core {

// Maps a device and some of a frame's slots to a value. Finding takes no lock and writes nothing. Nothing is
// removed, and an outgrown array is kept because readers may be in it; all of those together are smaller than
// the current one.
template <class Value>
class HotTable {
 public:
  explicit HotTable(std::span<const Slot> key_slots) : key_slots_(key_slots) { grow(); }

  Value* find(kiln_device device, const Frame& frame) const {
    const auto device_bits = std::bit_cast<std::uint64_t>(device);
    const Buckets& buckets = *current_.load(std::memory_order_acquire);
    for (std::size_t i = hash(device_bits, frame);; ++i) {
      Node* node = buckets[i & (buckets.size() - 1)].load(std::memory_order_acquire);
      if (node == nullptr) return nullptr;
      if (node->device == device_bits && same_key(*node, frame)) return node->value.get();
    }
  }

  // Returns the value that is in the table afterwards, which is another thread's if that was first.
  Value& insert(kiln_device device, const Frame& frame, std::unique_ptr<Value> value) {
    const std::scoped_lock lock(mutex_);
    if (Value* known = find(device, frame)) return *known;
    const auto device_bits = std::bit_cast<std::uint64_t>(device);
    auto node = std::make_unique<Node>(Node{device_bits, {}, std::move(value), hash(device_bits, frame)});
    for (const Slot slot : key_slots_) node->key.push_back(frame[slot]);
    if (2 * (nodes_.size() + 1) > generations_.back()->size()) grow();
    Node& added = *nodes_.emplace_back(std::move(node));
    place(*generations_.back(), added);
    return *added.value;
  }

 private:
  struct Node {
    std::uint64_t device;
    std::vector<std::int64_t> key;
    std::unique_ptr<Value> value;
    std::size_t hash;
  };
  using Buckets = std::vector<std::atomic<Node*>>;

  std::size_t hash(std::uint64_t device, const Frame& frame) const {
    constexpr std::uint64_t kGoldenRatio = 0x9e3779b97f4a7c15;
    // Each value has a factor of its own, so that the multiplications need not wait for each other.
    std::uint64_t factor = kGoldenRatio;
    std::uint64_t sum = device * factor;
    for (const Slot slot : key_slots_) {
      factor = std::rotl(factor, 11) | 1;
      sum += static_cast<std::uint64_t>(frame[slot]) * factor;
    }
    return sum >> 32;
  }

  bool same_key(const Node& node, const Frame& frame) const {
    for (std::size_t i = 0; i < key_slots_.size(); ++i) {
      if (node.key[i] != frame[key_slots_[i]]) return false;
    }
    return true;
  }

  static void place(Buckets& buckets, Node& node) {
    std::size_t i = node.hash;
    while (buckets[i & (buckets.size() - 1)].load(std::memory_order_relaxed) != nullptr) ++i;
    buckets[i & (buckets.size() - 1)].store(&node, std::memory_order_release);
  }

  void grow() {
    Buckets& buckets =
        *generations_.emplace_back(std::make_unique<Buckets>(std::size_t{16} << generations_.size()));
    for (const auto& node : nodes_) place(buckets, *node);
    current_.store(&buckets, std::memory_order_release);
  }

  std::atomic<const Buckets*> current_ = nullptr;
  std::span<const Slot> key_slots_;
  Mutex mutex_;
  std::vector<std::unique_ptr<Buckets>> generations_;
  std::vector<std::unique_ptr<Node>> nodes_;
};

}  // namespace kiln::core
