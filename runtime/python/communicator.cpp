// kiln/collectives.h, with arrays for tensors.
#include "runtime/python/communicator.hpp"

#include <nanobind/stl/map.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>

#include <cstring>
#include <exception>

#include "kiln/collectives.h"
#include "runtime/python/call.hpp"
#include "runtime/python/runtime.hpp"

namespace kiln::python {
namespace {

class Communicator {
 public:
  // The stream or None, a kiln_path, and whether an output was allocated for the call.
  using How = std::tuple<nb::object, std::int32_t, bool>;

  // `all_gather` takes this rank's bytes, and returns those of all ranks, joined.
  Communicator(const Runtime& runtime, const std::string& device, std::int32_t rank, std::int32_t world_size,
               nb::object all_gather, std::size_t heap_bytes, double timeout_seconds, std::int32_t blocks,
               const Texts& texts)
      : all_gather_(std::move(all_gather)), world_size_(world_size) {
    const auto text = [&](const char* name) {
      return texts.contains(name) ? texts.at(name).c_str() : nullptr;
    };
    const kiln_comm_options options{
        sizeof(options),  device_named(device), rank, world_size,      gather_on_host, this,
        nullptr,          heap_bytes,           0,    timeout_seconds, blocks,         text("one_shot_max"),
        text("peer_max"), text("nccl")};
    run([&] {
      kiln_comm* comm = nullptr;
      const kiln_status status = kiln_comm_create(runtime.handle(), &options, &comm);
      comm_.reset(comm);
      return status;
    });
  }

  nb::dict describe() const {
    kiln_comm_info info{};
    info.size = sizeof(info);
    check(kiln_comm_describe(comm_.get(), &info));
    const auto reason = [](const char* why) { return why != nullptr ? nb::cast(why) : nb::none(); };
    nb::dict named;
    named["blocks"] = info.blocks;
    named["one_shot_max"] = info.one_shot_max;
    named["peer_max"] = info.peer_max;
    named["why_no_peer_memory"] = reason(info.why_no_peer_memory);
    named["why_no_nccl"] = reason(info.why_no_nccl);
    return named;
  }

  int path_for(std::size_t bytes) const {
    kiln_path path = KILN_PATH_AUTO;
    check(kiln_comm_path(comm_.get(), bytes, &path));
    return path;
  }

  void synchronize(nb::handle stream) {
    void* const handle = stream.is_none() ? latest_stream_ : handle_of(stream);
    run([&] { return kiln_comm_synchronize(comm_.get(), handle); });
  }

  void close() {
    run([&] { return kiln_comm_close(comm_.get()); });
  }

  template <auto Collective>
  void from_x_to_y(const How& how, const nb::args& arrays) {
    queue(how, arrays, std::array{"x", "y"}, 1, [&](const auto& tensors, const kiln_comm_call& call) {
      return Collective(comm_.get(), tensors[0], tensors[1], &call);
    });
  }

  void all_to_all(const How& how, const nb::args& arrays) {
    queue(how, arrays, std::array{"send", "send_counts", "receive", "receive_counts"}, 2,
          [&](const auto& tensors, const kiln_comm_call& call) {
            return kiln_comm_all_to_all(comm_.get(), tensors[0], tensors[1], tensors[2], tensors[3], &call);
          });
  }

  void send_receive(const How& how, std::int32_t to, std::int32_t source, const nb::args& arrays) {
    queue(how, arrays, std::array{"x", "y"}, 1, [&](const auto& tensors, const kiln_comm_call& call) {
      return kiln_comm_send_receive(comm_.get(), tensors[0], to, tensors[1], source, &call);
    });
  }

  void dispatch(const How& how, std::int32_t experts, const nb::args& arrays) {
    queue(how, arrays, std::array{"x", "ids", "weights", "all_x", "all_ids", "all_weights"}, 3,
          [&](const auto& tensors, const kiln_comm_call& call) {
            const kiln_routed_tokens own{sizeof(own), tensors[0], tensors[1], tensors[2]},
                all{sizeof(all), tensors[3], tensors[4], tensors[5]};
            return kiln_comm_dispatch(comm_.get(), &own, experts, &all, &call);
          });
  }

  void combine(const How& how, std::int32_t experts, const nb::args& arrays) {
    queue(how, arrays, std::array{"outputs", "all_ids", "y"}, 2,
          [&](const auto& tensors, const kiln_comm_call& call) {
            return kiln_comm_combine(comm_.get(), tensors[0], tensors[1], experts, tensors[2], &call);
          });
  }

