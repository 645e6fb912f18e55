// One operator reaching the dispatch mode.
//
// A composite operator is recorded in parts, since those are what the compiler knows. If its parts
// cannot be recorded, or only by fixing a symbolic size, it becomes one library call instead.

#include "llvmjit/Record/Recording.h"
#include "llvmjit/Record/SymbolicNumber.h"
#include "llvmjit/Runtime/Boxing.h"

#include <ATen/native/TypeProperties.h>
#include <torch/csrc/jit/python/pybind_utils.h>

namespace py = pybind11;

namespace llvmjit {

class Recording::Invocation {
public:
  Invocation(Recording &recording, py::handle overload, const py::tuple &args,
             const py::dict &kwargs)
      : recording(recording), builder(*recording.builder),
        overload(py::reinterpret_borrow<py::object>(overload)), args(args), kwargs(kwargs),
        op(overload.attr("_handle").cast<c10::OperatorHandle>()), schema(op.schema()),
        isAten(schema.name().starts_with("aten::")) {
    // Autocast has converted this operator's arguments, and leaves the ones it calls alone.
    if (op.hasKernelForDispatchKey(c10::DispatchKey::AutocastCPU))
      keys.excluded_ = keys.excluded_.add(c10::DispatchKey::AutocastCPU);
  }

  py::object run() {
    if (std::optional<py::object> known = recording.answer ? recording.answer(op) : std::nullopt)
      return *known;
    if (schema.name() == "aten::lift_fresh")
      return liftLiteral();
    readArguments();
    if (schema.name() == "aten::item" || schema.name() == "aten::_local_scalar_dense")
      return readItem();
    needsGradients =
        c10::GradMode::is_enabled() && std::ranges::any_of(operands, [](const Operand &operand) {
          return operand.real.requires_grad();
        });
    if (hasParts() && !recording.failure) {
      if (GraphBuilder::hasRule(schema.name()) && !schema.is_mutable() && !needsGradients) {
        std::vector<c10::IValue> results = execute();
        if (record(results, /*byRuleOnly=*/true))
          return toPython(results);
      }
      if (std::optional<py::object> result = decompose())
        return *result;
    }
    std::vector<c10::IValue> results = execute();
    record(results, /*byRuleOnly=*/false);
    return toPython(results);
  }

private:
  struct Operand {
    at::Tensor given, real;
    bool isWritten;
    unsigned id = 0;
  };

  /// On the CPU these are loops over the operator for one tensor.
  bool isForeach() const {
    return schema.name().starts_with("aten::_foreach_") &&
           op.hasKernelForDispatchKey(c10::DispatchKey::CompositeExplicitAutograd);
  }

  bool hasParts() const {
    using Key = c10::DispatchKey;
    bool hasFormula = op.hasKernelForDispatchKey(Key::AutogradCPU) ||
                      op.hasKernelForDispatchKey(Key::CompositeExplicitAutograd);
    return isForeach() || (isAten && !op.hasKernelForDispatchKey(Key::CPU) &&
                           op.hasKernelForDispatchKey(Key::CompositeImplicitAutograd) &&
                           !(needsGradients && hasFormula));
  }

  /// Until `record`, a TensorRef numbers `operands`.
  Argument fromValue(const c10::IValue &value, bool isWritten) {
    if (value.isNone() || (value.isTensor() && !value.toTensor().defined()))
      return {};
    if (value.isTensor()) {
      const TracedTensor *traced = TracedTensor::of(value.toTensor());
      operands.push_back({value.toTensor(), traced ? traced->real : value.toTensor(), isWritten});
      return {TensorRef{unsigned(operands.size() - 1)}};
    }
    if (value.isBool())
      return {value.toBool()};
    if (value.isInt())
      return {Expr(value.toInt())};
    if (value.isDouble())
      return {value.toDouble()};
    if (value.isString() || value.isDevice())
      return {value.isString() ? value.toStringRef() : value.toDevice().str()};
    if (value.isList()) {
      Argument::List list;
      for (const c10::IValue &element : value.toListRef())
        list.push_back(fromValue(element, isWritten));
      return {list};
    }
    call.hasEffects |= value.isGenerator() || value.isObject();
    recording.signature.objects.push_back(value);
    return {ObjectRef{unsigned(recording.signature.objects.size() - 1)}};
  }

