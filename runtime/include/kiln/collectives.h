/* Communication among ranks, each of which has one device. docs/distributed.md has the rules.
 *
 * Every rank makes the same calls in the same order, with the same shapes and types, and one thread at a
 * time. Tensors are packed. Calls are queued on a stream, allocate nothing on the device, and can be captured
 * in a graph. Those of one communicator must not run at once: keep them on one stream, or order them with
 * events.
 */
#ifndef KILN_COLLECTIVES_H
#define KILN_COLLECTIVES_H

/* NOLINTBEGIN(modernize-*,performance-enum-size,readability-identifier-naming): this header is C. */
#include "kiln/kiln.h"

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Groups: rank = ((outer * data + d) * pipeline + p) * tensor + t ---- */

typedef struct kiln_rank_layout {
  size_t size;
  int32_t world_size; /* a multiple of the product of these three */
  int32_t tensor, pipeline, data;
} kiln_rank_layout;

/* An expert group varies d and t together. */
typedef enum kiln_parallel {
  KILN_TENSOR_PARALLEL = 0,
  KILN_PIPELINE_PARALLEL = 1,
  KILN_DATA_PARALLEL = 2,
  KILN_EXPERT_PARALLEL = 3
} kiln_parallel;

/* The group of that kind that `rank` is in, ascending. `members` has room for world_size. */
KILN_API kiln_status kiln_rank_group(const kiln_rank_layout* layout, kiln_parallel kind, int32_t rank,
                                     int32_t* members, size_t* count);

/* ---- Setting up ---- */

typedef struct kiln_comm kiln_comm;

enum { KILN_MAX_WORLD_SIZE = 16384 };

/* Puts every rank's `bytes` side by side in `all`, in rank order, on the host: as MPI_Allgather does. Returns
 * 0 on success. The first call has room for KILN_MAX_WORLD_SIZE ranks, so a wrong world size does no harm. */
typedef int (*kiln_all_gather_fn)(void* context, const void* mine, void* all, size_t bytes);

/* A zero or a NULL takes the variable named beside it, and then the default. */
typedef struct kiln_comm_options {
  size_t size;
  kiln_device device;

  /* Either these, which are used again by kiln_comm_close. One rank alone needs no callback. */
  int32_t rank, world_size;
  kiln_all_gather_fn all_gather;
  void* context;
  /* Or an ncclComm_t of NCCL or RCCL, which stays the caller's and must outlive this. */
  void* nccl_comm;

  size_t heap_bytes;        /* the heap, which also sizes the scratch memory; 32 MiB */
  size_t reserved_bytes;    /* the part of that for kiln_comm_allocate; none */
  double timeout_seconds;   /* the longest wait for a peer; 60 */
  int32_t blocks;           /* the most that a kernel uses, up to 128; 64, or 4 on the CPU */
  const char* one_shot_max; /* KILN_ONE_SHOT_MAX: a size such as "80K" */
  const char* peer_max;     /* KILN_PEER_MAX: larger messages go through NCCL, if it is there */
  const char* nccl;         /* KILN_NCCL: the library's path, or "off" */
} kiln_comm_options;

/* Every rank calls this at once. It returns when all have loaded their kernels, or fails on all. The runtime
 * must outlive the communicator. */
KILN_API kiln_status kiln_comm_create(kiln_runtime* runtime, const kiln_comm_options* options,
                                      kiln_comm** comm);

/* Every rank calls this at once, when its work is done and its graphs are destroyed. It frees the heap, or
 * fails on all if a call has failed on one. */
KILN_API kiln_status kiln_comm_close(kiln_comm* comm);

/* Waits for no peer. So without kiln_comm_close, a GPU's heap that another process still has mapped is freed
 * when the next communicator is made on that GPU. */
KILN_API void kiln_comm_destroy(kiln_comm* comm);

/* The pointers last until the communicator is closed. */
typedef struct kiln_comm_info {
  size_t size;
  int32_t rank, world_size;
  const kiln_tensor* heap; /* u8, for a module that includes kiln/heap.cuh; NULL without peer memory */
  int32_t blocks;
  size_t one_shot_max, peer_max;
  const char* why_no_peer_memory; /* NULL if there is */
  const char* why_no_nccl;        /* likewise */
} kiln_comm_info;

KILN_API kiln_status kiln_comm_describe(const kiln_comm* comm, kiln_comm_info* info);

/* Zeroed memory from the heap's reserved part, aligned to 256 bytes, and kept until the end. Ranks that ask
 * for the same sizes in the same order get the same offsets. It waits for nothing. */