  nb::object all_reduce_rmsnorm(const How& how, const Op& rmsnorm, nb::handle out_dtype,
                                const nb::args& values) {
    Call call(rmsnorm, values);
    call.take_arrays(std::get<0>(how), out_dtype, true);
    const kiln_comm_call options = call_on(call.stream(), how);
    run([&] {
      return kiln_comm_all_reduce_rmsnorm(comm_.get(), call.args().data(), call.args().size(), &options);
    });
    return call.outputs();
  }

 private:
  // The first so many arrays are read, and the rest written. None becomes a null tensor.
  template <std::size_t Count, class Collective>
  void queue(const How& how, const nb::args& given, const std::array<const char*, Count>& names,
             std::size_t inputs, const Collective& collective) {
    if (given.size() != Count) raise(KILN_INVALID_ARGUMENT, "give every array");
    const auto& [stream, path, has_allocated] = how;
    std::array<Array, Count> arrays;
    std::array<const kiln_tensor*, Count> tensors{};
    for (std::size_t i = 0; i < Count; ++i) {
      if (given[i].is_none()) continue;
      arrays[i].open(given[i], names[i], i >= inputs);
      tensors[i] = &arrays[i].tensor();
    }
    const Array::Place place = Array::place(arrays, stream);
    if (has_allocated && !stream.is_none()) require_current(place, "an output");
    const kiln_comm_call call = call_on(place.stream, how);
    run([&] { return collective(tensors, call); });
  }

  kiln_comm_call call_on(void* stream, const How& how) {
    latest_stream_ = stream;
    return {sizeof(kiln_comm_call), stream, std::get<1>(how), 0};
  }

  // The library takes one thread at a time, and without the GIL nothing else would see to that.
  template <class Action>
  void run(const Action& action) {
    if (std::exchange(is_busy_, true))
      raise(KILN_INVALID_ARGUMENT, "the communicator is in another call; use it from one thread at a time");
    try {
      check_without_gil(action);
    } catch (...) {
      is_busy_ = false;
      // What the callback raised says more than the library's word that it failed.
      if (raised_) std::rethrow_exception(std::exchange(raised_, nullptr));
      throw;
    }
    is_busy_ = false;
  }

  static int gather_on_host(void* context, const void* mine, void* all, std::size_t bytes) {
    PyThreadState* const thread = std::exchange(waiting_thread, nullptr);
    take_gil_or_sleep_for_good(thread);
    const bool has_gathered = static_cast<Communicator*>(context)->gather(mine, all, bytes);
    waiting_thread = PyEval_SaveThread();
    return has_gathered ? 0 : 1;
  }

  bool gather(const void* mine, void* all, std::size_t bytes) {
    // After Ctrl-C has ended a compile, its exception waits while the other ranks are told.
    const nb::error_scope waiting;
    try {
      const nb::bytes joined(all_gather_(nb::bytes(mine, bytes)));
      if (joined.size() != bytes * world_size_) {
        raise(KILN_INVALID_ARGUMENT, "'all_gather' must return what each of the " +
                                         std::to_string(world_size_) +
                                         " ranks gave it, but its result is of another size");
      }
      std::memcpy(all, joined.data(), joined.size());
      return true;
    } catch (const std::exception&) {
      raised_ = std::current_exception();
      return false;
    }
  }

  nb::object all_gather_;
  std::size_t world_size_;
  std::exception_ptr raised_;
  bool is_busy_ = false;
  void* latest_stream_ = nullptr;
  std::unique_ptr<kiln_comm, decltype(&kiln_comm_destroy)> comm_{nullptr, kiln_comm_destroy};
};

}  // namespace

void define_communicator(nb::module_& module) {
  using namespace nb::literals;
  nb::class_<Communicator>(module, "Communicator")
      .def(nb::init<const Runtime&, const std::string&, std::int32_t, std::int32_t, nb::object, std::size_t,
                    double, std::int32_t, const Texts&>(),
           nb::keep_alive<1, 2>())
      .def("describe", &Communicator::describe)
      .def("path_for", &Communicator::path_for)
      .def("synchronize", &Communicator::synchronize, "stream"_a.none())
      .def("close", &Communicator::close)
      .def("all_reduce", &Communicator::from_x_to_y<kiln_comm_all_reduce>)
      .def("reduce_scatter", &Communicator::from_x_to_y<kiln_comm_reduce_scatter>)
      .def("all_gather", &Communicator::from_x_to_y<kiln_comm_all_gather>)
      .def("all_to_all", &Communicator::all_to_all)
      .def("send_receive", &Communicator::send_receive)
      .def("dispatch", &Communicator::dispatch)
      .def("combine", &Communicator::combine)
      .def("all_reduce_rmsnorm", &Communicator::all_reduce_rmsnorm, "how"_a, "rmsnorm"_a,
           "out_dtype"_a.none(), "values"_a);
}

}  // namespace kiln::python