  Argument fromPython(py::handle object, c10::TypePtr type, bool isWritten) {
    if (object.is_none())
      return {};
    if (const auto *optional = type->castRaw<c10::OptionalType>())
      type = optional->getElementType();
    if (const SymbolicNumber *number = SymbolicNumber::of(object)) {
      Argument argument = number->toArgument();
      if (const auto *computed = argument.getIf<FloatRef>())
        recording.floats[computed->id] = number->hint().cast<double>();
      return argument;
    }
    if (const auto *listType = type->castRaw<c10::ListType>()) {
      Argument::List list;
      for (py::handle element : object)
        list.push_back(fromPython(element, listType->getElementType(), isWritten));
      return {list};
    }
    if (type->kind() == c10::TypeKind::TensorType && !THPVariable_Check(object.ptr()))
      type = c10::NumberType::get();
    return fromValue(torch::jit::toIValue(object, type), isWritten);
  }

  void readArguments() {
    call.name = schema.name();
    call.overload = schema.overload_name();
    for (const c10::Argument &parameter : schema.arguments()) {
      size_t position = call.parameters.size();
      const char *name = parameter.name().c_str();
      bool isWritten = parameter.alias_info() && parameter.alias_info()->isWrite();
      Argument argument;
      if (position < args.size() || kwargs.contains(name))
        argument = fromPython(position < args.size() ? args[position] : py::object(kwargs[name]),
                              parameter.real_type(), isWritten);
      else
        argument = fromValue(parameter.default_value().value(), false);
      call.parameters.push_back({name, std::move(argument), isWritten, parameter.kwarg_only()});
    }
    // Every rank must make the same collective calls, in the same order.
    call.hasEffects |= call.name == "aten::_print" || call.name.find("c10d") != std::string::npos ||
                       (!isAten && (schema.is_mutable() || schema.returns().empty()));
    call.isDataDependent = op.hasTag(at::Tag::dynamic_output_shape);
  }

  c10::IValue resolve(const Argument &leaf) const {
    if (const auto *tensor = leaf.getIf<TensorRef>())
      return operands[tensor->id].real;
    if (const auto *integer = leaf.getIf<Expr>())
      return builder.sizes().hint(*integer);
    if (const auto *computed = leaf.getIf<FloatRef>())
      return recording.floats.at(computed->id);
    return recording.signature.objects[leaf.getIf<ObjectRef>()->id];
  }

  /// Runs the operator as eager would have.
  std::vector<c10::IValue> execute() {
    c10::impl::ForceDispatchKeyGuard eager(keys);
    std::vector<c10::IValue> stack;
    at::native::ResultTypeState promotion;
    for (const OpCall::Parameter &parameter : call.parameters) {
      const c10::IValue &value =
          stack.emplace_back(box(parameter.argument, schema.arguments()[stack.size()].type(),
                                 [&](const Argument &leaf) { return resolve(leaf); }));
      bool promotes = parameter.name == "self" || parameter.name == "other";
      if (promotes && value.isTensor() && toDType(value.toTensor().scalar_type()) != DType::Opaque)
        promotion = at::native::update_result_type_state(value.toTensor(), promotion);
      else if (promotes && value.isScalar())
        promotion = at::native::update_result_type_state(value.toScalar(), promotion);
    }
    call.commonType = toDType(at::native::result_type(promotion));
    if (std::optional<c10::ScalarType> type = currentAutocast())
      call.autocast = toDType(*type);
    for (const Operand &operand : operands)
      if (operand.isWritten && operand.real.layout() == c10::kStrided && !operand.real.is_nested())
        layoutsBefore.emplace_back(operand.real.sizes().vec(), operand.real.strides().vec());
    ++recording.opCount;
    recording.effectCount += schema.is_mutable() || call.hasEffects;
    recording.signature.usesGenerator |= op.hasTag(at::Tag::nondeterministic_seeded) || !isAten;
    recording.realOpThrew = true;
    {
      py::gil_scoped_release unlocked;
      op.callBoxed(stack);
    }
    recording.realOpThrew = false;
    return stack;
  }

  /// Gives the graph up for what the builder, which sees only tensors, could not know.
  void checkRecordable(const std::vector<c10::IValue> &results) const {
    for (const c10::IValue &result : results)
      if (!result.isTensor() && !result.isNone() && !result.isTensorList())
        throw Uncompilable(call.name + " returns a Python value");
    auto before = layoutsBefore.begin();
    for (const Operand &operand : operands) {
      requireOrdinary(operand.real);
      if (!operand.isWritten)
        continue;
      bool moved =
          operand.real.sizes() != before->first || operand.real.strides() != before->second;
      // `x.data = y` swaps the storage, though these lack the tag that `set_` has.
      if (call.name == "aten::shallow_copy_data_" || call.name == "aten::set_data")
        throw Uncompilable("it assigns to `.data`");
      if ((moved || op.hasTag(at::Tag::inplace_view)) && !GraphBuilder::isView(call))
        throw Uncompilable(call.name + " resizes a tensor in place");
      ++before;
    }
    // A custom operator's formula is the user's code, which must not run an extra time. An RNN
    // layer returns its workspace only in grad mode, which is off in a graph.
    if ((recording.metEffects =
             tracksGradients(results) && (!isAten || call.name == "aten::mkldnn_rnn_layer")))
      throw Uncompilable("the gradients of " + call.name + " are left to autograd");
    if ((recording.metEffects = call.hasEffects && recording.refusesEffects))
      throw Uncompilable(call.name + " has side effects");
  }

