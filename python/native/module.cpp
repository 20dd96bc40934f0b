#include <sys/syscall.h>
#include <unistd.h>

#include <exception>

#include "bindings.h"
#include "warploom/c_api.h"
#include "warploom/error.h"

namespace warploom::python {
namespace {

const char* class_of(ErrorKind kind) {
  switch (kind) {
    case ErrorKind::invalid_argument: return "InvalidArgumentError";
    case ErrorKind::not_found: return "NotFoundError";
    case ErrorKind::bad_data: return "BadDataError";
    case ErrorKind::unsupported: return "UnsupportedError";
    case ErrorKind::io: return "FileError";
    case ErrorKind::network: return "NetworkError";
    case ErrorKind::device: return "DeviceError";
    case ErrorKind::out_of_memory: return "OutOfMemoryError";
    case ErrorKind::internal: break;
  }
  return "Error";
}

/// Messages quote paths and files, which need not be UTF-8.
nb::object decode(std::string_view text) {
  // NOLINTNEXTLINE(bugprone-suspicious-stringview-data-usage): the size follows it.
  return nb::steal(PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "replace"));
}

void translate(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Error& error) {
    const nb::object type = nb::module_::import_("warploom.errors").attr(class_of(error.kind()));
    PyErr_SetObject(type.ptr(), decode(error.what()).ptr());
  }
}

/// A Python that is exiting ends a daemon thread by unwinding it where it takes the GIL, which is
/// in functions that may not throw. The thread waits for the exit instead, as it does from
/// Python 3.14.
void park_daemon_threads_at_exit() {
  static const std::terminate_handler previous = std::set_terminate([] {
    const bool is_late_daemon = Py_IsInitialized() == 0 && syscall(SYS_gettid) != getpid();
    if (!is_late_daemon) previous();
    for (;;) pause();
  });
}

using OnWarning = std::function<void(nb::object)>;
using OnProgress = std::function<void(std::string_view, double, double)>;

Reporter make_reporter(OnWarning on_warning, OnProgress on_progress) {
  return {[warn = std::move(on_warning)](std::string_view text) {
            const nb::gil_scoped_acquire gil;
            warn(decode(text));
          },
          [report = std::move(on_progress)](const Progress& progress) {
            if (report) report(progress.task, progress.done, progress.total);
          }};
}

}  // namespace
}  // namespace warploom::python

NB_MODULE(_native, module) {
  using namespace warploom::python;
  // Models hold callbacks, and may well be alive at exit.
  nb::set_leak_warnings(false);
  park_daemon_threads_at_exit();
  nb::register_exception_translator(translate);
  module.attr("version") = warploom_version();
  nb::class_<warploom::Reporter>(module, "Reporter");  // NOLINT(bugprone-unused-raii)
  module.def("reporter", make_reporter, "on_warning"_a, "on_progress"_a.none());
  bind_graphs(module);
  bind_arrays(module);
  bind_functions(module);
  bind_calls(module);
  bind_runtime(module);
  bind_pipelines(module);
  bind_segmentation(module);
  bind_embeddings(module);
}
