// The interpreter. An instruction that the observer stops has changed nothing.

#include "Interpreter.h"

#include "Primitives.h"
#include "Values.h"

#include <frameobject.h>

namespace llvmjit::capture {

bool isProtocol(py::handle function) {
  PyObject *package =
      PyFunction_Check(function.ptr())
          ? PyDict_GetItem(PyFunction_GET_GLOBALS(function.ptr()), NAME("__package__").ptr())
          : nullptr;
  return package && PyUnicode_Check(package) && textOf(package) == "llvmjit._protocols";
}

/// CPython hands the GIL over between bytecodes, to a thread that has waited long enough. Releasing
/// it outright would wake that thread too soon for it to insist.
static void letOtherThreadsRun() { PROTOCOL("idle")(); }

size_t Position::hash() const {
  size_t hash = 0;
  for (const Entry &entry : frames)
    hash = (hash * 31 + std::hash<const void *>()(entry.program)) * 31 + entry.index;
  return hash;
}

Interpreter::Interpreter(const Position &position, std::span<const Object> values) {
  auto next = values.begin();
  frames.reserve(position.frames.size());
  for (const Position::Entry &entry : position.frames) {
    PythonFrame &frame = frames.emplace_back(PythonFrame{entry.program, entry.index});
    frame.wantsPair = entry.wantsPair;
    auto isPresent = entry.isPresent.begin();
    for (Object *field : {&frame.function, &frame.generator, &frame.outerHandled})
      *field = *isPresent++ ? *next++ : Object();
    frame.slots.reserve(entry.isPresent.size());
    while (isPresent != entry.isPresent.end())
      frame.slots.push_back(*isPresent++ ? *next++ : Object());
  }
}

Position Interpreter::save(Objects &values) const {
  Position position;
  for (const PythonFrame &frame : frames) {
    std::vector<bool> isPresent;
    auto add = [&](const Object &value, bool isLive) {
      isPresent.push_back(value && isLive);
      if (isPresent.back())
        values.push_back(value);
    };
    for (const Object *field : {&frame.function, &frame.generator, &frame.outerHandled})
      add(*field, true);
    std::vector<bool> live = frame.program->liveVariables(frame.index, &frame != &frames.back());
    for (size_t slot = 0; slot < frame.slots.size(); ++slot)
      add(frame.slots[slot], slot >= live.size() || live[slot] ||
                                 (frame.slots[slot] && hasVisibleLifetime(frame.slots[slot])));
    position.frames.push_back({frame.program, frame.index, frame.wantsPair, std::move(isPresent)});
  }
  return position;
}

static bool isShown(const PythonFrame &frame) {
  return frame.function && !isProtocol(frame.function);
}

std::pair<std::string, int> Interpreter::location() const {
  for (auto frame = frames.rbegin(); frame != frames.rend(); ++frame) {
    if (!isShown(*frame))
      continue;
    int offset = frame->program->instructions[frame->index - (frame != frames.rbegin())].offset;
    PyCodeObject *code = frame->program->code();
    return {std::string(textOf(code->co_filename)), PyCode_Addr2Line(code, 2 * offset)};
  }
  // The call has not begun, so its callee is still on the entry frame's stack.
  if (frames.size() == 1 && frames[0].index == 0 && PyFunction_Check(frames[0].slots[1].ptr())) {
    auto *code = reinterpret_cast<PyCodeObject *>(PyFunction_GET_CODE(frames[0].slots[1].ptr()));
    return {std::string(textOf(code->co_filename)), code->co_firstlineno};
  }
  return {"<call>", 0};
}

static Object realFrameOf(const PythonFrame &frame, int index) {
  return newRealFrame(frame.program->owner, PyFunction_GET_GLOBALS(frame.function.ptr()),
                      frame.slots, frame.program->instructions[index].offset);
}

PythonFrame Interpreter::resume(const Program &program, py::handle generator, Object value,
                                bool wantsPair) {
  Suspension suspension = resumeGenerator(generator);
  PythonFrame frame{&program,
                    program.indexAfter(suspension.offset),
                    std::move(suspension.slots),
                    borrow(functionOf(generator)),
                    borrow(generator),
                    handledException(),
                    wantsPair};
  frame.slots.push_back(std::move(value));
  if (suspension.handled)
    setHandledException(suspension.handled);
  return frame;
}

void Interpreter::step() {
  const Instruction &instruction = frames.back().program->instructions[frames.back().index];
  try {
    execute(instruction);
  } catch (py::error_already_set &error) {
    raiseInCall(error);
  }
}

void Interpreter::raiseInCall(py::error_already_set &error) {
  if (frames.empty())
    throw error;
  ++frames.back().index;
  if (error.trace())
    PyException_SetTraceback(error.value().ptr(), error.trace().ptr());
  unwind(error.value(), /*addsTraceback=*/true);
}

void Interpreter::execute(const Instruction &instruction) {
  PythonFrame &frame = frames.back();
  Objects &slots = frame.slots;
  int arg = instruction.arg;
  auto pop = [&] {
    Object top = std::move(slots.back());
    slots.pop_back();
    return top;
  };
  using enum Opcode;
  switch (instruction.opcode) {
  case Pop:
    pop();
    break;
  case Copy:
    slots.push_back(Object(slots.end()[-arg]));
    break;
  case Swap:
    std::swap(slots.back(), slots.end()[-arg]);
    break;
  case Push:
    slots.push_back(borrow(instruction.operand));
    break;
  case PushFunction:
    slots.push_back(frame.function);
    break;
  case Load:
    if (!slots[arg])
      raise(PyExc_UnboundLocalError,
            "cannot access local variable '%U' where it is not associated with a value",
            PyTuple_GET_ITEM(frame.program->code()->co_localsplusnames, arg));
    slots.push_back(Object(slots[arg]));
    break;
  case Take:
    slots.push_back(std::exchange(slots[arg], {}));
    break;
  case Store:
    slots[arg] = pop();
    break;
  case MakeCell:
    slots[arg] = own(PyCell_New(slots[arg].ptr()));
    break;
  case BuildTuple:
  case BuildList: {
    Object built = tupleOf(std::span(slots).last(arg));
    slots.resize(slots.size() - arg);
    slots.push_back(instruction.opcode == BuildList ? py::list(built) : built);
    break;
  }
  case Spread:
    for (Object tuple = pop(); arg-- > 0;)
      slots.push_back(borrow(PyTuple_GET_ITEM(tuple.ptr(), arg)));
    break;
  case Apply:
  case CallStacked:
  case CallUnpacked:
    return call(instruction);
  case Jump:
    return jump(arg);
  case JumpIfTrue:
  case JumpIfFalse:
    if ((pop().ptr() == Py_True) == (instruction.opcode == JumpIfTrue))
      return jump(arg);
    break;
  case JumpIfExhausted:
    if (!slots.back().is(nothing()))
      break;
    slots.resize(slots.size() - 2);
    return jump(arg);
  case Return:
    return leaveFrame(pop(), std::nullopt);
  case Yield:
    return leaveFrame(pop(), instruction.offset);
  case MakeGenerator: {
    Object generator = newGenerator(frame.function);
    suspendGenerator(generator, {instruction.offset, std::move(slots)});
    return leaveFrame(generator, std::nullopt);
  }
  case Raise: {
    Object exception = pop();
    PyErr_SetObject(asObject(Py_TYPE(exception.ptr())).ptr(), exception.ptr());
    throw py::error_already_set();
  }
  case Reraise:
    ++frame.index;
    return unwind(pop(), /*addsTraceback=*/false);
  }
  ++frame.index;
}

void Interpreter::jump(int target) {
  int from = frames.back().index;
  if (target <= from && !observer) {
    // The loop may be waiting for another thread, and may call nothing that gives up the GIL.
    constexpr unsigned jumpsPerPause = 1024;
    if (static unsigned jumps = 0; ++jumps % jumpsPerPause == 0)
      letOtherThreadsRun();
    check(PyErr_CheckSignals());
  }
  frames.back().index = target;
  if (target <= from && observer)
    observer->loopBack(from);
}

size_t Interpreter::operandCount(const Instruction &instruction) const {
  return instruction.arg + (instruction.opcode == Opcode::Apply         ? 0
                            : instruction.opcode == Opcode::CallStacked ? 2
                                                                        : 3);
}

void Interpreter::call(const Instruction &instruction) {
  std::span<const Object> operands = std::span(frames.back().slots).last(operandCount(instruction));
  // A generator saves and restores only its own exception, since another caller may resume it.
  if (const PythonFrame &frame = frames.back(); frame.generator &&
                                                instruction.opcode == Opcode::Apply &&
                                                instruction.operand.is(PRIMITIVE("swap_handled"))) {
    if (observer)
      observer->touchHandled();
    Object previous = handledException();
    setHandledException(operands[0].is_none() ? frame.outerHandled : operands[0]);
    return completeCall(previous.is(frame.outerHandled) ? py::none() : previous);
  }
  // Loops that are left to the interpreter spend their time here.
  if (instruction.opcode == Opcode::Apply && !observer)
    return completeCall(own(PyObject_Vectorcall(
        instruction.operand.ptr(), reinterpret_cast<PyObject *const *>(operands.data()),
        operands.size(), nullptr)));
  Call call;
  if (instruction.opcode == Opcode::Apply) {
    call = {borrow(instruction.operand), {operands.begin(), operands.end()}};
  } else if (instruction.opcode == Opcode::CallUnpacked) {
    call = {operands[1], {}, instruction.arg ? operands[3] : Object()};
    for (PyObject *argument : itemsOf(operands[2]))
      call.args.push_back(borrow(argument));
  } else {
    operands = operands.subspan(operands[0] ? 0 : 1);
    size_t keywords = instruction.operand ? py::len(instruction.operand) : 0;
    call = {operands[0], {operands.begin() + 1, operands.end() - ptrdiff_t(keywords)}};
    if (keywords)
      call.kwargs = py::dict();
    for (size_t i = 0; i < keywords; ++i)
      storeInDict(call.kwargs, itemsOf(instruction.operand)[i], operands.last(keywords)[i]);
  }
  completeCall(observer ? observer->call(std::move(call)) : callOutside(call, 0));
}

/// Calls with the frames from number `linked` on made visible, for `sys._getframe` and its users.
Object Interpreter::callOutside(const Call &call, size_t linked) const {
  while (linked < frames.size() && !isShown(frames[linked]))
    ++linked;
  if (linked == frames.size())
    return call.perform();
  const PythonFrame &frame = frames[linked];
  LinkedFrame link(realFrameOf(frame, frame.index - (&frame != &frames.back())));
  return callOutside(call, linked + 1);
}

void Interpreter::completeCall(Outcome outcome) {
  if (outcome.frame && frames.size() >= size_t(Py_GetRecursionLimit()))
    raise(PyExc_RecursionError, "%s", "maximum recursion depth exceeded");
  PythonFrame &frame = frames.back();
  frame.slots.resize(frame.slots.size() - operandCount(frame.program->instructions[frame.index++]));
  if (!outcome.frame)
    return frame.slots.push_back(std::move(outcome.value));
  frames.push_back(std::move(*outcome.frame));
  if (!outcome.value)
    return;
  // As _PyErr_ChainStackItem: what a generator is handling is the context of what is thrown in.
  if (Object handled = handledException();
      !handled.is_none() && !handled.is(frames.back().outerHandled) && !handled.is(outcome.value))
    PyException_SetContext(outcome.value.ptr(), handled.release().ptr());
  unwind(outcome.value, /*addsTraceback=*/true);
}

/// A null `value` says that an exception is leaving the frame.
void Interpreter::leaveFrame(Object value, std::optional<int> suspendAt) {
  PythonFrame frame = std::move(frames.back());
  frames.pop_back();
  if (frame.generator) {
    if (observer)
      observer->touchHandled();
    Object handled = handledException();
    if (suspendAt)
      suspendGenerator(frame.generator, {*suspendAt, std::move(frame.slots),
                                         handled.is(frame.outerHandled) ? Object() : handled});
    else
      finishGenerator(frame.generator);
    setHandledException(frame.outerHandled);
    if (observer)
      observer->leaveGenerator(frame.generator);
    if (value && frame.wantsPair)
      value = py::make_tuple(!suspendAt, value);
    else if (value && !suspendAt)
      value = borrow(nothing());
  }
  if (frames.empty())
    result = std::move(value);
  else if (value)
    frames.back().slots.push_back(std::move(value));
}

/// Every frame's `index` is past the instruction that raised.
void Interpreter::unwind(Object exception, bool addsTraceback) {
  auto setError = [&] {
    PyErr_Restore(Py_NewRef(Py_TYPE(exception.ptr())), exception.inc_ref().ptr(),
                  PyException_GetTraceback(exception.ptr()));
  };
  for (; !frames.empty(); addsTraceback = true) {
    PythonFrame &frame = frames.back();
    const Instruction &at = frame.program->instructions[frame.index - 1];
    if (addsTraceback && isShown(frame)) {
      Object real = realFrameOf(frame, frame.index - 1);
      setError();
      PyTraceBack_Here(reinterpret_cast<PyFrameObject *>(real.ptr()));
      py::error_already_set traced;
      PyException_SetTraceback(exception.ptr(), traced.trace().ptr());
    }
    if (at.handler >= 0) {
      frame.slots.resize(frame.program->variableCount + at.handlerDepth);
      if (at.pushesOffset)
        frame.slots.push_back(py::int_(at.offset));
      frame.slots.push_back(std::move(exception));
      frame.index = at.handler;
      return;
    }
    if (frame.generator && PyErr_GivenExceptionMatches(exception.ptr(), PyExc_StopIteration)) {
      Object cause = std::exchange(
          exception, py::handle(PyExc_RuntimeError)("generator raised StopIteration"));
      PyException_SetCause(exception.ptr(), cause.inc_ref().ptr());
      PyException_SetContext(exception.ptr(), cause.inc_ref().ptr());
    }
    leaveFrame({}, std::nullopt);
  }
  setError();
  throw py::error_already_set();
}

} // namespace llvmjit::capture