  bool tracksGradients(const std::vector<c10::IValue> &results) const {
    bool found = std::ranges::any_of(operands, [](const Operand &operand) {
      return operand.isWritten && operand.real.requires_grad();
    });
    forEachTensor(results, [&](const at::Tensor &result) { found |= result.requires_grad(); });
    return found && needsGradients;
  }

  /// Made before the builder sees the operator.
  Recording::Note startNote(const OpCall &described, const std::vector<c10::IValue> &results) {
    Recording::Note note{.tracksGradients = tracksGradients(results),
                         .hasEffects = call.hasEffects};
    for (const Operand &operand : operands) {
      if (operand.isWritten)
        note.written.push_back(operand.id);
      if (operand.isWritten && note.tracksGradients)
        note.oldValues[operand.id] = builder.addSnapshot(operand.id);
    }
    auto isView = [](const ObservedTensor &result) { return result.aliases && !result.isArgument; };
    note.concernsAutograd = note.tracksGradients || GraphBuilder::isView(call) ||
                            (isAten && std::ranges::any_of(described.results, isView));
    return note;
  }

  Argument nameResult(const c10::IValue &result, Recording::Note &note) const {
    if (result.isList()) {
      Argument::List list;
      for (const c10::IValue &element : result.toListRef())
        list.push_back(nameResult(element, note));
      return {list};
    }
    if (!result.isTensor() || !result.toTensor().defined())
      return {};
    unsigned id = ids[note.results.size()];
    note.results.emplace_back(result.toTensor(), id, builder.layoutOf(id));
    return {TensorRef{id}};
  }

  void addToTape(const c10::OperatorHandle &callee, Argument::List arguments,
                 const std::vector<c10::IValue> &results, Recording::Note note) {
    Tape::Step step{callee, std::move(arguments), {}, call.autocast, c10::GradMode::is_enabled()};
    for (const c10::IValue &result : results)
      step.results.push_back(nameResult(result, note));
    recording.tape.steps.push_back(std::move(step));
    recording.notes.push_back(std::move(note));
  }

  OpCall describe(const std::vector<c10::IValue> &results) {
    OpCall described = call;
    for (Operand &operand : operands)
      operand.id = recording.idOf(operand.given);
    for (OpCall::Parameter &parameter : described.parameters) {
      std::span alone(&parameter.argument, 1);
      forEachLeaf(alone, [&](Argument &leaf) {
        if (auto *tensor = std::get_if<TensorRef>(&leaf.value))
          tensor->id = operands[tensor->id].id;
      });
    }
    std::set<const c10::StorageImpl *> storages;
    forEachTensor(results, [&](const at::Tensor &result) {
      ObservedTensor &observed = described.results.emplace_back(observe(result));
      const Operand *same = findArgument(result);
      auto viewed = std::ranges::find_if(
          operands, [&](const Operand &operand) { return operand.real.is_alias_of(result); });
      observed.isArgument = same;
      if (same || viewed != operands.end())
        observed.aliases = same ? same->id : viewed->id;
      else
        described.resultsShareStorage |=
            !storages.insert(result.storage().unsafeGetStorageImpl()).second;
    });
    return described;
  }

  const Operand *findArgument(const at::Tensor &result) const {
    const Operand *found = nullptr;
    for (const Operand &operand : operands)
      if (operand.real.is_same(result) && (!found || operand.isWritten))
        found = &operand;
    return found;
  }

  /// Returns false only if a rule was required and there is none for these arguments.
  bool record(const std::vector<c10::IValue> &results, bool byRuleOnly) {
    bool isDeclined = false;
    recording.attempt([&] {
      checkRecordable(results);
      OpCall described = describe(results);
      Recording::Note note = startNote(described, results);
      std::optional<std::vector<unsigned>> lowered = builder.addOp(described, byRuleOnly);
      isDeclined = !lowered;
      if (isDeclined)
        return;
      ids = std::move(*lowered);
      Argument::List arguments;
      for (OpCall::Parameter &parameter : described.parameters)
        arguments.push_back(std::move(parameter.argument));
      addToTape(op, std::move(arguments), results, std::move(note));
    });
    return !isDeclined;
  }

