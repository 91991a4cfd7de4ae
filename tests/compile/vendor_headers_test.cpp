// Our declarations of the CUDA driver and NVRTC, against NVIDIA's headers.
#include <gtest/gtest.h>

#if __has_include(<cudaTypedefs.h>) && __has_include(<nvrtc.h>)
#include <cudaTypedefs.h>
#include <nvrtc.h>

#include "runtime/compile/workers/nvrtc_api.hpp"
#include "runtime/device/cuda/driver.hpp"

namespace kiln::core {
namespace {

// Types that are passed alike: both integers of one size, or both pointers, and to like things where we say
// what to.
template <class Ours, class Theirs>
constexpr bool alike() {
  if constexpr (std::is_pointer_v<Ours> != std::is_pointer_v<Theirs>) {
    return false;
  } else if constexpr (std::is_pointer_v<Ours>) {
    if constexpr (std::is_scalar_v<std::remove_pointer_t<Ours>>)
      return alike<std::remove_pointer_t<Ours>, std::remove_pointer_t<Theirs>>();
    return true;
  } else {
    return sizeof(Ours) == sizeof(Theirs) &&
           std::is_floating_point_v<Ours> == std::is_floating_point_v<Theirs>;
  }
}

template <class Result, class... Ours, class TheirResult, class... Theirs>
constexpr bool same_call(Result (*)(Ours...), TheirResult (*)(Theirs...)) {
  return alike<Result, TheirResult>() && (alike<Ours, Theirs>() && ...);
}

TEST(VendorHeaders, AgreeWithOurFunctions) {
  using namespace cuda;
#define KILN_CHECK(member, symbol, version, signature) \
  EXPECT_TRUE(same_call(Driver().member, PFN_##symbol##_v##version{})) << #symbol;
  KILN_CUDA_FUNCTIONS(KILN_CHECK)
#undef KILN_CHECK
  EXPECT_TRUE(same_call(Driver().get_proc_address, PFN_cuGetProcAddress_v12000{}));
#define KILN_CHECK(member, symbol, signature) \
  EXPECT_TRUE(same_call(nvrtc::Api().member, decltype(&(symbol)){})) << #symbol;
  KILN_NVRTC_FUNCTIONS(KILN_CHECK)
#undef KILN_CHECK
}

TEST(VendorHeaders, AgreeWithOurConstantsAndLayouts) {
  using namespace cuda;
  const std::vector<std::pair<long long, long long>> pairs{
      {kErrorInvalidValue, CUDA_ERROR_INVALID_VALUE},
      {kErrorNotFound, CUDA_ERROR_NOT_FOUND},
      {kDeviceMultiprocessors, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT},
      {kDeviceMajor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR},
      {kDeviceMinor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR},
      {kDeviceSharedOptIn, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN},
      {kFunctionStaticShared, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES},
      {kFunctionMaxDynamicShared, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES},
      {kFunctionAllowLargeClusters, CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED},
      {kLaunchClusterDimension, CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION},
      {kCaptureGlobal, CU_STREAM_CAPTURE_MODE_GLOBAL},
      {kCaptureRelaxed, CU_STREAM_CAPTURE_MODE_RELAXED},
      {kStreamNonBlocking, CU_STREAM_NON_BLOCKING},
      {kLegacyDefaultStreamSymbols, CU_GET_PROC_ADDRESS_LEGACY_STREAM},
      {kLastDefaultStream, reinterpret_cast<long long>(CU_STREAM_PER_THREAD)},
      {sizeof(LaunchAttribute), sizeof(CUlaunchAttribute)},
      {offsetof(LaunchAttribute, value), offsetof(CUlaunchAttribute, value)},
      {sizeof(LaunchConfig), sizeof(CUlaunchConfig)},
      {offsetof(LaunchConfig, block), offsetof(CUlaunchConfig, blockDimX)},
      {offsetof(LaunchConfig, shared), offsetof(CUlaunchConfig, sharedMemBytes)},
      {offsetof(LaunchConfig, stream), offsetof(CUlaunchConfig, hStream)},
      {offsetof(LaunchConfig, attributes), offsetof(CUlaunchConfig, attrs)},
      {offsetof(LaunchConfig, attribute_count), offsetof(CUlaunchConfig, numAttrs)},
  };
  for (std::size_t i = 0; i < pairs.size(); ++i) EXPECT_EQ(pairs[i].first, pairs[i].second) << "pair " << i;
}

}  // namespace
}  // namespace kiln::core

#else

TEST(VendorHeaders, AgreeWithOurDeclarations) {
  GTEST_SKIP() << "the CUDA toolkit's headers are not installed";
}

#endif
