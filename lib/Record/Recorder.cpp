// A recording as Python sees it: arguments in, calls, results out.

#include "llvmjit/Record/Recorder.h"

#include "Derive.h"
#include "llvmjit/Record/Recording.h"
#include "llvmjit/Record/SymbolicNumber.h"

#include <ATen/ScalarOps.h>
#include <pybind11/stl.h>
#include <torch/csrc/Exceptions.h>
#include <torch/csrc/autograd/python_variable.h>
#include <torch/csrc/utils/pybind.h>

namespace py = pybind11;

namespace llvmjit {
namespace {

const TracedTensor *tracedIn(py::handle object) {
  return THPVariable_Check(object.ptr()) ? TracedTensor::of(THPVariable_Unpack(object.ptr()))
                                         : nullptr;
}

/// Whether a result is the same immutable value in every call that passes the guards.
bool isConstant(py::handle object) {
  PyObject *raw = object.ptr();
  if (PyTuple_Check(raw))
    return std::all_of(object.begin(), object.end(), isConstant);
  py::module_ torch = py::module_::import("torch");
  return object.is_none() || PyLong_Check(raw) || PyFloat_Check(raw) || PyUnicode_Check(raw) ||
         py::isinstance(object, torch.attr("dtype")) ||
         py::isinstance(object, torch.attr("device"));
}

/// Whether autograd knows `real` as a view of the tensor whose memory it has. It does not if an
/// input was detached on the way.
bool isViewOfBase(const Recording &recording, const Argument &result, const at::Tensor &real) {
  if (!real.defined() || !real.is_view())
    return false;
  std::optional<unsigned> input = recording.builder->inputOf(*tensorIdOf(result));
  if (!input)
    return true;
  at::Tensor viewed(recording.inputSamples[*input].tensor.lock());
  return !viewed.defined() || real._base().is_same(viewed.is_view() ? viewed._base() : viewed);
}

} // namespace

Recorder::Recorder(GraphBuilder::Options options)
    : recording(std::make_shared<Recording>(options)) {
  if (const char *obstacle = recording->signature.ambient.obstacle())
    recording->giveUp(obstacle);
}

const std::optional<std::string> &Recorder::failure() const { return recording->failure; }

bool Recorder::failedInternally() const { return recording->failedInternally; }

py::object Recorder::addTensor(py::handle tensor, const Variation &variation) {
  const auto &sizeNames = variation.first;
  auto result = py::reinterpret_borrow<py::object>(tensor);
  recording->attempt([&] {
    if (!THPVariable_CheckExact(tensor.ptr()))
      throw Uncompilable(std::string("it takes a ") + Py_TYPE(tensor.ptr())->tp_name +
                         ", a subclass of Tensor");
    const at::Tensor &real = THPVariable_Unpack(tensor.ptr());
    requireOrdinary(real);
    SizeEnv &env = recording->builder->sizes();
    Exprs sizes(real.sizes().begin(), real.sizes().end());
    for (size_t dim = 0; dim < sizes.size() && sizes.size() == sizeNames.size(); ++dim) {
      if (!sizeNames[dim])
        continue;
      int64_t now = sizes[dim].constantTerm();
      Expr &named = namedSymbols[*sizeNames[dim]];
      sizes[dim] = named = env.hint(named) == now ? named : env.addSize(now);
    }
    unsigned id = recording->addInput(real, sizes, variation.second);
    if (py::type::handle_of(tensor).ptr() == ParameterClass)
      recording->builder->markWeight(id);
    result = py::cast(recording->trace(real, id));
  });
  parameters.push_back({RecordedFunction::Kind::Tensor});
  return result;
}

py::object Recorder::addInteger(int64_t value, const std::string &name) {
  SizeEnv &env = recording->builder->sizes();
  auto named = namedSymbols.find(name);
  bool isKnown = named != namedSymbols.end() && env.hint(named->second) == value;
  Expr integer = isKnown ? named->second : env.addInteger(value);
  recording->signature.integers.push_back(integer);
  parameters.push_back({RecordedFunction::Kind::Integer});
  return SymbolicNumber(recording->builder, integer).toPython();
}

py::object Recorder::addReal(double value) {
  unsigned holder = recording->addInput(c10::scalar_to_tensor(value), {}, false);
  Argument item = recording->builder->readItem(holder, {value});
  parameters.push_back({RecordedFunction::Kind::Real});
  return SymbolicNumber(recording->builder, SymbolicNumber::Real{item, value, {{item, value}}})
      .toPython();
}

py::list Recorder::addArguments(const py::tuple &args, const std::vector<Variation> &variations) {
  using Kind = RecordedFunction::Kind;
  py::list standIns(args);
  // Tensors first, so that an integer with the name of a size is that size.
  for (size_t number = 0; number < args.size(); ++number)
    if (THPVariable_Check(args[number].ptr()))
      standIns[number] = addTensor(args[number], variations.at(number));
  std::vector<RecordedFunction::Parameter> inOrder;
  for (size_t number = 0; number < args.size(); ++number) {
    py::object argument = args[number];
    const auto &names = variations.at(number).first;
    if (THPVariable_Check(argument.ptr())) {
      inOrder.push_back({Kind::Tensor});
    } else if (PyLong_CheckExact(argument.ptr()) && names.size() == 1 && names.front() &&
               argument.attr("bit_length")().cast<int>() < maxIntegerBits) {
      standIns[number] = addInteger(argument.cast<int64_t>(), *names.front());
      inOrder.push_back({Kind::Integer});
    } else {
      if (!isConstant(argument))
        recording->giveUp(std::string("it takes a ") + Py_TYPE(argument.ptr())->tp_name);
      inOrder.push_back({Kind::Constant, argument});
    }
  }
  parameters = std::move(inOrder);
  return standIns;
}

py::object Recorder::unwrap(py::handle value) const {
  if (const TracedTensor *traced = tracedIn(value)) {
    // `requires_grad_` and the factories' `requires_grad` set the flag without an operator.
    if (traced->requires_grad() != traced->real.requires_grad() && traced->real.is_leaf() &&
        !traced->real.is_view() && !traced->real.is_inference()) {
      traced->real.set_requires_grad(traced->requires_grad());
      recording->giveUp("it sets requires_grad");
    }
    return py::cast(traced->real);
  }
  if (const SymbolicNumber *number = SymbolicNumber::of(value))
    return number->hint();
  PyObject *raw = value.ptr();
  if (PySlice_Check(raw))
    return py::slice(unwrap(value.attr("start")), unwrap(value.attr("stop")),
                     unwrap(value.attr("step")));
  if (PyDict_Check(raw)) {
    py::dict items;
    for (auto [key, item] : py::reinterpret_borrow<py::dict>(value))
      items[key] = unwrap(item);
    return std::move(items);
  }
  if (!PyTuple_Check(raw) && !PyList_Check(raw))
    return py::reinterpret_borrow<py::object>(value);
  py::list items;
  for (py::handle item : value)
    items.append(unwrap(item));
  py::handle type = py::type::handle_of(value);
  return py::hasattr(type, "_make") ? type.attr("_make")(items) : type(items);
}

py::object Recorder::call(py::handle function, const py::tuple &args, const py::dict &kwargs,
                          const std::string &file, unsigned line, bool isEffectless) {
  if (!recording->failure) {
    recording->builder->setLocation(file, line);
    size_t ops = recording->opCount;
    GeneratorSnapshot generator;
    try {
      recording->realOpThrew = false;
      py::object result =
          recording->callWithMode(function, args, kwargs, c10::impl::tls_local_dispatch_key_set());
      if (result.is_none() && !isEffectless && ops == recording->opCount)
        recording->giveUp(py::str(function).cast<std::string>() + " acts on more than tensors");
      unwrap(result);
      return result;
    } catch (py::error_already_set &error) {
      if (recording->realOpThrew || !error.matches(PyExc_Exception))
        throw;
      // Either the call cannot work on stand-ins, or eager raises too. Real values will tell.
      recording->giveUp(py::str(error.value()));
      generator.restore();
    }
  }
  return function(*unwrap(args), **unwrap(kwargs));
}

std::shared_ptr<RecordedFunction> Recorder::finish(const py::sequence &outputs,
                                                   Listings *listings) {
  std::shared_ptr<RecordedFunction> finished;
  recording->attempt([&] {
    GraphBuilder &builder = *recording->builder;
    Signature &signature = recording->signature;
    auto isCaptured = [&](unsigned input) { return signature.inputs[input].captured.defined(); };
    RecordedFunction function{std::move(parameters), {}, nullptr};
    Argument::List results;
    std::vector<at::Tensor> reals;
    std::map<unsigned, size_t> resultOfTensor;
    for (const py::object &output : outputs.cast<std::vector<py::object>>()) {
      const SymbolicNumber *number = SymbolicNumber::of(output);
      const TracedTensor *traced = tracedIn(output);
      Argument result = number ? number->toArgument() : Argument();
      if (!traced && !result.getIf<Expr>() && !result.getIf<FloatRef>()) {
        if (!number && !isConstant(output))
          throw Uncompilable(std::string("it returns a ") + Py_TYPE(output.ptr())->tp_name +
                             " that it did not compute");
        function.outputs.push_back({std::nullopt, number ? number->hint() : output});
        continue;
      }
      size_t position = results.size();
      if (traced) {
        if (std::optional<unsigned> input = builder.inputOf(traced->id);
            input && isCaptured(*input))
          throw Uncompilable("it returns a tensor that it was not given");
        result.value = TensorRef{traced->id};
        position = resultOfTensor.try_emplace(traced->id, position).first->second;
      }
      function.outputs.push_back({position, {}});
      if (position == results.size()) {
        results.push_back(result);
        reals.push_back(traced ? traced->real : at::Tensor());
      }
    }
    for (unsigned input : builder.writtenInputs()) {
      if (isCaptured(input))
        throw Uncompilable("it writes to a tensor that it was not given");
      signature.inputs[input].isWritten = true;
      const Sample &sample = recording->inputSamples[input];
      if (auto real = sample.tensor.lock();
          real && versionOf(real->version_counter()) == sample.version)
        function.writtenQuietly.push_back(
            input - std::ranges::count_if(signature.inputs.begin(),
                                          signature.inputs.begin() + input, &at::Tensor::defined,
                                          &Signature::Input::captured));
    }
    std::shared_ptr<Differentiable> differentiable;
    if (std::ranges::any_of(recording->notes, &Recording::Note::tracksGradients))
      function.differentiable = differentiable = derive(*recording, results, reals);
    for (auto [input, offset] : builder.pinnedOffsets())
      if (input < signature.inputs.size())
        signature.inputs[input].storageOffset = offset;
    signature.rerunsOnError = recording->refusesEffects;
    signature.symbolCount = builder.sizes().symbolCount();
    {
      py::gil_scoped_release unlocked;
      std::shared_ptr<const CompiledGraph> graph = differentiable
                                                       ? differentiable->compileForward(listings)
                                                       : builder.compile(results, listings);
      // Views with a history are made once their bases have theirs.
      signature.resultIsView.resize(graph->plan.results.size());
      for (size_t result = 0; !differentiable && result < reals.size(); ++result)
        signature.resultIsView[result] = isViewOfBase(*recording, results[result], reals[result]);
      function.executable = std::make_unique<Executable>(graph, std::move(signature));
    }
    finished = std::make_shared<RecordedFunction>(std::move(function));
  });
  return finished;
}

void Recorder::bind(py::module_ &module) {
  SymbolicNumber::bind(module);
  py::class_<Recording, std::shared_ptr<Recording>>(module, "RecordingMode")
      .def("__torch_dispatch__",
           torch::wrap_pybind_function([](Recording &self, py::handle overload, py::handle,
                                          const py::tuple &args,
                                          const std::optional<py::dict> &kwargs) {
             return self.dispatch(overload, args, kwargs.value_or(py::dict()));
           }),
           py::arg("func"), py::arg("types"), py::arg("args") = py::tuple(),
           py::arg("kwargs") = py::none());
  py::class_<RecordedFunction, std::shared_ptr<RecordedFunction>>(module, "RecordedFunction")
      .doc() = "A compiled graph.";
  py::class_<Recorder>(module, "Recorder")
      .def(py::init([](bool freezes) { return Recorder({.freezes = freezes}); }))
      .def("add_arguments", &Recorder::addArguments)
      .def("call", &Recorder::call)
      .def("unwrap", &Recorder::unwrap)
      .def("finish",
           [](Recorder &self, const py::sequence &outputs) {
             if (self.recording->signature.ambient != Ambient::current())
               self.recording->giveUp("it leaves grad mode or autocast changed");
             return self.finish(outputs);
           })
      .def_property_readonly("failure", &Recorder::failure)
      .def_property_readonly("failed_internally", &Recorder::failedInternally);
}

} // namespace llvmjit
