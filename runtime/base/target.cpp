#include "runtime/base/target.hpp"

#include "runtime/base/error.hpp"
#include "runtime/base/text.hpp"

namespace kiln::core {
namespace {

constexpr std::int64_t kKiB = 1024;
constexpr std::int64_t kHopperSharedLimit = 227 * kKiB;

// From the CUDA Programming Guide's table of compute capabilities. Every GPU has 48 KiB.
std::int64_t cuda_shared_limit(int sm) {
  switch (sm) {
    case 70:
    case 72: return 96 * kKiB;
    case 75: return 64 * kKiB;
    case 80:
    case 87: return 163 * kKiB;
    case 86:
    case 89:
    case 120:
    case 121: return 99 * kKiB;
    case 90:
    case 100:
    case 103:
    case 110: return kHopperSharedLimit;
    default: return 48 * kKiB;
  }
}

}  // namespace

Target Target::parse(std::string_view name) {
  if (name == "cpu" || name == "cpu:wave64") {
    return {
        .name = std::string(name), .wave_size = name == "cpu" ? 32 : 64, .shared_limit = kHopperSharedLimit};
  }
  const char suffix = name.ends_with('a') || name.ends_with('f') ? name.back() : '\0';
  const std::string_view stem = name.substr(0, name.size() - (suffix != '\0' ? 1 : 0));
  const int sm = stem.starts_with("sm_") ? parse_number<int>(stem.substr(3)).value_or(0) : 0;
  if (sm < 10 || sm > 999 || stem != fmt::format("sm_{}", sm)) {
    fail(KILN_INVALID_ARGUMENT, "unknown target '{}'; use a name such as sm_80, sm_90a, cpu or cpu:wave64",
         name);
  }
  if ((suffix == 'a' && sm < 90) || (suffix == 'f' && sm < 100)) {
    fail(KILN_INVALID_ARGUMENT, "there is no target '{}': the suffix a begins at sm_90, and f at sm_100",
         name);
  }
  return {std::string(name), Backend::kCuda, sm, suffix, 32, cuda_shared_limit(sm)};
}

Target Target::of_cuda_device(int major, int minor) {
  return parse(fmt::format("sm_{}{}{}", major, minor, major >= 9 ? "a" : ""));
}

TargetPattern::TargetPattern(std::string_view text) : text_(text) {
  if (text == "cpu" || text == "cuda") {
    reach_ = Reach::kWholeBackend;
    base_.backend = text == "cpu" ? Backend::kCpu : Backend::kCuda;
  } else if (text.ends_with('+')) {
    reach_ = Reach::kAndLater;
    base_ = Target::parse(text.substr(0, text.size() - 1));
    if (base_.backend != Backend::kCuda || base_.suffix != '\0') {
      fail(KILN_INVALID_ARGUMENT, "'{}' has no later targets; + follows a plain name such as sm_80",
           base_.name);
    }
  } else {
    base_ = Target::parse(text);
  }
}

bool TargetPattern::matches(const Target& target) const {
  if (target.backend != base_.backend) return false;
  if (reach_ == Reach::kWholeBackend) return true;
  if (reach_ == Reach::kAndLater) return target.sm >= base_.sm;
  // Features nest: plain, then f, then a.
  const bool has_features = base_.suffix == '\0' || target.suffix == base_.suffix || target.suffix == 'a';
  return target.sm == base_.sm && target.wave_size == base_.wave_size && has_features;
}

}  // namespace kiln::core
