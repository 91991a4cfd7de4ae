// Our declarations of the drivers and compilers, against the vendors' headers where those are installed.
#include <gtest/gtest.h>

#include "runtime/base/nvtx_api.hpp"
#include "runtime/base/tensor_map.hpp"
#include "runtime/compile/workers/rtc_api.hpp"
#include "runtime/device/capture.hpp"
#include "runtime/device/cuda/driver.hpp"
#include "runtime/device/hip/driver.hpp"
#include "runtime/vendor/lt_api.hpp"
#include "runtime/vendor/nccl_api.hpp"

#if __has_include(<cudaTypedefs.h>) && __has_include(<nvrtc.h>)
#define KILN_HAS_CUDA_HEADERS
#include <cudaTypedefs.h>
#include <nvrtc.h>
#endif
#if __has_include(<nvtx3/nvToolsExt.h>)
#include <nvtx3/nvToolsExt.h>
#endif
#if __has_include(<cublasLt.h>) && __has_include(<cuda_fp16.h>)
#include <cublasLt.h>
#endif
#if __has_include(<nccl.h>) && __has_include(<cuda_bf16.h>)
#include <nccl.h>
#endif
#if __has_include(<hip/hip_runtime_api.h>) && __has_include(<hip/hiprtc.h>)
#define KILN_HAS_HIP_HEADERS
#define __HIP_PLATFORM_AMD__           // NOLINT(bugprone-reserved-identifier): AMD's headers ask for it
#define __HIP_DISABLE_CPP_FUNCTIONS__  // NOLINT(bugprone-reserved-identifier): no overloads
#include <hip/hip_runtime_api.h>
#include <hip/hiprtc.h>
#endif
#if defined(KILN_HAS_HIP_HEADERS) && __has_include(<hipblaslt/hipblaslt.h>)
#include <hipblaslt/hipblaslt.h>
#endif
#if __has_include(<amd_comgr/amd_comgr.h>)
#define KILN_HAS_COMGR_HEADER
#include <amd_comgr/amd_comgr.h>
#endif

