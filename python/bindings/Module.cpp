// The extension module `llvmjit._C`.

#include "Variants.h"
#include "llvmjit/Capture/Bindings.h"
#include "llvmjit/Jit/Ptx.h"
#include "llvmjit/Record/Recorder.h"
#include "llvmjit/Runtime/Buffers.h"
#include "llvmjit/Runtime/Stats.h"
#include "llvmjit/Support/Log.h"

#include <pybind11/stl.h>
#include <torch/csrc/Exceptions.h>

namespace py = pybind11;
using namespace llvmjit;
using namespace pybind11::literals;

PYBIND11_MODULE(_C, module) {
  Recorder::bind(module);
  capture::bind(module);

  using Outcome = RecordedFunction::Outcome;
  py::enum_<Outcome>(module, "Miss")
      .value("NO_VARIANT", Outcome::Mismatch)
      .value("RAISES", Outcome::Raises)
      .value("OVERLAP", Outcome::Overlap);
  py::class_<Variants>(module, "Variants")
      .def(py::init())
      .def("add", &Variants::add)
      // LibTorch's errors and warnings become the Python ones that eager raises.
      .def("run", torch::wrap_pybind_function(
                      [](Variants &self, const py::tuple &args) { return self.run(args); }))
      .def("__len__", &Variants::size);

  module.def("generate_ptx", generatePtx, py::call_guard<py::gil_scoped_release>());
  module.def("recording_obstacle", [] { return Ambient::current().obstacle(); });
  module.def("count_fallback", [](const std::string &reason) {
    ++Stats::get().fallbacks;
    log(LogTopic::Fallbacks, reason);
  });
  module.def("count_graph_break", [] { ++Stats::get().graphBreaks; });
  module.def("log_recompile", [](const std::string &message) { log(LogTopic::Guards, message); });
  module.def("stats", [] {
    const Stats &stats = Stats::get();
    return py::dict("graphs"_a = stats.graphs, "graph_runs"_a = stats.graphRuns,
                    "graph_breaks"_a = stats.graphBreaks, "fallbacks"_a = stats.fallbacks,
                    "kernels"_a = stats.kernels, "cache_hits"_a = stats.cacheHits,
                    "library_ops"_a = stats.libraryOps);
  });
  module.def("reset", [] {
    Resettable::resetAll();
    releaseCachedBuffers();
    Stats::get() = {};
  });
}
