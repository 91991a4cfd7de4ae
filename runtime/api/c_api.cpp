// The C entry points of kiln/kiln.h and kiln/interrupt.h.
#include "runtime/api/boundary.hpp"
#include "runtime/base/interrupt.hpp"
#include "runtime/base/text.hpp"
#include "runtime/dispatch/calls.hpp"

namespace {

using namespace kiln::core;
using kiln::core::unwrap;

const Runtime& unwrap(const kiln_runtime* runtime) {
  return *reinterpret_cast<const Runtime*>(non_null(runtime, "runtime"));
}
Operator& unwrap(kiln_op* op) { return reinterpret_cast<Operator*>(non_null(op, "op"))->latest(); }

}  // namespace

const char* kiln_version(void) { return KILN_VERSION; }

const char* kiln_last_error(void) { return last_error().c_str(); }

void kiln_set_interrupt_check(kiln_interrupt_check check) { set_interrupt_check(check); }

kiln_status kiln_device_find(const char* name, kiln_device* device) {
  return guarded([&] { *non_null(device, "device") = device_named(name != nullptr ? name : "").facts().id; });
}

kiln_status kiln_device_describe(kiln_device device, kiln_device_info* info) {
  return guarded([&] {
    const DeviceFacts& facts = device_with_id(device).facts();
    write_sized(info, {0, facts.name.c_str(), facts.model.c_str(), facts.target.name.c_str(),
                       facts.multiprocessors, facts.target.wave_size});
  });
}

kiln_status kiln_device_allocate(kiln_device device, size_t bytes, void** memory) {
  return guarded([&] {
    non_null(memory, "memory");
    *memory = device_with_id(device).allocate(bytes);
  });
}

void kiln_device_free(kiln_device device, void* memory) {
  if (memory != nullptr) guarded([&] { device_with_id(device).release(memory); });
}

kiln_status kiln_device_copy(kiln_device device, void* to, const void* from, size_t bytes, void* stream) {
  return guarded([&] {
    if (bytes > 0) device_with_id(device).copy(non_null(to, "to"), non_null(from, "from"), bytes, stream);
  });
}

kiln_status kiln_device_synchronize(kiln_device device, void* stream) {
  return guarded([&] { device_with_id(device).synchronize(stream); });
}

kiln_status kiln_runtime_create(const kiln_runtime_options* options, kiln_runtime** runtime) {
  return guarded([&] {
    non_null(runtime, "runtime");
    *runtime = reinterpret_cast<kiln_runtime*>(std::make_unique<Runtime>(read_sized(options)).release());
  });
}

// exit() destroys a static runtime whatever other threads are doing. One that waits for a compile will use it
// again.
void kiln_runtime_destroy(kiln_runtime* runtime) {
  if (runtime != nullptr && unwrap(runtime).services().callers_waiting == 0) delete &unwrap(runtime);
}

kiln_status kiln_runtime_preload(kiln_runtime* runtime, const char* trace_or_bundle, kiln_device device) {
  return guarded([&] {
    const std::string path = non_null(trace_or_bundle, "trace_or_bundle");
    Bundle::is_one(InputFile::open_existing(path))
        ? unwrap(runtime).preload_bundle(path, device_with_id(device))
        : warm_up(unwrap(runtime), {.traces = {path}}, device_with_id(device));
  });
}

kiln_status kiln_runtime_reload(kiln_runtime* runtime) {
  return guarded([&] { unwrap(runtime).reload(); });
}

kiln_status kiln_runtime_wait(kiln_runtime* runtime) {
  return guarded([&] { unwrap(runtime).wait(); });
}

kiln_status kiln_runtime_freeze(kiln_runtime* runtime, kiln_freeze mode) {
  return guarded([&] {
    if (mode > KILN_FROZEN_REFUSING)
      fail(KILN_INVALID_ARGUMENT, "{} is no kiln_freeze", static_cast<int>(mode));
    unwrap(runtime).store().freeze(mode);
  });
}

