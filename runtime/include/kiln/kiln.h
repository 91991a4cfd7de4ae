/* Kiln's C interface.
 *
 * Functions that can fail return a kiln_status and leave a message for kiln_last_error(). Any function may be
 * called from any thread. A struct that begins with `size` may grow: zero it, and set `size` to its sizeof.
 * An older library refuses one that sets a field which it does not know.
 */
#ifndef KILN_KILN_H
#define KILN_KILN_H

/* NOLINTBEGIN(modernize-*,performance-enum-size,readability-identifier-naming): this header is C. */
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define KILN_VERSION_MAJOR 0
#define KILN_VERSION_MINOR 1
#define KILN_VERSION_PATCH 0

#define KILN_API __attribute__((visibility("default")))

typedef enum kiln_status {
  KILN_OK = 0,
  KILN_INVALID_ARGUMENT = 1, /* a wrong shape, type, device, stride or value */
  KILN_NOT_FOUND = 2,        /* an unknown module, argument or variant, or a missing file */
  KILN_INVALID_CONFIG = 3,   /* a broken module config */
  KILN_COMPILE_FAILED = 4,   /* an error in a kernel's source, or a compile worker that died */
  KILN_UNAVAILABLE = 5,      /* a missing driver, device or compiler */
  KILN_DEVICE_ERROR = 6,     /* the driver refused, or a CPU kernel faulted */
  KILN_IO_ERROR = 7,
  KILN_INTERNAL_ERROR = 8,
  KILN_NOT_PRECOMPILED = 9, /* a new kernel, with KILN_JIT=off or in a runtime that is frozen against them */
  KILN_TIMED_OUT = 10,      /* a communicator's peer is dead or late */
  KILN_OUT_OF_MEMORY = 11,  /* on the host or the device */
  KILN_CANCELLED = 12       /* by a progress callback */
} kiln_status;

/* Of the library that is loaded, such as "0.1.0". The macros above are the header's. */
KILN_API const char* kiln_version(void);

/* The calling thread's last failure. Valid until that thread's next one. */
KILN_API const char* kiln_last_error(void);

/* ---- Tensors: the layouts and codes are DLPack's, so a DLTensor* may be cast to a kiln_tensor*. ---- */

enum {
  KILN_DEVICE_CPU = 1,
  KILN_DEVICE_CUDA = 2,
  KILN_DEVICE_CUDA_HOST = 3,
  KILN_DEVICE_HIP = 10, /* DLPack's kDLROCM */
  KILN_DEVICE_HIP_HOST = 11,
  KILN_DEVICE_CUDA_MANAGED = 13
};

/* The CPU has two indices: 0 runs kernels in waves of 32, and 1 in waves of 64. */
typedef struct kiln_device {
  int32_t type;
  int32_t index;
} kiln_device;

enum {
  KILN_INT = 0,
  KILN_UINT = 1,
  KILN_FLOAT = 2,
  KILN_BFLOAT = 4,
  KILN_BOOL = 6,
  KILN_F8_E4M3 = 10, /* the OCP encoding, which DLPack and PyTorch call e4m3fn */
  KILN_F8_E4M3FNUZ = 11,
  KILN_F8_E5M2 = 12,
  KILN_F8_E5M2FNUZ = 13
};

typedef struct kiln_dtype {
  uint8_t code;
  uint8_t bits;
  uint16_t lanes;
} kiln_dtype;

enum { KILN_MAX_RANK = 8 };

/* A borrowed view. Kiln keeps neither the struct nor its arrays after a call returns. */
typedef struct kiln_tensor {
  void* data;
  kiln_device device;
  int32_t ndim;
  kiln_dtype dtype;
  const int64_t* shape;
  const int64_t* strides; /* in elements; NULL means packed, row-major */
  uint64_t byte_offset;
} kiln_tensor;

/* ---- Devices ---- */

/* `name` is "cuda:N", "hip:N", "cpu", "cpu:wave64" or "cpu:sm_90a". NULL or "" means the first GPU, else the
 * CPU. */
KILN_API kiln_status kiln_device_find(const char* name, kiln_device* device);

/* The strings last as long as the process. */
typedef struct kiln_device_info {
  size_t size;
  const char* name;   /* "cuda:0" */
  const char* model;  /* "NVIDIA H200" */
  const char* target; /* "sm_90a", "gfx942:sramecc+:xnack-" */
  int32_t multiprocessors;
  int32_t wave_size;
} kiln_device_info;

KILN_API kiln_status kiln_device_describe(kiln_device device, kiln_device_info* info);