KILN_API kiln_status kiln_comm_allocate(kiln_comm* comm, size_t bytes, void** memory);

/* Waits for the stream, and reports a failure of any call so far: KILN_TIMED_OUT for a dead or late peer.
 * After one, every call fails, and the communicator can only be destroyed. */
KILN_API kiln_status kiln_comm_synchronize(kiln_comm* comm, void* stream);

/* ---- Calls ---- */

typedef enum kiln_path {
  KILN_PATH_AUTO = 0,
  KILN_PATH_ONE_SHOT = 1, /* through peer memory */
  KILN_PATH_TWO_SHOT = 2, /* likewise, and the same but for an all-reduce */
  KILN_PATH_NCCL = 3,
  KILN_PATH_FP8 = 4, /* these are lossy, never chosen by Kiln, and only for kiln_comm_all_reduce */
  KILN_PATH_INT6 = 5,
  KILN_PATH_INT4 = 6
} kiln_path;

/* What KILN_PATH_AUTO is for a call whose largest tensor has so many bytes. It is the same on every rank. */
KILN_API kiln_status kiln_comm_path(const kiln_comm* comm, size_t bytes, kiln_path* path);

/* May be NULL wherever it is taken. */
typedef struct kiln_comm_call {
  size_t size;
  void* stream;
  int32_t path;     /* a kiln_path */
  int32_t reserved; /* zero */
} kiln_comm_call;

/* Sums are of bf16, f16 or f32. `y` may be `x`. */
KILN_API kiln_status kiln_comm_all_reduce(kiln_comm* comm, const kiln_tensor* x, const kiln_tensor* y,
                                          const kiln_comm_call* call);

/* rmsnorm, with that module's arguments, of the sum of every rank's x. */
KILN_API kiln_status kiln_comm_all_reduce_rmsnorm(kiln_comm* comm, const kiln_arg* args, size_t count,
                                                  const kiln_comm_call* call);

/* The larger tensor is world_size times the other, which may be this rank's slice of it. */
KILN_API kiln_status kiln_comm_reduce_scatter(kiln_comm* comm, const kiln_tensor* x, const kiln_tensor* y,
                                              const kiln_comm_call* call);
KILN_API kiln_status kiln_comm_all_gather(kiln_comm* comm, const kiln_tensor* x, const kiln_tensor* y,
                                          const kiln_comm_call* call);

/* Both are [world_size, capacity, ...], and the counts are i32 or i64 [world_size] on the device. The first
 * send_counts[r] rows of send[r] arrive on rank r, in receive[this rank]. Later rows are left unspecified.
 * NCCL passes the counts on unchecked. */
KILN_API kiln_status kiln_comm_all_to_all(kiln_comm* comm, const kiln_tensor* send,
                                          const kiln_tensor* send_counts, const kiln_tensor* receive,
                                          const kiln_tensor* receive_counts, const kiln_comm_call* call);

/* Only the ranks named take part. Either tensor may be NULL. A send may wait for its receiver, so ranks in a
 * ring do both in one call. */
KILN_API kiln_status kiln_comm_send_receive(kiln_comm* comm, const kiln_tensor* send, int32_t to,
                                            const kiln_tensor* receive, int32_t from,
                                            const kiln_comm_call* call);

/* x [M, H] of any type; ids i32 and weights f32 [M, K]. An id that is no expert's, such as -1, is skipped. */
typedef struct kiln_routed_tokens {
  size_t size;
  const kiln_tensor* x;
  const kiln_tensor* ids;
  const kiln_tensor* weights;
} kiln_routed_tokens;

/* Each rank has experts / world_size neighbouring experts. `all` has world_size * M tokens, in rank order:
 * every id and weight, and the rows of those that chose an expert of this rank. Other rows are left
 * unspecified. */
KILN_API kiln_status kiln_comm_dispatch(kiln_comm* comm, const kiln_routed_tokens* own, int32_t experts,
                                        const kiln_routed_tokens* all, const kiln_comm_call* call);

/* The way back. `outputs` has a row for each of `all_ids`: the weighted sum of this rank's experts. A token's
 * y is the sum over the ranks that it chose. Rows that were not routed here may hold anything. */
KILN_API kiln_status kiln_comm_combine(kiln_comm* comm, const kiln_tensor* outputs,
                                       const kiln_tensor* all_ids, int32_t experts, const kiln_tensor* y,
                                       const kiln_comm_call* call);

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*,performance-enum-size,readability-identifier-naming) */

#endif
