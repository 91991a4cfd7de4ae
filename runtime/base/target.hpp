// What code is compiled for, and which code runs where. All matching of targets is here.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace kiln::core {

enum class Backend : std::uint8_t { kCpu, kCuda, kHip };

// An AMD processor's mode. Code that leaves one open runs either way.
enum class Mode : std::uint8_t { kAny, kOn, kOff };

// Every fact follows from the name, so compiling needs no device.
struct Target {
  std::string name;       // with AMD's features in their canonical order
  std::string processor;  // "sm_90", "gfx942": the name without suffix or features
  Backend backend = Backend::kCpu;
  int sm = 0;          // 10 x major + minor on NVIDIA and on the CPU's model of it, else 0
  char suffix = '\0';  // 'a' or 'f' on NVIDIA
  int gfx = 0;         // 100 x major + 10 x minor + stepping on AMD, else 0: gfx90a is 910
  Mode sramecc = Mode::kAny;
  Mode xnack = Mode::kAny;
  int wave_size = 32;
  std::int64_t shared_limit = 0;  // bytes a block may use, static and dynamic together

  bool has_clusters() const { return sm >= 90; }

  // The numbers of multiprocessors that kernels are chosen for, the most first. A device is taken to have one
  // of them, so that a bundle which is built for each serves any device.
  std::span<const int> standard_counts() const;
  // The largest of those that is no more than the device's, else the least. With 0, the largest of all.
  int standard_count(int multiprocessors) const;

  // Whether a binary for this target runs on a device whose own target is that one.
  bool runs_on(const Target& device) const;

  // For a device's target: the others whose binaries it runs, the best first.
  std::vector<Target> substitutes() const;

  // "cpu", "cpu:wave64", "cpu:sm_90a", "sm_80", "sm_90a", "sm_100f", "gfx942", "gfx90a:sramecc+:xnack-".
  static Target parse(std::string_view name);

  // The target with all the features of that compute capability.
  static Target of_cuda_device(int major, int minor);

  // From HIP's gcnArchName. A feature that Kiln does not know is left open.
  static Target of_hip_device(std::string_view id);
};

// In the order of their devices' indices. The last runs NVIDIA's instructions on a model of them.
constexpr std::array<std::string_view, 3> kCpuTargets{"cpu", "cpu:wave64", "cpu:sm_90a"};

// On any device of that kind.
inline int largest_cluster_of(const Target& target) { return target.has_clusters() ? 16 : 1; }

constexpr std::int64_t kMaxBlockThreads = 1024;

// An entry of a variant's `targets`: "cpu", "cuda", "hip", "sm_80+", or a target whose features it needs.
class TargetPattern {
 public:
  explicit TargetPattern(std::string_view text);

  bool matches(const Target& target) const;
  const std::string& text() const { return text_; }

 private:
  enum class Reach : std::uint8_t { kWholeBackend, kOneArchitecture, kAndLater };

  std::string text_;
  Reach reach_ = Reach::kOneArchitecture;
  Target base_;
};

}  // namespace kiln::core