/* For programs that have no allocator of their own. All four may wait for the device. */
KILN_API kiln_status kiln_device_allocate(kiln_device device, size_t bytes, void** memory);
KILN_API void kiln_device_free(kiln_device device, void* memory);
/* To or from the host. Ordered after earlier work on `stream`, and complete on return. */
KILN_API kiln_status kiln_device_copy(kiln_device device, void* to, const void* from, size_t bytes,
                                      void* stream);
KILN_API kiln_status kiln_device_synchronize(kiln_device device, void* stream);

/* ---- The runtime: modules, compilers and the cache ---- */

typedef struct kiln_runtime kiln_runtime;

/* A NULL field falls back to its environment variable, and then to its default. */
typedef struct kiln_runtime_options {
  size_t size;
  const char* cache_dir;        /* KILN_CACHE_DIR */
  const char* cache_max_size;   /* KILN_CACHE_MAX_SIZE */
  const char* module_path;      /* KILN_MODULE_PATH */
  const char* bundles;          /* KILN_BUNDLES */
  const char* tuned;            /* KILN_TUNED */
  const char* jit;              /* KILN_JIT */
  const char* record;           /* KILN_RECORD */
  const char* nvrtc;            /* KILN_NVRTC */
  const char* hiprtc;           /* KILN_HIPRTC */
  const char* compile_timeout;  /* KILN_COMPILE_TIMEOUT */
  const char* lock_timeout;     /* KILN_LOCK_TIMEOUT */
  const char* log;              /* KILN_LOG; the level is the whole process's */
  const char* read_only_caches; /* KILN_READ_ONLY_CACHES */
  const char* remote_timeout;   /* KILN_REMOTE_TIMEOUT */
  const char* debug;            /* KILN_DEBUG */
} kiln_runtime_options;

/* `options` may be NULL. Touches no driver and no compiler. */
KILN_API kiln_status kiln_runtime_create(const kiln_runtime_options* options, kiln_runtime** runtime);

/* No call on it or its operators may be in progress. Work in the background is abandoned. Queued kernels and
 * captured graphs stay valid. */
KILN_API void kiln_runtime_destroy(kiln_runtime* runtime);

typedef struct kiln_source {
  const char* name;
  const char* text;
} kiln_source;

/* Adds a module from its JSON config and the files that names or includes. All are copied. */
KILN_API kiln_status kiln_runtime_add_module(kiln_runtime* runtime, const char* config,
                                             const kiln_source* sources, size_t source_count);

/* Reads the modules of KILN_MODULE_PATH again, with their sources. An operator that is open follows its
 * module, unless that now takes other arguments: open it again then. Bound calls and graphs keep their
 * kernels. If a config is broken, nothing changes. */
KILN_API kiln_status kiln_runtime_reload(kiln_runtime* runtime);

/* Starts loading kernels onto a device, in the background: those that a trace needs, compiled if need be, or
 * all of a bundle's that the device can run. */
KILN_API kiln_status kiln_runtime_preload(kiln_runtime* runtime, const char* trace_or_bundle,
                                          kiln_device device);

/* Waits for all work in the background, and reports the first failure in it since the last wait. Callbacks
 * have then heard of that work, unless one is stuck. */
KILN_API kiln_status kiln_runtime_wait(kiln_runtime* runtime);

/* What becomes of a call whose kernel has not been loaded yet. */
typedef enum kiln_freeze {
  KILN_THAWED = 0,
  KILN_FROZEN_COUNTING = 1, /* it is counted in `misses_while_frozen`, and goes on */
  KILN_FROZEN_REFUSING = 2  /* it is counted, and fails with KILN_NOT_PRECOMPILED */
} kiln_freeze;

KILN_API kiln_status kiln_runtime_freeze(kiln_runtime* runtime, kiln_freeze mode);

/* These count kernels, when they are first needed. A warm call counts nowhere. */
typedef struct kiln_stats {
  size_t size;
  uint64_t compiles;
  uint64_t disk_hits;
  double compile_seconds;
  uint64_t bundle_hits;
  uint64_t misses; /* in no bundle, cache or remote store, when first looked for */
  uint64_t misses_while_frozen;
  double cold_seconds; /* finding, waiting for, compiling and loading kernels, summed over threads */
  uint64_t remote_hits;
  uint64_t remote_failures; /* requests that failed, timed out or brought damaged bytes */
  uint64_t failed_compiles;
  uint64_t stand_in_calls; /* calls that ran on another kernel, with KILN_JIT=background */
} kiln_stats;

KILN_API kiln_status kiln_runtime_stats(const kiln_runtime* runtime, kiln_stats* stats);

/* The part of those that is one module's. */
KILN_API kiln_status kiln_runtime_module_stats(const kiln_runtime* runtime, const char* module,
                                               kiln_stats* stats);

