/* Compiled as C, to show that these headers are C. */
#include <kiln/deploy.h>
#include <kiln/kiln.h>
#include <kiln/remote.h>

int kiln_test_query_from_c(const char** message) {
  static const float values[2] = {0, 1};
  const int64_t shape[2] = {1, 2};
  const kiln_tensor logits = {(void*)values, {KILN_DEVICE_CPU, 0}, 2, {KILN_FLOAT, 32, 1}, shape, NULL, 0};
  const kiln_arg only = {KILN_ARG_TENSOR, {.tensor = &logits}};
  kiln_call_info info = {sizeof(info), NULL, 0};
  kiln_runtime* runtime = NULL;
  kiln_op* op = NULL;

  kiln_status status = kiln_runtime_create(NULL, &runtime);
  if (status == KILN_OK) status = kiln_op_open(runtime, "sample", NULL, &op);
  if (status == KILN_OK) status = kiln_op_query(op, &only, 1, &info);
  *message = kiln_last_error();
  kiln_runtime_destroy(runtime);
  return (int)status;
}