namespace kiln::core {
namespace {

// Types that are passed alike: both integers of one size, or both pointers, and to like things where we say
// what to.
template <class Ours, class Theirs>
constexpr bool alike() {
  if constexpr (std::is_void_v<Ours> || std::is_void_v<Theirs>) {
    return std::is_same_v<Ours, Theirs>;
  } else if constexpr (std::is_pointer_v<Ours> != std::is_pointer_v<Theirs>) {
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

#define KILN_SAME_CALL(member, symbol, signature) \
  EXPECT_TRUE(same_call(Ours().member, decltype(&::symbol){})) << #symbol;

[[maybe_unused]] void expect_equal(const std::vector<std::pair<long long, long long>>& pairs) {
  for (std::size_t i = 0; i < pairs.size(); ++i) EXPECT_EQ(pairs[i].first, pairs[i].second) << "pair " << i;
}

#ifdef KILN_HAS_CUDA_HEADERS
TEST(CudaHeaders, AgreeWithOurFunctions) {
  using namespace cuda;
#define KILN_CHECK(member, symbol, version, signature) \
  EXPECT_TRUE(same_call(Driver().member, PFN_##symbol##_v##version{})) << #symbol;
  KILN_CUDA_FUNCTIONS(KILN_CHECK)
#if CUDA_VERSION >= 12050
  KILN_CUDA_NEWER_FUNCTIONS(KILN_CHECK)
  expect_equal({{kResourceMultiprocessors, CU_DEV_RESOURCE_TYPE_SM},
                {sizeof(DeviceResource), sizeof(CUdevResource)},
                {offsetof(DeviceResource, multiprocessors), offsetof(CUdevResource, sm.smCount)}});
#endif
#undef KILN_CHECK
  EXPECT_TRUE(same_call(Driver().get_proc_address, PFN_cuGetProcAddress_v12000{}));
  using Ours = rtc::NvrtcApi;
  KILN_NVRTC_FUNCTIONS(KILN_SAME_CALL)
}

TEST(CudaHeaders, AgreeWithOurConstantsAndLayouts) {
  using namespace cuda;
  expect_equal({
      {kErrorInvalidValue, CUDA_ERROR_INVALID_VALUE},
      {kErrorOutOfMemory, CUDA_ERROR_OUT_OF_MEMORY},
      {kErrorNotFound, CUDA_ERROR_NOT_FOUND},
      {kErrorNotReady, CUDA_ERROR_NOT_READY},
      {kErrorPeerAccessAlreadyEnabled, CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED},
      {kPointerContext, CU_POINTER_ATTRIBUTE_CONTEXT},
      {kEnablePeerAccessAsNeeded, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS},
      {sizeof(GpuId), sizeof(CUuuid)},
      {kDeviceMultiprocessors, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT},
      {kDeviceMajor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR},
      {kDeviceMinor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR},
      {kDeviceSharedOptIn, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN},
      {kFunctionStaticShared, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES},
      {kFunctionMaxDynamicShared, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES},
      {kFunctionAllowLargeClusters, CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED},
      {kLaunchCooperative, CU_LAUNCH_ATTRIBUTE_COOPERATIVE},
      {kLaunchClusterDimension, CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION},
      {kLaunchMayOverlap, CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION},
      {kMappedTypes[0], CU_TENSOR_MAP_DATA_TYPE_UINT8},
      {kMappedTypes[1], CU_TENSOR_MAP_DATA_TYPE_UINT16},
      {kMappedTypes[2], CU_TENSOR_MAP_DATA_TYPE_UINT32},
      {kMappedTypes[3], CU_TENSOR_MAP_DATA_TYPE_UINT64},
      {0, CU_TENSOR_MAP_INTERLEAVE_NONE},
      {0, CU_TENSOR_MAP_L2_PROMOTION_NONE},
      {0, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE},
      {std::bit_width(32U / 32), CU_TENSOR_MAP_SWIZZLE_32B},
      {std::bit_width(64U / 32), CU_TENSOR_MAP_SWIZZLE_64B},
      {std::bit_width(128U / 32), CU_TENSOR_MAP_SWIZZLE_128B},
      {kTensorMapBytes, sizeof(CUtensorMap)},
      {kCaptureGlobal, CU_STREAM_CAPTURE_MODE_GLOBAL},
      {kCaptureThreadLocal, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL},
      {kCaptureRelaxed, CU_STREAM_CAPTURE_MODE_RELAXED},
      {kStreamNonBlocking, CU_STREAM_NON_BLOCKING},
      {kLegacyDefaultStreamSymbols, CU_GET_PROC_ADDRESS_LEGACY_STREAM},
      {is_default_stream(CU_STREAM_PER_THREAD), true},
      {sizeof(LaunchAttribute), sizeof(CUlaunchAttribute)},
      {offsetof(LaunchAttribute, value), offsetof(CUlaunchAttribute, value)},
      {sizeof(LaunchConfig), sizeof(CUlaunchConfig)},
      {offsetof(LaunchConfig, block), offsetof(CUlaunchConfig, blockDimX)},
      {offsetof(LaunchConfig, shared), offsetof(CUlaunchConfig, sharedMemBytes)},
      {offsetof(LaunchConfig, stream), offsetof(CUlaunchConfig, hStream)},
      {offsetof(LaunchConfig, attributes), offsetof(CUlaunchConfig, attrs)},
      {offsetof(LaunchConfig, attribute_count), offsetof(CUlaunchConfig, numAttrs)},
  });
}
#else
TEST(CudaHeaders, AgreeWithOurDeclarations) {
  GTEST_SKIP() << "the CUDA toolkit's headers are not installed";
}
#endif

TEST(NvtxHeader, AgreesWithOurDeclarations) {
#ifdef NVTX_VERSION
  expect_equal({
      {nvtx::kVersion, NVTX_VERSION},
      {nvtx::kCallbacksTable, NVTX_ETID_CALLBACKS},
      {nvtx::kVersionTable, NVTX_ETID_VERSIONINFO},
      {nvtx::kCoreModule, NVTX_CB_MODULE_CORE},
      {nvtx::kModules, NVTX_CB_MODULE_SIZE},
      {nvtx::kRangePushA, NVTX_CBID_CORE_RangePushA},
      {nvtx::kRangePop, NVTX_CBID_CORE_RangePop},
      {nvtx::kMostFunctions, NVTX_CBID_CORE_SIZE},
      {sizeof(nvtx::Callbacks), sizeof(NvtxExportTableCallbacks)},
      {sizeof(nvtx::VersionInfo), sizeof(NvtxExportTableVersionInfo)},
      {offsetof(nvtx::VersionInfo, set_injection_version),
       offsetof(NvtxExportTableVersionInfo, SetInjectionNvtxVersion)},
  });
#else
  GTEST_SKIP() << "the CUDA toolkit's headers are not installed";
#endif
}

// Neither Debian nor conda-forge has the headers of ROCm 6 or 7, so these tests exist only where ROCm is
// installed.
#ifdef KILN_HAS_HIP_HEADERS
TEST(HipHeaders, AgreeWithOurRuntimeFunctions) {
  using namespace hip;
  using Ours = Driver;
  KILN_HIP_FUNCTIONS(KILN_SAME_CALL)
}

TEST(HipHeaders, AgreeWithOurCompilerFunctions) {
  using Ours = rtc::HiprtcApi;
  KILN_HIPRTC_FUNCTIONS(KILN_SAME_CALL)
}

TEST(HipHeaders, AgreeWithOurConstantsAndLayouts) {
  using namespace hip;
  expect_equal({
      {kErrorOutOfMemory, hipErrorOutOfMemory},
      {kErrorNotFound, hipErrorNotFound},
      {kErrorNotReady, hipErrorNotReady},
      {kErrorPeerAccessAlreadyEnabled, hipErrorPeerAccessAlreadyEnabled},
      {kDeviceWallClockRate, hipDeviceAttributeWallClockRate},
      {kFineGrained, hipDeviceMallocFinegrained},
      {kEnablePeerAccessAsNeeded, hipIpcMemLazyEnablePeerAccess},
      {kFunctionStaticShared, HIP_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES},
      {kCopyByAddress, hipMemcpyDefault},
      {kNotCapturing, hipStreamCaptureStatusNone},
      {kCaptureGlobal, hipStreamCaptureModeGlobal},
      {kCaptureThreadLocal, hipStreamCaptureModeThreadLocal},
      {kCaptureRelaxed, hipStreamCaptureModeRelaxed},
      {kStreamNonBlocking, hipStreamNonBlocking},
      {is_default_stream(hipStreamPerThread) && is_per_thread(hipStreamPerThread), true},
      {sizeof(Properties), sizeof(hipDeviceProp_tR0600)},
      {offsetof(Properties, shared_per_block), offsetof(hipDeviceProp_tR0600, sharedMemPerBlock)},
      {offsetof(Properties, wave_size), offsetof(hipDeviceProp_tR0600, warpSize)},
      {offsetof(Properties, compute_units), offsetof(hipDeviceProp_tR0600, multiProcessorCount)},
      {offsetof(Properties, target_id), offsetof(hipDeviceProp_tR0600, gcnArchName)},
  });
}
#endif

TEST(CublasLtHeader, AgreesWithOurDeclarations) {
#if CUBLAS_VER_MAJOR >= 13
  using namespace lt;
#define KILN_CHECK(member, symbol, signature) \
  EXPECT_TRUE(same_call(Api{kCublasLt}.member, decltype(&::cublasLt##symbol){})) << #symbol;
  KILN_LT_FUNCTIONS(KILN_CHECK)
#undef KILN_CHECK
  expect_equal({
      {kF32, CUDA_R_32F},
      {kF16, CUDA_R_16F},
      {kBf16, CUDA_R_16BF},
      {kE4M3, CUDA_R_8F_E4M3},
      {kAScaleMode, CUBLASLT_MATMUL_DESC_A_SCALE_MODE},
      {kBScaleMode, CUBLASLT_MATMUL_DESC_B_SCALE_MODE},
      {kScalePerRow, CUBLASLT_MATMUL_MATRIX_SCALE_OUTER_VEC_32F},
      {kPlain, CUBLASLT_EPILOGUE_DEFAULT},
      {kRelu | kBias, CUBLASLT_EPILOGUE_RELU_BIAS},
      {kBias, CUBLASLT_EPILOGUE_BIAS},
      {kGelu, CUBLASLT_EPILOGUE_GELU},
      {kMostWorkspace, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES},
      {kCublasLt.reductions.value_or(-1), CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK},
      {kReduceInComputeType, CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE},
      {kCublasLt.compute_f32, CUBLAS_COMPUTE_32F},
      {kCublasLt.transposed, CUBLAS_OP_T},
      {kCublasLt.suggestion_bytes, sizeof(cublasLtMatmulHeuristicResult_t)},
      {0, offsetof(cublasLtMatmulHeuristicResult_t, algo)},
      {kCublasLt.transpose_a, CUBLASLT_MATMUL_DESC_TRANSA},
      {kCublasLt.epilogue, CUBLASLT_MATMUL_DESC_EPILOGUE},
      {kCublasLt.bias_pointer, CUBLASLT_MATMUL_DESC_BIAS_POINTER},
      {kCublasLt.bias_type, CUBLASLT_MATMUL_DESC_BIAS_DATA_TYPE},
      {kCublasLt.a_scale_pointer, CUBLASLT_MATMUL_DESC_A_SCALE_POINTER},
      {kCublasLt.b_scale_pointer, CUBLASLT_MATMUL_DESC_B_SCALE_POINTER},
      {kCublasLt.batch_count, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT},
      {kCublasLt.batch_stride, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET},
      {kScalePer128, CUBLASLT_MATMUL_MATRIX_SCALE_VEC128_32F},
      {kScalePer128Square, CUBLASLT_MATMUL_MATRIX_SCALE_BLK128x128_32F},
  });
  EXPECT_EQ(kCublasLt.alignments,
            (std::array<int, 4>{
                CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
                CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES}));
#else
  GTEST_SKIP() << "the header of cuBLASLt 13 is not installed";
#endif
}

#if HIPBLASLT_VERSION_MAJOR >= 1
TEST(HipblasLtHeader, AgreesWithOurDeclarations) {
  using namespace lt;
#define KILN_CHECK(member, symbol, signature) \
  EXPECT_TRUE(same_call(Api{kHipblasLt}.member, decltype(&::hipblasLt##symbol){})) << #symbol;
  KILN_LT_FUNCTIONS(KILN_CHECK)
#undef KILN_CHECK
  expect_equal({
      {kF32, HIP_R_32F},
      {kF16, HIP_R_16F},
      {kBf16, HIP_R_16BF},
      {kE4M3, HIP_R_8F_E4M3},
      {kAScaleMode, HIPBLASLT_MATMUL_DESC_A_SCALE_MODE},
      {kBScaleMode, HIPBLASLT_MATMUL_DESC_B_SCALE_MODE},
      {kScalePerRow, HIPBLASLT_MATMUL_MATRIX_SCALE_OUTER_VEC_32F},
      {kPlain, HIPBLASLT_EPILOGUE_DEFAULT},
      {kRelu | kBias, HIPBLASLT_EPILOGUE_RELU_BIAS},
      {kBias, HIPBLASLT_EPILOGUE_BIAS},
      {kGelu, HIPBLASLT_EPILOGUE_GELU},
      {kMostWorkspace, HIPBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES},
      {kHipblasLt.compute_f32, HIPBLAS_COMPUTE_32F},
      {kHipblasLt.transposed, HIPBLAS_OP_T},
      {kHipblasLt.suggestion_bytes, sizeof(hipblasLtMatmulHeuristicResult_t)},
      {0, offsetof(hipblasLtMatmulHeuristicResult_t, algo)},
      {kHipblasLt.transpose_a, HIPBLASLT_MATMUL_DESC_TRANSA},
      {kHipblasLt.epilogue, HIPBLASLT_MATMUL_DESC_EPILOGUE},
      {kHipblasLt.bias_pointer, HIPBLASLT_MATMUL_DESC_BIAS_POINTER},
      {kHipblasLt.bias_type, HIPBLASLT_MATMUL_DESC_BIAS_DATA_TYPE},
      {kHipblasLt.a_scale_pointer, HIPBLASLT_MATMUL_DESC_A_SCALE_POINTER},
      {kHipblasLt.b_scale_pointer, HIPBLASLT_MATMUL_DESC_B_SCALE_POINTER},
      {kHipblasLt.batch_count, HIPBLASLT_MATRIX_LAYOUT_BATCH_COUNT},
      {kHipblasLt.batch_stride, HIPBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET},
      {kE4M3Fnuz, HIP_R_8F_E4M3_FNUZ},
  });
}
#endif

TEST(NcclHeader, AgreesWithOurDeclarations) {
#ifdef NCCL_MAJOR
  using namespace nccl;
  using Ours = Api;
  KILN_NCCL_FUNCTIONS(KILN_SAME_CALL)
  const ncclConfig_t theirs = NCCL_CONFIG_INITIALIZER;
  expect_equal({
      {kInProgress, ncclInProgress},
      {kSum, ncclSum},
      {kU8, ncclUint8},
      {kF16, ncclFloat16},
      {kF32, ncclFloat32},
      {kBf16, ncclBfloat16},
      {Config().magic, theirs.magic},
      {Config().version, NCCL_VERSION(2, 14, 0)},
      {offsetof(Config, version), offsetof(ncclConfig_t, version)},
      {offsetof(Config, blocking), offsetof(ncclConfig_t, blocking)},
  });
#else
  GTEST_SKIP() << "NCCL's header is not installed";
#endif
}

TEST(ComgrHeader, AgreesWithOurFunctions) {
#ifdef KILN_HAS_COMGR_HEADER
  using Ours = rtc::ComgrApi;
  KILN_COMGR_FUNCTIONS(KILN_SAME_CALL)
#else
  GTEST_SKIP() << "Comgr's header is not installed";
#endif
}

}  // namespace
}  // namespace kiln::core