/* ---- Operators ---- */

typedef struct kiln_op kiln_op;

typedef struct kiln_param {
  const char* name;
  int64_t value;
} kiln_param;

typedef struct kiln_op_options {
  size_t size;
  const char* variant;      /* run this one, or fail; NULL chooses */
  const kiln_param* params; /* values for `tune` parameters, in place of their defaults */
  size_t param_count;
} kiln_op_options;

/* `options` may be NULL. The runtime owns the operator; opening it again gives the same one. */
KILN_API kiln_status kiln_op_open(kiln_runtime* runtime, const char* module, const kiln_op_options* options,
                                  kiln_op** op);

/* An argument's position, and the number that stands for one of a `choice` argument's words. */
KILN_API kiln_status kiln_op_find_arg(const kiln_op* op, const char* name, size_t* position);
KILN_API kiln_status kiln_op_find_choice(const kiln_op* op, const char* name, const char* word,
                                         int64_t* value);

enum { KILN_ARG_DEFAULT = 0, KILN_ARG_TENSOR = 1, KILN_ARG_INT = 2, KILN_ARG_UINT = 3, KILN_ARG_FLOAT = 4 };

/* Booleans and choices are KILN_ARG_INT. KILN_ARG_DEFAULT takes the default, or omits an optional tensor. */
typedef struct kiln_arg {
  int32_t kind;
  union {
    const kiln_tensor* tensor;
    int64_t i;
    uint64_t u;
    double f;
  } value;
} kiln_arg;

typedef struct kiln_call_options {
  size_t size;
  void* stream;    /* a cudaStream_t or hipStream_t; NULL is the legacy default stream. The CPU ignores it */
  void* workspace; /* device memory aligned to 256 bytes, if kiln_op_query asks for any */
  size_t workspace_bytes;
} kiln_call_options;

/* Queues the operator on its tensors' device; on the CPU it runs before this returns. `args` are in the
 * config's order, and those past `count` take their defaults. `options` may be NULL.
 *
 * A call never synchronises or allocates device memory, and may be captured in a graph. The first one for a
 * kernel compiles or reads it; later ones take no lock and allocate nothing. */
KILN_API kiln_status kiln_op_call(kiln_op* op, const kiln_arg* args, size_t count,
                                  const kiln_call_options* options);

/* A call that is checked, compiled and loaded once, for loops that repeat it on the same memory. It keeps the
 * tensors' addresses, the scalars and the workspace; the stream is each launch's. It may outlive its runtime.
 */
typedef struct kiln_bound_call kiln_bound_call;

KILN_API kiln_status kiln_op_bind(kiln_op* op, const kiln_arg* args, size_t count,
                                  const kiln_call_options* options, kiln_bound_call** call);
KILN_API kiln_status kiln_bound_call_launch(const kiln_bound_call* call, void* stream);
KILN_API void kiln_bound_call_destroy(kiln_bound_call* call);

/* Compiles and loads what a call would run, without running it. */
KILN_API kiln_status kiln_op_prepare(kiln_op* op, const kiln_arg* args, size_t count);

/* The same, but returns at once. A call that comes before it is done waits for it. See kiln_runtime_wait. */
KILN_API kiln_status kiln_op_prepare_in_background(kiln_op* op, const kiln_arg* args, size_t count);

typedef struct kiln_call_info {
  size_t size;
  const char* variant; /* lasts as long as the runtime */
  size_t workspace_bytes;
} kiln_call_info;

/* Says what a call would run and need. Compiles nothing. */
KILN_API kiln_status kiln_op_query(kiln_op* op, const kiln_arg* args, size_t count, kiln_call_info* info);

/* ---- For bindings to other languages. The texts are valid until the calling thread asks for another. ----
 */

/* An array of the modules' names. Those whose configs are broken are left out. */
KILN_API kiln_status kiln_runtime_list_modules(kiln_runtime* runtime, const char** json);

/* The module's signature; docs/modules.md has the fields. */
KILN_API kiln_status kiln_op_describe(const kiln_op* op, const char** json);

typedef struct kiln_layout {
  size_t size;
  kiln_dtype dtype;
  const char* dtype_name; /* as in configs; lasts as long as the process */
  int32_t ndim;
  int64_t shape[KILN_MAX_RANK];
} kiln_layout;

/* What to allocate for the output at `position`, as the other arguments decide it. Any of those may be left
 * out, and of tensors only the types and shapes are read. */
KILN_API kiln_status kiln_op_output_layout(const kiln_op* op, const kiln_arg* args, size_t count,
                                           size_t position, kiln_layout* layout);

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*,performance-enum-size,readability-identifier-naming) */

#endif
