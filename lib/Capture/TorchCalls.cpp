// Calls into PyTorch. The interpreter holds real tensors and numbers; traced tensors and SymInts
// exist only within one such call.

#include "Tracer.h"
#include "llvmjit/Record/Recording.h"

#include <torch/csrc/Size.h>
#include <torch/csrc/autograd/python_variable.h>
#include <torch/csrc/utils/pybind.h>

namespace llvmjit::capture {
namespace {

/// Dead tensors are let go once this much has been allocated, as eager would have freed them.
constexpr size_t sweepBytes = 1 << 22, bytesPerTensor = 1 << 12;

bool isIn(py::handle set, py::handle key) {
  return check(PySequence_Contains(set.ptr(), key.ptr()));
}

/// `__name__`, for builtins and Python functions; otherwise None.
Object nameOf(py::handle callee) {
  bool hasName = PyCFunction_Check(callee.ptr()) || PyFunction_Check(callee.ptr()) ||
                 isExactly(callee, PyMethodDescr_Type) || isExactly(callee, PyWrapperDescr_Type);
  return hasName ? Object(callee.attr("__name__")) : py::none();
}

const at::Tensor &unpack(py::handle tensor) { return THPVariable_Unpack(tensor.ptr()); }

/// A tuple of `like`'s type.
Object rebuildTuple(py::handle like, const Objects &items) {
  PyTypeObject *type = Py_TYPE(like.ptr());
  Object tuple = tupleOf(items);
  if (type == &PyTuple_Type)
    return tuple;
  if (nativeBaseOf(type) != &PyTuple_Type)
    return asObject(type)(tuple);
  return own(PyTuple_Type.tp_new(type, py::make_tuple(tuple).ptr(), nullptr));
}

/// `value` with `convert` applied to what its tuples, lists, dicts and slices hold.
std::optional<Object> mapParts(py::handle value, const std::function<Object(py::handle)> &convert) {
  PyObject *raw = value.ptr();
  if (PySlice_Check(raw))
    return own(PySlice_New(convert(value.attr("start")).ptr(), convert(value.attr("stop")).ptr(),
                           convert(value.attr("step")).ptr()));
  if (PyDict_CheckExact(raw)) {
    py::dict converted;
    for (auto [key, item] : py::reinterpret_borrow<py::dict>(value))
      converted[key] = convert(item);
    return converted;
  }
  if (!PyTuple_Check(raw) && !PyList_CheckExact(raw))
    return std::nullopt;
  Objects items;
  for (PyObject *item : itemsOf(value))
    items.push_back(convert(item));
  return PyTuple_Check(raw) ? rebuildTuple(value, items) : py::list(tupleOf(items));
}

} // namespace

bool Tracer::isTorchFunction(py::handle callee) {
  PyObject *raw = callee.ptr();
  if (PyFunction_Check(raw)) {
    // A private helper may take and return anything, so it is inlined.
    std::string_view name = textOf(reinterpret_cast<PyFunctionObject *>(raw)->func_name);
    return (!name.starts_with('_') || name.ends_with("__")) && heap.sourceOf(callee) &&
           isIn(PROTOCOL("TORCH_MODULES"),
                orNone(lookUp(PyFunction_GET_GLOBALS(raw), NAME("__name__"))));
  }
  if (!PyCFunction_Check(raw))
    return std::ranges::any_of(itemsOf(PROTOCOL("OPERATOR_TYPES")),
                               [&](PyObject *type) { return isInstance(callee, *asType(type)); });
  return isIn(PROTOCOL("TORCH_BUILTINS"), callee);
}

Recorder::Variation Tracer::variationOf(const Source &source) {
  const at::Tensor &tensor = unpack(source.seen);
  size_t rank = tensor.dim();
  History &history = site.history[source.path];
  bool hasSameRank = history.sizes.size() == rank;
  if (!hasSameRank)
    history = {.sizes = tensor.sizes().vec(),
               .strides = tensor.strides().vec(),
               .sizeVaries = std::vector<bool>(rank)};
  history.stridesVary |= tensor.sizes() == history.sizes && tensor.strides() != history.strides;
  Object marked = lookUp(peekInstanceDict(source.seen), NAME("_dynamo_dynamic_indices"));
  // The parameters and buffers of a module keep their sizes.
  bool isState = Py_TYPE(source.seen.ptr()) != asType(THPVariableClass) ||
                 (source.parent && source.parent->label == "._buffers");

  Recorder::Variation variation{{}, history.stridesVary};
  for (size_t dim = 0; dim < rank; ++dim) {
    int64_t size = tensor.size(int64_t(dim)), before = history.sizes[dim];
    history.sizeVaries[dim] = history.sizeVaries[dim] || size != before;
    bool varies = (settings.dynamic != false && history.sizeVaries[dim]) ||
                  (settings.dynamic == true && !isState) || (marked && isIn(marked, py::int_(dim)));
    // Sizes that have changed in step are taken to be one.
    variation.first.push_back(
        varies ? std::optional(std::to_string(before) + " " + std::to_string(size)) : std::nullopt);
    variation.second |= varies;
  }
  history.sizes = tensor.sizes().vec();
  history.strides = tensor.strides().vec();
  if (variation.second)
    py::module_::import("torch.fx.experimental.sym_node");
  return variation;
}

Object Tracer::traced(py::handle tensor) {
  Known *entry = heap.find(tensor);
  if (!entry || !isPlainTensor(tensor))
    throw Stop{reasons::unsupportedTensor, describe(tensor)};
  if (entry->tensor)
    return py::cast(recorder.recording->trace(unpack(tensor), *entry->tensor));
  if (!entry->source)
    throw Stop{reasons::sideEffect, "a tensor that an effect returns is used"};
  graphArguments.push_back(entry->source);
  try {
    requireOrdinary(unpack(tensor));
  } catch (const Uncompilable &error) {
    throw Stop{reasons::unsupportedTensor, error.what()};
  }
  Object standIn = recorder.addTensor(tensor, variationOf(*entry->source));
  if (recorder.failure())
    throw Stop{reasons::internalError, *recorder.failure()};
  entry->tensor = TracedTensor::of(unpack(standIn))->id;
  return standIn;
}

Object Tracer::toTraced(py::handle value) {
  if (isTensor(value))
    return traced(value);
  if (heap.isSymbolic(value) && isNumber(value))
    return numberOf(value).toPython();
  Nesting nesting(depth);
  if (PyList_CheckExact(value.ptr()) || PyDict_CheckExact(value.ptr()) ||
      PySlice_Check(value.ptr()))
    heap.open(value);
  if (std::optional<Object> mapped =
          mapParts(value, [&](py::handle part) { return toTraced(part); }))
    return *mapped;
  if (classify(value) == Data::Other)
    throw Stop{isInstance(value, *asType(IMPORTED("torch", "Generator")))
                   ? reasons::sideEffect
                   : reasons::tensorOperation,
               "it is given " + describe(value)};
  requireData(value);
  return borrow(value);
}

Object Tracer::fromTraced(py::handle value) {
  if (const SymbolicNumber *number = SymbolicNumber::of(value))
    return adoptNumber(*number, number->hint());
  if (isTensor(value)) {
    const TracedTensor *standIn = TracedTensor::of(unpack(value));
    if (!standIn)
      throw Stop{reasons::tensorOperation, "it makes a tensor without an operator"};
    Object real = py::cast(standIn->real);
    // An in-place change of sizes keeps the number, so the first one stays good.
    if (Known &entry = heap.add(real); !entry.tensor) {
      entry.tensor = standIn->id;
      unsweptBytes += standIn->real.nbytes() + bytesPerTensor;
    }
    return real;
  }
  if (std::optional<Object> mapped =
          mapParts(value, [&](py::handle part) { return fromTraced(part); }))
    return *mapped;
  if (!isPermanent(value))
    throw Stop{reasons::tensorOperation, "it returns " + describe(value)};
  return borrow(value);
}

// If the call cannot be recorded it has run all the same, so the trace ends just before it and the
// result is handed over.
Object Tracer::recordCall(const Call &call) {
  if (unsweptBytes > sweepBytes) {
    heap.sweep();
    unsweptBytes = 0;
  }
  py::tuple args = toTraced(tupleOf(call.args));
  py::dict kwargs = call.kwargs ? toTraced(call.kwargs) : py::dict();
  Recording &recording = *recorder.recording;
  GraphBuilder &builder = *recording.builder;
  Recording::Checkpoint start = recording.checkpoint();
  size_t ops = recording.opCount;
  auto [file, line] = interpreter->location();

  std::optional<Stop> stop;
  Object result;
  try {
    result =
        recorder.call(call.callee, args, kwargs, file, line, call.callee.is(OPERATOR("setitem")));
    if (recording.failure)
      stop.emplace(Stop{recording.failedInternally ? reasons::internalError
                        : recording.metEffects     ? reasons::sideEffect
                                                   : reasons::tensorOperation,
                        *recording.failure});
    else if (builder.sizes().pinCount() != start.graph.pins &&
             site.recordings > maxRecordingsWithPins)
      stop.emplace(Stop{reasons::changingValue});
    else
      return fromTraced(result);
  } catch (py::error_already_set &error) {
    stop.emplace(Stop{reasons::operatorError, "", {}, error});
  } catch (const Stop &unusable) {
    stop.emplace(unusable);
  }
  if (result)
    stop->result = recorder.unwrap(result);
  if (stop->reason.severity != Reason::Severity::Fallback && !recording.rollBack(start))
    throw Stop{reasons::untraceable, stop->detail, stop->result, stop->error};
  recording.failure.reset();
  recording.opCount = ops;
  throw *stop;
}

void Tracer::readTensor(const Call &call, py::handle convert, const Reason &reason) {
  py::handle tensor = call.args[0];
  const at::Tensor &real = unpack(tensor);
  bool isFloat = real.is_floating_point(), wantsTruth = convert.is(asObject(&PyBool_Type));
  if (real.numel() != 1 || real.is_complex() || real.requires_grad() ||
      (real.element_size() == 1 && isFloat) || (isFloat && convert.is(asObject(&PyLong_Type))))
    throw Stop{reason};
  if (!convert)
    convert = asObject(isFloat                     ? &PyFloat_Type
                       : real.dtype() == at::kBool ? &PyBool_Type
                                                   : &PyLong_Type);
  Object element;
  try {
    element =
        recordCall({borrow(PROTOCOL("read_element")), {borrow(tensor), py::bool_(wantsTruth)}});
  } catch (const Stop &stop) {
    throw Stop{stop.reason.severity == Reason::Severity::Fallback ? stop.reason : reason,
               stop.detail};
  }
  Call recipe{borrow(convert), {element}};
  throw Stop{reason, "", recipe.perform(), std::nullopt, recipe};
}

Outcome Tracer::callTorch(const Call &call) {
  Object name = nameOf(call.callee);
  if (!call.args.empty() && isPlainTensor(call.args[0]) && name.equal(NAME("item")))
    readTensor(call, {}, reasons::tensorValue);
  if (isIn(PROTOCOL("TENSOR_READERS"), name))
    throw Stop{reasons::tensorValue, describe(call.callee)};
  if (name.equal(NAME("requires_grad_")) && call.args.size() == 2 && isPlainTensor(call.args[0]) &&
      call.args[1].ptr() == Py_False && !unpack(call.args[0]).requires_grad()) {
    traced(call.args[0]);
    return call.args[0];
  }
  if (isIn(PROTOCOL("AUTOGRAD_METHODS"), name))
    throw Stop{reasons::autograd, describe(call.callee)};
  if (name.is_none() && py::str(call.callee).cast<std::string>().starts_with("profiler."))
    return heap.perform(call);
  return recordCall(call);
}

Outcome Tracer::getTensorAttribute(py::handle tensor, py::handle descriptor) {
  py::handle name = PyDescr_NAME(descriptor.ptr());
  if (isIn(PROTOCOL("TENSOR_ATTRIBUTES"), name))
    return recordCall({borrow(BUILTIN("getattr")), {borrow(tensor), borrow(name)}});
  if (heap.sourceOf(tensor) && isIn(PROTOCOL("AUTOGRAD_ATTRIBUTES"), name))
    if (Object value = heap.query(tensor, descriptor.attr("__get__")))
      return value;
  throw Stop{reasons::tensorOperation, "." + std::string(textOf(name))};
}

Outcome Tracer::setTensorAttribute(py::handle tensor, py::handle name, py::handle value) {
  bool clearsGradient = textOf(name) == "grad" && value && value.is_none();
  if (!clearsGradient || !isPlainTensor(tensor) || !heap.sourceOf(tensor) ||
      !unpack(tensor).is_leaf())
    throw Stop{reasons::sideEffect, "an attribute of " + describe(tensor) + " is set"};
  // Guards run before the effects, so they must hold what was there before.
  Object descriptor = heap.typeAttr(Py_TYPE(tensor.ptr()), name);
  getTensorAttribute(tensor, descriptor);
  return heap.perform(
      {asObject(&PyGetSetDescr_Type).attr("__set__"), {descriptor, borrow(tensor), py::none()}});
}

/// PyTorch's and Python's settings: reading one is a guard, and changing one is an effect.
std::optional<Outcome> Tracer::callTorchState(const Call &call) {
  Object role =
      PROTOCOL("role_of_setting")(call.callee, call.args.empty() ? py::none() : call.args[0]);
  if (role.is_none() || call.hasKeywords())
    return std::nullopt;
  std::string_view kind = textOf(role);
  if (kind == "seam")
    throw Stop{reasons::sideEffect, describe(call.callee)};
  if (kind == "ignored")
    return Object(py::none());
  if (kind == "overrides") {
    for (const Object &argument : call.args)
      if (PyList_Check(argument.ptr()))
        heap.open(argument);
    return callNow(call);
  }
  bool hasReceiver = !call.args.empty() && !isAtom(call.args[0]);
  if (kind == "variable") {
    // Both ways of reading it are guarded before it can change.
    if (!heap.sourceOf(call.args[0]))
      return std::nullopt;
    py::handle get = PROTOCOL("get_variable");
    Object value = heap.query(call.args[0], get),
           ifSet = heap.query(call.args[0], get, Objects{borrow(nothing())});
    if (!call.callee.is(get))
      return heap.perform(call);
    if (call.args.size() == 2)
      return ifSet.is(nothing()) ? call.args[1] : ifSet;
    return value ? value : call.perform();
  }
  if (kind == "write") {
    // Guards run before the effects, so they must hold what was there before.
    for (py::handle reader :
         PROTOCOL("readers_of_setting")(call.callee, call.args.empty() ? py::none() : call.args[0]))
      heap.query({}, reader);
    return heap.perform(call);
  }
  // Compiled code must clear the cache of casts wherever eager might.
  if (kind == "leave autocast") {
    Object nesting = heap.perform(call);
    heap.perform({borrow(IMPORTED("torch", "clear_autocast_cache")), {}});
    return nesting;
  }
  if (hasReceiver && (isTensor(call.args[0]) || !heap.sourceOf(call.args[0])))
    return std::nullopt;
  std::span<const Object> args = std::span(call.args).subspan(hasReceiver);
  requireKey(tupleOf(args));
  Object value = heap.query(hasReceiver ? call.args[0] : Object(), call.callee, args);
  return value ? value : call.perform();
}

} // namespace llvmjit::capture
