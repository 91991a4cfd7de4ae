/* Watching a program that serves: Kiln's log, and an event for each miss, compile and load.
 *
 * A callback runs on a thread of Kiln's own, one message at a time and in order, while no lock is held. So it
 * may block, or call into Kiln. What it is given lasts until it returns. `release` may be NULL. It is called
 * with `user` once the callback has been replaced and will not run again, which may be after its runtime is
 * gone.
 */
#ifndef KILN_MONITOR_H
#define KILN_MONITOR_H

/* NOLINTBEGIN(modernize-*,performance-enum-size,readability-identifier-naming): this header is C. */
#include "kiln/kiln.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef void (*kiln_release)(void* user);

typedef enum kiln_log_level {
  KILN_LOG_DEBUG = 0,
  KILN_LOG_INFO = 1,
  KILN_LOG_WARN = 2,
  KILN_LOG_ERROR = 3
} kiln_log_level;

typedef void (*kiln_log_callback)(void* user, kiln_log_level level, const char* message);

/* Takes the place of standard error, for the lines that KILN_LOG lets through. There is one for the process,
 * and NULL removes it. While 10,000 lines are waiting for it, further ones go to standard error. */
KILN_API kiln_status kiln_set_log_callback(kiln_log_callback callback, void* user, kiln_release release);

/* Takes the words of KILN_LOG, for the whole process. */
KILN_API kiln_status kiln_set_log_level(const char* level);

/* Gives the callback up to a second to hear of the lines that are waiting. */
KILN_API void kiln_flush_log(void);

typedef enum kiln_event_kind {
  KILN_EVENT_MISS = 0,    /* no bundle, cache or remote store has the kernel */
  KILN_EVENT_COMPILE = 1, /* it was compiled */
  KILN_EVENT_LOAD = 2,    /* it is on the device */
  KILN_EVENT_FAILURE = 3  /* it did not compile */
} kiln_event_kind;

/* No string is NULL. */
typedef struct kiln_event {
  size_t size;
  kiln_event_kind kind;
  const char* module;
  const char* variant;
  const char* target;
  const char*
      shape; /* the first call that needed it, as "T=bf16 M=17 N=4096"; empty for a preloaded bundle's */
  const char* key;     /* as `kiln cache show` takes it */
  const char* layer;   /* of a load: "bundle", "read-only cache", "cache", "remote" or "compiler" */
  const char* message; /* of a failure */
  double seconds;      /* of the search, the compile, or all that it took to load */
  uint64_t dropped;    /* the events that were lost before this one, since 10,000 were waiting */
} kiln_event;

typedef void (*kiln_event_callback)(void* user, const kiln_event* event);

/* There is one for each runtime, and NULL removes it. A warm call makes no event. None begins once
 * the runtime is destroyed; one that is running then is waited for, but only for a second. */
KILN_API kiln_status kiln_runtime_set_event_callback(kiln_runtime* runtime, kiln_event_callback callback,
                                                     void* user, kiln_release release);

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*,performance-enum-size,readability-identifier-naming) */

#endif
