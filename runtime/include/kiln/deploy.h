/* Warming up, precompiling, bundles and tuning: what the `kiln` command does, for a program.
 *
 * A list of strings ends with NULL, and may itself be NULL. Where `report` is not NULL, it is given the JSON
 * that the command prints with --json, or NULL if the work ended too early for that. The text is valid until
 * the calling thread asks for another report.
 */
#ifndef KILN_DEPLOY_H
#define KILN_DEPLOY_H

/* NOLINTBEGIN(modernize-*,readability-identifier-naming): this header is C. */
#include "kiln/kiln.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Some calls. With neither modules nor traces, they are every module's cases. */
typedef struct kiln_workload {
  size_t size;
  const char* const* modules;    /* their cases */
  const char* const* traces;     /* files that KILN_RECORD wrote */
  const char* const* settings;   /* as for --set: "N=4096", "M=1..8192" or "M=1,17" */
  const kiln_op_options* choice; /* a variant or parameters for the modules; may be NULL */
  int64_t generic;               /* unless it is 0, the calls go to the modules' generic forms */
} kiln_workload;

/* How long work is done. A NULL one takes the defaults. */
typedef struct kiln_task {
  size_t size;
  /* Called on the calling thread some 50 times a second, and with 1 at the end. It returns 0 to go on.
   * Otherwise the work fails with KILN_CANCELLED, and what it had compiled or tuned is kept for the next
   * time. May be NULL. */
  int (*progress)(void* user, double fraction_done);
  void* user;
  size_t jobs; /* compiles at once; 0 is one a core */
} kiln_task;

/* Starts loading the kernels of those calls onto a device, in the background, and compiles them side by side
 * if need be. See kiln_runtime_wait. */
KILN_API kiln_status kiln_runtime_warm_up(kiln_runtime* runtime, const kiln_workload* calls,
                                          kiln_device device);

/* Compiles into the cache, and adds to a bundle unless that is NULL. It needs no GPU. With no targets, it is
 * for the default device. If a kernel fails, the others are still built, and no bundle is written. */
KILN_API kiln_status kiln_precompile(kiln_runtime* runtime, const kiln_workload* calls,
                                     const char* const* targets, const char* bundle, const kiln_task* task,
                                     const char** report);

/* Fails with KILN_NOT_PRECOMPILED, and names the sizes, unless the bundle has every kernel that the calls
 * need. With neither modules nor traces, they are the cases of the bundle's modules. */
KILN_API kiln_status kiln_bundle_check(kiln_runtime* runtime, const char* bundle, const kiln_workload* calls,
                                       const char* const* targets, const char** report);

/* Adds the inputs' kernels and tuned rows to a bundle, which need not exist. */
KILN_API kiln_status kiln_bundle_merge(const char* const* inputs, const char* bundle, const char** report);

/* Likewise adds all that is in the runtime's cache folder, with the rows of KILN_TUNED. */
KILN_API kiln_status kiln_bundle_from_cache(kiln_runtime* runtime, const char* bundle, const char** report);

typedef struct kiln_tune_options {
  size_t size;
  const char* table;              /* the tuned table to write or resume; with NULL nothing is saved */
  const char* const* shape_lists; /* CSV files */
  const char* const* devices;     /* by default every GPU, else the CPU */
  const char* budget;             /* for each shape: "32" candidates, "30s" or "all" */
  double timeout;                 /* the seconds after which a candidate counts as hung; 0 lets Kiln judge */
  uint64_t seed;
  int64_t retune;       /* unless it is 0, shapes that have a row are tuned again */
  int64_t no_libraries; /* unless it is 0, the vendors' libraries are left out */
} kiln_tune_options;

/* Tunes the one module that `calls` names. Candidates run in another process, so it cannot be one that was
 * added from strings. A runtime reads its tables when it is made: name the table in a new one's `tuned`. */
KILN_API kiln_status kiln_tune(kiln_runtime* runtime, const kiln_workload* calls,
                               const kiln_tune_options* options, const kiln_task* task, const char** report);

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*,readability-identifier-naming) */

#endif
