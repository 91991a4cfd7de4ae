#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace kiln::core {

enum class Backend : std::uint8_t { kCpu, kCuda };

// What code is compiled for. Every fact follows from the name, so compiling needs no device.
struct Target {
  std::string name;
  Backend backend = Backend::kCpu;
  int sm = 0;          // 10 x major + minor on NVIDIA, else 0
  char suffix = '\0';  // 'a' or 'f' on NVIDIA
  int wave_size = 32;
  std::int64_t shared_limit = 0;  // bytes a block may use, static and dynamic together

  bool has_clusters() const { return sm >= 90; }

  // "cpu", "cpu:wave64", "sm_80", "sm_90a", "sm_100f".
  static Target parse(std::string_view name);

  // The target with all the features of that compute capability.
  static Target of_cuda_device(int major, int minor);
};

constexpr std::int64_t kMaxBlockThreads = 1024;

// An entry of a variant's `targets`: "cpu", "cuda", "sm_90" (any suffix), "sm_90a" or "sm_80+".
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
