// Thread indices, barriers and wave exchanges on AMD.
#pragma once

#include "kiln/dialect/lane_mask.cuh"

struct dim3 {
  unsigned x, y, z;
};

namespace kiln::dialect {

// The hidden arguments of a version 5 code object begin with these.
struct LaunchShape {
  unsigned blocks[3];
  unsigned short threads[3];
};

inline const LaunchShape& launch_shape() { return *(const LaunchShape*)__builtin_amdgcn_implicitarg_ptr(); }

inline dim3 thread_index() {
  return {__builtin_amdgcn_workitem_id_x(), __builtin_amdgcn_workitem_id_y(),
          __builtin_amdgcn_workitem_id_z()};
}
inline dim3 block_index() {
  return {__builtin_amdgcn_workgroup_id_x(), __builtin_amdgcn_workgroup_id_y(),
          __builtin_amdgcn_workgroup_id_z()};
}
template <class Extent>
inline dim3 to_dim3(const Extent (&extents)[3]) {
  return {extents[0], extents[1], extents[2]};
}

inline int wave_lane() {
  const unsigned in_low_half = __builtin_amdgcn_mbcnt_lo(~0u, 0);
  const unsigned lane = KILN_WAVE_SIZE == 32 ? in_low_half : __builtin_amdgcn_mbcnt_hi(~0u, in_low_half);
  __builtin_assume(lane < KILN_WAVE_SIZE);
  return static_cast<int>(lane);
}

// A wave's lanes run in step, so there is nobody in the mask to wait for.
template <class Value>
inline Value wave_read(LaneMask, Value value, int lane) {
  int words[(sizeof(Value) + 3) / 4] = {};
  memcpy(words, &value, sizeof(Value));
  for (int& word : words) word = __builtin_amdgcn_ds_bpermute(4 * lane, word);
  memcpy(&value, words, sizeof(Value));
  return value;
}

inline unsigned long long wave_ballot(LaneMask mask, bool vote) {
#if KILN_WAVE_SIZE == 32
  return __builtin_amdgcn_ballot_w32(vote) & mask.lanes;
#else
  return __builtin_amdgcn_ballot_w64(vote) & mask.lanes;
#endif
}

}  // namespace kiln::dialect

#define threadIdx (::kiln::dialect::thread_index())
#define blockIdx (::kiln::dialect::block_index())
#define blockDim (::kiln::dialect::to_dim3(::kiln::dialect::launch_shape().threads))
#define gridDim (::kiln::dialect::to_dim3(::kiln::dialect::launch_shape().blocks))

// The instruction orders no memory by itself.
inline void __syncthreads() {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
  __builtin_amdgcn_s_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
}

inline void __syncwarp(kiln::dialect::LaneMask = ~0u) {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "wavefront");
  __builtin_amdgcn_wave_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "wavefront");
}

// From OCKL, which hipRTC links in. It does not promise to order memory.
extern "C" __attribute__((convergent)) int __ockl_wgred_add_i32(int);
inline int __syncthreads_count(int vote) {
  __syncthreads();
  return __ockl_wgred_add_i32(vote != 0);
}
inline int __syncthreads_or(int vote) { return __syncthreads_count(vote) != 0; }
inline int __syncthreads_and(int vote) { return __syncthreads_count(vote == 0) == 0; }

inline void __nanosleep(unsigned) { __builtin_amdgcn_s_sleep(1); }
inline void __trap() { __builtin_trap(); }
inline long long clock64() { return __builtin_readcyclecounter(); }
