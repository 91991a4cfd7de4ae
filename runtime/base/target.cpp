#include "runtime/base/target.hpp"

#include <algorithm>
#include <array>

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

constexpr std::array kCudaArchitectures{50, 52, 60, 61, 70, 75, 80, 86, 89, 90, 100, 103, 120, 121};

// NVIDIA promises no binary compatibility to or from its Tegra parts.
bool is_tegra(int sm) { return std::ranges::count(std::array{53, 62, 72, 87, 88, 101, 110}, sm) > 0; }

// The first of the GPUs that share `f` code with this one. The guide lists them; the digits do not tell.
int cuda_family(int sm) {
  if (sm == 103 || sm == 107) return 100;
  return sm == 121 ? 120 : sm;
}

bool cubin_runs_on(const Target& code, const Target& device) {
  if (code.sm == device.sm) return true;
  if (code.suffix == 'a' || code.sm > device.sm) return false;
  if (code.suffix == 'f') return cuda_family(code.sm) == cuda_family(device.sm);
  return code.sm / 10 == device.sm / 10 && !is_tegra(code.sm) && !is_tegra(device.sm);
}

bool mode_runs_on(Mode code, Mode device) { return code == Mode::kAny || code == device; }

[[noreturn]] void fail_unknown(std::string_view name) {
  fail(KILN_INVALID_ARGUMENT,
       "unknown target '{}'; use a name such as sm_80, sm_90a, gfx942, gfx90a:xnack-, cpu, cpu:wave64 or "
       "cpu:sm_90a",
       name);
}

Target parse_cuda(std::string_view name) {
  const char suffix = name.ends_with('a') || name.ends_with('f') ? name.back() : '\0';
  const std::string_view stem = name.substr(0, name.size() - (suffix != '\0' ? 1 : 0));
  const int sm = parse_number<int>(stem.substr(3)).value_or(0);
  if (sm < 10 || sm > 999 || stem != fmt::format("sm_{}", sm)) fail_unknown(name);
  if ((suffix == 'a' && sm < 90) || (suffix == 'f' && sm < 100)) {
    fail(KILN_INVALID_ARGUMENT, "there is no target '{}': the suffix a begins at sm_90, and f at sm_100",
         name);
  }
  return {.name = std::string(name),
          .processor = std::string(stem),
          .backend = Backend::kCuda,
          .sm = sm,
          .suffix = suffix,
          .shared_limit = cuda_shared_limit(sm)};
}

// After "gfx" come the major version, and a hexadecimal digit each for the minor and the stepping.
Target hip_target(const std::string& processor, Mode sramecc, Mode xnack) {
  const bool well_formed = processor.starts_with("gfx") && (processor.size() == 6 || processor.size() == 7) &&
                           processor[3] != '0' &&
                           processor.find_first_not_of("0123456789abcdef", 3) == std::string::npos;
  const int major =
      well_formed ? parse_number<int>(processor.substr(3, processor.size() - 5)).value_or(0) : 0;
  if (major == 0) fail_unknown(processor);
  const auto digit = [&](std::size_t from_end) {
    return std::stoi(processor.substr(processor.size() - from_end, 1), nullptr, 16);
  };
  const auto spelled = [](const char* feature, Mode mode) {
    return mode == Mode::kAny ? "" : fmt::format(":{}{}", feature, mode == Mode::kOn ? '+' : '-');
  };
  return {.name = processor + spelled("sramecc", sramecc) + spelled("xnack", xnack),
          .processor = processor,
          .backend = Backend::kHip,
          .gfx = (100 * major) + (10 * digit(2)) + digit(1),
          .sramecc = sramecc,
          .xnack = xnack,
          .wave_size = major >= 10 ? 32 : 64,
          .shared_limit = (processor == "gfx950" ? 160 : 64) * kKiB};
}

Mode mode_in(const std::vector<std::string>& pieces, const std::string& feature) {
  if (std::ranges::count(pieces, feature + '+') > 0) return Mode::kOn;
  return std::ranges::count(pieces, feature + '-') > 0 ? Mode::kOff : Mode::kAny;
}

}  // namespace

