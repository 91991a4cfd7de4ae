/* For bindings to languages that handle signals between their own steps, as Python does Ctrl-C. */
#ifndef KILN_INTERRUPT_H
#define KILN_INTERRUPT_H

/* NOLINTBEGIN(modernize-*,readability-identifier-naming): this header is C. */
#include "kiln/kiln.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Returns 0 to go on waiting. */
typedef int (*kiln_interrupt_check)(void);

/* Any thread that waits for a kernel, Kiln's own too, calls `check` some 50 times a second. If it says to
 * stop, that thread's call fails with KILN_COMPILE_FAILED, and may be made again. A warm call never asks.
 * There is one check for the process, and NULL removes it. */
KILN_API void kiln_set_interrupt_check(kiln_interrupt_check check);

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*,readability-identifier-naming) */

#endif