  /// Once the graph is given up, real tensors take the place of traced ones.
  py::object toPython(std::vector<c10::IValue> results) {
    auto id = ids.begin();
    auto replace = [&](const at::Tensor &real) -> at::Tensor {
      if (!real.defined() || recording.failure)
        return real;
      const Operand *same = findArgument(real);
      unsigned number = *id++;
      if (!same)
        return recording.trace(real, number);
      TracedTensor *traced = TracedTensor::of(same->given);
      if (traced && GraphBuilder::isView(call))
        recording.setLayout(*traced, builder.layoutOf(traced->id));
      if (traced)
        traced->followRealHistory();
      return same->given;
    };
    for (c10::IValue &result : results) {
      if (result.isTensor()) {
        result = replace(result.toTensor());
      } else if (result.isTensorList()) {
        std::vector<at::Tensor> list = result.toTensorVector();
        std::ranges::transform(list, list.begin(), replace);
        result = list;
      }
    }
    return torch::jit::createPyObjectForStack(std::move(results));
  }

  std::optional<py::object> decompose() {
    Checkpoint start = recording.checkpoint();
    unsigned pins = builder.sizes().pinCount();
    size_t effects = recording.effectCount;
    GeneratorSnapshot generator;
    // Parts that ran after the graph was given up are unknown to the builder.
    auto undo = [&] {
      return !(recording.failure && effects != recording.effectCount) && recording.rollBack(start);
    };
    try {
      py::object decomposition =
          py::module_::import("functools")
              .attr("partial")(overload.attr("_op_dk"),
                               isForeach() ? c10::DispatchKey::CompositeExplicitAutograd
                                           : c10::DispatchKey::CompositeImplicitAutograd);
      py::object result = recording.callWithMode(decomposition, args, kwargs, keys);
      // Autograd has formulas only for the parts.
      if (needsGradients || (!recording.failure && builder.sizes().pinCount() == pins) || !undo())
        return result;
    } catch (py::error_already_set &error) {
      // A hook for saved tensors may have raised it, and must not be called again.
      if (!error.matches(PyExc_Exception) || (needsGradients && recording.realOpThrew) || !undo())
        throw;
    }
    recording.failure.reset();
    recording.failedInternally = false;
    generator.restore();
    if (needsGradients)
      recording.giveUp("the parts of " + call.name + " cannot be recorded");
    return std::nullopt;
  }

  /// `torch.tensor(...)`: each call gets a copy of its own.
  py::object liftLiteral() {
    auto literal = args[0].cast<at::Tensor>();
    py::object result = args[0];
    recording.attempt([&] {
      c10::impl::ForceDispatchKeyGuard eager(keys);
      ++recording.opCount;
      DType type = observe(literal).dtype;
      if (literal.dim() || type == DType::Opaque || TracedTensor::of(literal))
        return;
      Argument number = fromValue(literal.item(), false);
      ids = {builder.addNumber(number, type)};
      addToTape(findOperator("aten::scalar_tensor"),
                {number, {Expr(int64_t(literal.scalar_type()))}, {}, {}, {}}, {literal}, {});
      result = py::cast(recording.trace(literal, ids.front()));
    });
    if (recording.failure || !result.is(args[0]))
      return result;
    py::object clone = py::module_::import("torch").attr("ops").attr("aten").attr("clone");
    return Invocation(recording, clone.attr("default"), args, kwargs).run();
  }

  py::object readItem() {
    c10::IValue observed = execute().front();
    py::object result = torch::jit::toPyObject(observed);
    recording.attempt([&] {
      Argument item =
          builder.readItem(recording.idOf(operands.front().given), fromValue(observed, false));
      if (const auto *integer = item.getIf<Expr>())
        result = SymbolicNumber(recording.builder, *integer).toPython();
      else if (item.getIf<FloatRef>())
        result = SymbolicNumber(
                     recording.builder,
                     SymbolicNumber::Real{item, observed.toDouble(), {{item, observed.toDouble()}}})
                     .toPython();
    });
    return result;
  }

  Recording &recording;
  GraphBuilder &builder;
  py::object overload;
  const py::tuple &args;
  const py::dict &kwargs;
  c10::OperatorHandle op;
  const c10::FunctionSchema &schema;
  bool isAten;
  c10::impl::LocalDispatchKeySet keys = recording.realKeys;

  OpCall call;
  std::vector<Operand> operands;
  bool needsGradients = false;
  std::vector<std::pair<std::vector<int64_t>, std::vector<int64_t>>> layoutsBefore;
  std::vector<unsigned> ids;
};

py::object Recording::dispatch(py::handle overload, const py::tuple &args, const py::dict &kwargs) {
  return Invocation(*this, overload, args, kwargs).run();
}

} // namespace llvmjit