Target Target::parse(std::string_view name) {
  if (std::ranges::count(kCpuTargets, name) > 0) {
    const bool is_hopper = name.ends_with("sm_90a");
    return {.name = std::string(name),
            .processor = std::string(name),
            .sm = is_hopper ? 90 : 0,
            .suffix = is_hopper ? 'a' : '\0',
            .wave_size = name == "cpu:wave64" ? 64 : 32,
            .shared_limit = kHopperSharedLimit};
  }
  if (name.starts_with("sm_")) return parse_cuda(name);
  if (!name.starts_with("gfx")) fail_unknown(name);
  Target target = of_hip_device(name);
  if (target.name.size() != name.size()) {
    fail(
        KILN_INVALID_ARGUMENT,
        "there is no target '{}': a processor may be followed by :sramecc and :xnack, once each, with + or -",
        name);
  }
  return target;
}

Target Target::of_cuda_device(int major, int minor) {
  return parse(fmt::format("sm_{}{}{}", major, minor, major >= 9 ? "a" : ""));
}

Target Target::of_hip_device(std::string_view id) {
  const std::vector<std::string> pieces = split(id, ':');
  return hip_target(std::string(id.substr(0, id.find(':'))), mode_in(pieces, "sramecc"),
                    mode_in(pieces, "xnack"));
}

// GPUs that can run each other's code share a list.
std::span<const int> Target::standard_counts() const {
  static constexpr std::array kAmpereAndAda{142, 108, 58};  // L40S, A100 and L4
  static constexpr std::array kHopper{132, 114, 78};        // H100 SXM and H200, H100 PCIe, and H20
  static constexpr std::array kBlackwell{148};              // B200
  static constexpr std::array kCdna3{304, 228};             // MI300X and MI300A
  static constexpr std::array kOthers{96};
  if (backend == Backend::kCpu && sm == 90) return std::span(kHopper).first(1);
  if (sm / 10 == 8) return kAmpereAndAda;
  if (sm / 10 == 9) return kHopper;
  if (sm >= 100) return kBlackwell;
  return gfx >= 940 && gfx < 1000 ? std::span<const int>(kCdna3) : kOthers;
}

int Target::standard_count(int multiprocessors) const {
  const std::span<const int> counts = standard_counts();
  for (const int count : counts) {
    if (multiprocessors == 0 || count <= multiprocessors) return count;
  }
  return counts.back();
}

bool Target::runs_on(const Target& device) const {
  if (backend != device.backend) return false;
  if (backend == Backend::kCuda) return cubin_runs_on(*this, device);
  return processor == device.processor && mode_runs_on(sramecc, device.sramecc) &&
         mode_runs_on(xnack, device.xnack);
}

std::vector<Target> Target::substitutes() const {
  std::vector<Target> found;
  const auto consider = [&](Target other) {
    if (other.name != name && other.runs_on(*this) && find_named(found, other.name) == nullptr)
      found.push_back(std::move(other));
  };
  if (backend == Backend::kHip) {
    consider(hip_target(processor, Mode::kAny, xnack));
    consider(hip_target(processor, sramecc, Mode::kAny));
    consider(hip_target(processor, Mode::kAny, Mode::kAny));
  }
  for (int older = sm; backend == Backend::kCuda && older / 10 == sm / 10; --older) {
    if (older != sm && std::ranges::count(kCudaArchitectures, older) == 0) continue;
    if (older >= 100) consider(parse(fmt::format("sm_{}f", older)));
    consider(parse(fmt::format("sm_{}", older)));
  }
  return found;
}

TargetPattern::TargetPattern(std::string_view text) : text_(text) {
  if (text == "cpu" || text == "cuda" || text == "hip") {
    reach_ = Reach::kWholeBackend;
    if (text != "cpu") base_.backend = text == "cuda" ? Backend::kCuda : Backend::kHip;
  } else if (text.ends_with('+') && text.find(':') == std::string_view::npos) {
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
  if (target.backend == Backend::kCpu && target.sm != 0 && base_.backend == Backend::kCuda)
    return matches(Target::parse(target.name.substr(target.name.find(':') + 1)));
  if (target.backend != base_.backend) return false;
  if (reach_ == Reach::kWholeBackend) return true;
  if (reach_ == Reach::kAndLater) return target.sm >= base_.sm;
  // NVIDIA's features nest: plain, then f, then a. A plain name stands for that one GPU.
  const bool has_features = base_.suffix == '\0' ? target.processor == base_.processor
                                                 : target.suffix == base_.suffix || target.suffix == 'a';
  return has_features && base_.runs_on(target);
}

}  // namespace kiln::core