kiln_status kiln_runtime_add_module(kiln_runtime* runtime, const char* config, const kiln_source* sources,
                                    size_t source_count) {
  return guarded([&] {
    std::vector<SourceFile> files;
    for (const kiln_source& source : array_of(sources, source_count, "sources")) {
      const std::string name = normal_path(non_null(source.name, "a source's name"));
      if (find_named(files, name) != nullptr) fail(KILN_INVALID_ARGUMENT, "two sources are named '{}'", name);
      files.push_back({name, non_null(source.text, "a source's text")});
    }
    unwrap(runtime).modules().add(non_null(config, "config"), SourceTree(std::move(files)));
  });
}

kiln_status kiln_runtime_stats(const kiln_runtime* runtime, kiln_stats* stats) {
  return guarded([&] { write_sized(stats, unwrap(runtime).store().stats()); });
}

kiln_status kiln_runtime_module_stats(const kiln_runtime* runtime, const char* module, kiln_stats* stats) {
  return guarded([&] {
    const Module& known = unwrap(runtime).modules().find(non_null(module, "module"));
    write_sized(stats, unwrap(runtime).store().stats(known.name_in_config()));
  });
}

kiln_status kiln_op_open(kiln_runtime* runtime, const char* module, const kiln_op_options* options,
                         kiln_op** op) {
  return guarded([&] {
    *non_null(op, "op") =
        reinterpret_cast<kiln_op*>(&unwrap(runtime).open(non_null(module, "module"), overrides_in(options)));
  });
}

kiln_status kiln_op_find_arg(const kiln_op* op, const char* name, size_t* position) {
  return guarded(
      [&] { *non_null(position, "position") = module_of(op).position_of(non_null(name, "name")); });
}

kiln_status kiln_op_find_choice(const kiln_op* op, const char* name, const char* word, int64_t* value) {
  return guarded([&] {
    const Module& module = module_of(op);
    const Argument& argument = module.args[module.position_of(non_null(name, "name"))];
    if (argument.choices.empty())
      fail(KILN_INVALID_ARGUMENT, "'{}' is not a choice: {}", name, argument.describe());
    *non_null(value, "value") = argument.parse(non_null(word, "word")).value.i;
  });
}

[[gnu::hot]] kiln_status kiln_op_call(kiln_op* op, const kiln_arg* args, size_t count,
                                      const kiln_call_options* options) {
  return guarded([&] {
    // Copying options that the caller has only just written would wait for those stores.
    const bool is_whole = options != nullptr && options->size == sizeof(*options);
    kiln_call_options padded;
    unwrap(op).call(array_of(args, count, "args"), is_whole ? * options : padded = read_sized(options));
  });
}

kiln_status kiln_op_bind(kiln_op* op, const kiln_arg* args, size_t count, const kiln_call_options* options,
                         kiln_bound_call** call) {
  return guarded([&] {
    non_null(call, "call");
    *call = reinterpret_cast<kiln_bound_call*>(
        unwrap(op).bind(array_of(args, count, "args"), read_sized(options)).release());
  });
}

[[gnu::hot]] kiln_status kiln_bound_call_launch(const kiln_bound_call* call, void* stream) {
  return guarded([&] { reinterpret_cast<const BoundCall*>(non_null(call, "call"))->launch(stream); });
}

void kiln_bound_call_destroy(kiln_bound_call* call) { delete reinterpret_cast<BoundCall*>(call); }

kiln_status kiln_op_prepare(kiln_op* op, const kiln_arg* args, size_t count) {
  return guarded([&] { unwrap(op).prepare(array_of(args, count, "args")); });
}

kiln_status kiln_op_prepare_in_background(kiln_op* op, const kiln_arg* args, size_t count) {
  return guarded([&] { unwrap(op).prepare_in_background(array_of(args, count, "args")); });
}

kiln_status kiln_op_query(kiln_op* op, const kiln_arg* args, size_t count, kiln_call_info* info) {
  return guarded([&] {
    const Operator::CallInfo outlook = unwrap(op).query(array_of(args, count, "args"));
    write_sized(info, {0, outlook.variant.name.c_str(), outlook.workspace_bytes});
  });
}
