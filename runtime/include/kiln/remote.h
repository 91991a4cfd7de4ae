/* A cache that many hosts share. Kiln has no network client: the program supplies these functions.
 *
 * Entries are code that Kiln will run, so whoever can write to the store can run code in every process that
 * reads it.
 */
#ifndef KILN_REMOTE_H
#define KILN_REMOTE_H

/* NOLINTBEGIN(modernize-*,performance-enum-size,readability-identifier-naming): this header is C. */
#include "kiln/monitor.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef enum kiln_remote_answer {
  KILN_REMOTE_NO = 0,
  KILN_REMOTE_YES = 1,
  KILN_REMOTE_FAILED = 2
} kiln_remote_answer;

/* Copies the bytes. */
typedef void (*kiln_remote_deliver)(void* receiver, const void* bytes, size_t size);

/* Each request has a thread of its own, and several may run at once. One that takes longer than
 * KILN_REMOTE_TIMEOUT counts as failed, and is left to finish. A name has only letters, digits and '/'. */
typedef struct kiln_remote_store {
  size_t size;
  void* user;

  /* Calls `deliver` once and answers yes, or answers no if there is no such entry. */
  kiln_remote_answer (*get)(void* user, const char* name, kiln_remote_deliver deliver, void* receiver);

  /* Stores an entry, in place of any of that name. NULL for a store that is only read. */
  kiln_remote_answer (*put)(void* user, const char* name, const void* bytes, size_t size);

  /* Answers yes to one process, and then no to all others for so many seconds; they wait for its entry. With
   * 0 seconds that process gives its claim up. If this is NULL, processes that miss at the same time all
   * compile. */
  kiln_remote_answer (*claim)(void* user, const char* name, double seconds);

  /* May be NULL. Called once the store has been replaced, or its runtime destroyed, and no request is
   * running. */
  kiln_release release;
} kiln_remote_store;

/* It is asked after the bundles and the caches, and is given what the runtime compiles. NULL removes it. If
 * this fails, `release` is not called. */
KILN_API kiln_status kiln_runtime_set_remote(kiln_runtime* runtime, const kiln_remote_store* store);

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*,performance-enum-size,readability-identifier-naming) */

#endif
