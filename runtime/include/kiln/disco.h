/* DISCO, the discrete-continuous convolution on the sphere. docs/disco.md has the rules. */
#ifndef KILN_DISCO_H
#define KILN_DISCO_H

/* NOLINTBEGIN(modernize-*,readability-identifier-naming): this header is C. */
#include "kiln/kiln.h"

#ifdef __cplusplus
extern "C" {
#endif

/* "In" and "out" are the sides of the contraction, also for a transposed layer, which runs from out to in. A
 * NULL takes the default, which for a word is the first listed. */
typedef struct kiln_disco_filter {
  size_t size;
  int32_t nlat_in, nlon_in, nlat_out, nlon_out;
  const char* grid_in;        /* "equiangular", "legendre-gauss" or "lobatto" */
  const char* grid_out;       /* likewise */
  const char* basis;          /* "piecewise linear", "harmonic", "morlet" or "zernike" */
  int32_t kernel_shape[2];    /* the second may be 0, for a lone number */
  const char* norm_mode;      /* "nodal", "none", "mean", "support", "geometric" or "modal" */
  const double* theta_cutoff; /* in radians; by default pi / (nlat_out - 1) */
  int32_t transposed;         /* normalise for a transposed layer */
  int32_t reserved;           /* zero */
} kiln_disco_filter;

/* A sparse psi on the host. Entries may come in any order, and repeats add up. */
typedef struct kiln_disco_psi {
  size_t size;
  int32_t kernel_size, nlat_in, nlon_in, nlat_out, nlon_out;
  size_t count;
  const int32_t* ker;
  const int32_t* row;
  const int32_t* col; /* input row * nlon_in + input longitude */
  const double* val;
} kiln_disco_psi;

/* Its entries are sorted by ker, row and col. Destroy only one that was made here. */
KILN_API kiln_status kiln_disco_psi_create(const kiln_disco_filter* filter, const kiln_disco_psi** psi);
KILN_API void kiln_disco_psi_destroy(const kiln_disco_psi* psi);

/* A psi, laid out on one device for one type. It never changes, so any number of threads may use it. */
typedef struct kiln_disco_plan kiln_disco_plan;

typedef struct kiln_disco_plan_options {
  size_t size;
  kiln_device device;
  kiln_dtype dtype;
  size_t piece_bytes;  /* how much of the contraction's result a layer keeps at once; 0 is 512 MiB */
  const char* variant; /* run this one, or fail; NULL chooses */
} kiln_disco_plan_options;

/* Allocates on the device, and waits for it. It keeps nothing of `psi`. Use it only while the runtime lasts,
 * and destroy it only once its work is done. */
KILN_API kiln_status kiln_disco_plan_create(kiln_runtime* runtime, const kiln_disco_psi* psi,
                                            const kiln_disco_plan_options* options, kiln_disco_plan** plan);
KILN_API void kiln_disco_plan_destroy(kiln_disco_plan* plan);

/* x is [B, C, nlat_in, nlon_in], and y [B, C, kernel_size, nlat_out, nlon_out]. They behave as kiln_op_call
 * does, and need no workspace. */
KILN_API kiln_status kiln_disco_contract(const kiln_disco_plan* plan, const kiln_tensor* x,
                                         const kiln_tensor* y, const kiln_call_options* options);
KILN_API kiln_status kiln_disco_contract_adjoint(const kiln_disco_plan* plan, const kiln_tensor* grad_y,
                                                 const kiln_tensor* grad_x, const kiln_call_options* options);

/* The arguments that follow those two tensors in the module disco_contract, or disco_contract_adjoint: to
 * bind or prepare a call, or to set its parameters. They last as long as the plan. */
KILN_API kiln_status kiln_disco_plan_args(const kiln_disco_plan* plan, int32_t adjoint, const kiln_arg** args,
                                          size_t* count);

/* A layer overwrites each of `output` and the last three that is not NULL, and they may share memory with
 * nothing else. The shapes give the number of groups. */
typedef struct kiln_disco_layer_call {
  size_t size;
  int32_t transposed;
  const kiln_tensor* input;  /* [B, Cin, nlat, nlon] */
  const kiln_tensor* weight; /* [Cout, Cin / groups, kernel_size] */
  const kiln_tensor* bias;   /* [Cout], or NULL */
  const kiln_tensor* output; /* [B, Cout, nlat, nlon], on the other grid */
  const kiln_tensor* grad_output;
  const kiln_tensor* grad_input;
  const kiln_tensor* grad_weight;
  const kiln_tensor* grad_bias;
} kiln_disco_layer_call;

KILN_API kiln_status kiln_disco_layer_workspace(const kiln_disco_plan* plan,
                                                const kiln_disco_layer_call* call, size_t* bytes);
KILN_API kiln_status kiln_disco_layer(const kiln_disco_plan* plan, const kiln_disco_layer_call* call,
                                      const kiln_call_options* options);

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*,readability-identifier-naming) */

#endif
