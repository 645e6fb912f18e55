// CPython 3.11 and 3.12, from the inside.

#include "Internals.h"

#include <frameobject.h>
#define Py_BUILD_CORE
#include <internal/pycore_frame.h>
#undef Py_BUILD_CORE

#include <cstring>

namespace llvmjit::capture {
namespace {

PyGenObject *asGenerator(py::handle object) {
  return reinterpret_cast<PyGenObject *>(object.ptr());
}

_PyInterpreterFrame *frameOf(py::handle generator) {
  return reinterpret_cast<_PyInterpreterFrame *>(asGenerator(generator)->gi_iframe);
}

_PyInterpreterFrame *dataOf(py::handle frame) {
  return reinterpret_cast<PyFrameObject *>(frame.ptr())->f_frame;
}

PyCodeObject *codeOf(py::handle function) {
  return reinterpret_cast<PyCodeObject *>(PyFunction_GET_CODE(function.ptr()));
}

thread_local PythonCodeWatch *currentWatch = nullptr;
// The hook is the interpreter's, so it is shared by all threads that watch.
_PyFrameEvalFunction outerEvaluator = nullptr;
unsigned watchCount = 0;

PyObject *evaluateWatched(PyThreadState *thread, _PyInterpreterFrame *frame, int throwing) {
  if (currentWatch && !isIdentityHash(reinterpret_cast<PyObject *>(frame->f_code)))
    currentWatch->sawCode = true;
  return outerEvaluator(thread, frame, throwing);
}

} // namespace

Object makeUnique(py::handle value) {
  if (PyFloat_Check(value.ptr()))
    return py::float_(PyFloat_AS_DOUBLE(value.ptr()));
  if (PyUnicode_Check(value.ptr())) {
    Py_ssize_t length = PyUnicode_GET_LENGTH(value.ptr());
    Object copy = own(PyUnicode_New(length, PyUnicode_MAX_CHAR_VALUE(value.ptr())));
    check(int(PyUnicode_CopyCharacters(copy.ptr(), 0, value.ptr(), 0, length) < 0) * -1);
    return copy;
  }
  // Only small integers are cached, and each of those has the layout of any other with one digit.
  constexpr int64_t uncached = 1 << 14;
  auto number = value.cast<int64_t>();
  if (std::abs(number) >= uncached)
    return py::int_(number);
  Object copy = py::int_(uncached);
  std::memcpy(static_cast<void *>(copy.ptr() + 1), value.ptr() + 1,
              PyLong_Type.tp_basicsize + PyLong_Type.tp_itemsize - sizeof(PyObject));
  return copy;
}

Object handledException() {
  PyObject *exception = PyThreadState_Get()->exc_info->exc_value;
  return exception ? borrow(exception) : py::none();
}

void setHandledException(py::handle exception) {
  Py_XSETREF(PyThreadState_Get()->exc_info->exc_value, exception.inc_ref().ptr());
}

// As _Py_MakeCoro and RETURN_GENERATOR do, neither of which is exported.
Object newGenerator(py::handle function) {
  auto *callable = reinterpret_cast<PyFunctionObject *>(function.ptr());
  PyCodeObject *code = codeOf(function);
  Object object = own(reinterpret_cast<PyObject *>(
      PyObject_GC_NewVar(PyGenObject, &PyGen_Type, code->co_nlocalsplus + code->co_stacksize)));
  std::memset(static_cast<void *>(object.ptr() + 1), 0,
              PyGen_Type.tp_basicsize + code->co_nlocalsplus * sizeof(void *) - sizeof(PyObject));
  PyGenObject *generator = asGenerator(object);
  generator->gi_name = Py_NewRef(callable->func_name);
  generator->gi_qualname = Py_NewRef(callable->func_qualname);
  generator->gi_frame_state = FRAME_EXECUTING;
  _PyInterpreterFrame *frame = frameOf(object);
#if PY_VERSION_HEX < 0x030c0000
  generator->gi_code = reinterpret_cast<PyCodeObject *>(Py_NewRef(code));
  frame->f_func = reinterpret_cast<PyFunctionObject *>(Py_NewRef(callable));
#else
  frame->f_funcobj = Py_NewRef(callable);
#endif
  frame->f_code = reinterpret_cast<PyCodeObject *>(Py_NewRef(code));
  frame->f_globals = callable->func_globals;
  frame->f_builtins = callable->func_builtins;
  frame->prev_instr = _PyCode_CODE(code);
  frame->owner = FRAME_OWNED_BY_GENERATOR;
  PyObject_GC_Track(generator);
  return object;
}

GeneratorState stateOf(py::handle generator) {
  int8_t state = asGenerator(generator)->gi_frame_state;
  if (state == FRAME_CREATED || state == FRAME_SUSPENDED)
    return state == FRAME_CREATED ? GeneratorState::Created : GeneratorState::Suspended;
  return state == FRAME_EXECUTING ? GeneratorState::Running : GeneratorState::Finished;
}

py::handle functionOf(py::handle generator) {
#if PY_VERSION_HEX < 0x030c0000
  return reinterpret_cast<PyObject *>(frameOf(generator)->f_func);
#else
  return frameOf(generator)->f_funcobj;
#endif
}

Suspension peekGenerator(py::handle generator) {
  _PyInterpreterFrame *frame = frameOf(generator);
  Suspension suspension{int(frame->prev_instr - _PyCode_CODE(frame->f_code)), {}};
  for (int slot = 0; slot < frame->stacktop; ++slot)
    suspension.slots.push_back(borrow(frame->localsplus[slot]));
  if (PyObject *handled = asGenerator(generator)->gi_exc_state.exc_value; handled != Py_None)
    suspension.handled = borrow(handled);
  return suspension;
}

Suspension resumeGenerator(py::handle generator) {
  Suspension suspension = peekGenerator(generator);
  _PyInterpreterFrame *frame = frameOf(generator);
  while (frame->stacktop)
    Py_XDECREF(std::exchange(frame->localsplus[--frame->stacktop], nullptr));
  // At a `yield from`, `gi_yieldfrom` would read the top of the stack.
  frame->prev_instr = _PyCode_CODE(frame->f_code);
  Py_CLEAR(asGenerator(generator)->gi_exc_state.exc_value);
  asGenerator(generator)->gi_frame_state = FRAME_EXECUTING;
  return suspension;
}

void suspendGenerator(py::handle generator, Suspension suspension) {
  _PyInterpreterFrame *frame = frameOf(generator);
  for (Object &slot : suspension.slots)
    frame->localsplus[frame->stacktop++] = slot.release().ptr();
  frame->prev_instr = _PyCode_CODE(frame->f_code) + suspension.offset;
  asGenerator(generator)->gi_exc_state.exc_value = suspension.handled.release().ptr();
  asGenerator(generator)->gi_frame_state =
      suspension.offset < frame->f_code->_co_firsttraceable ? FRAME_CREATED : FRAME_SUSPENDED;
}

void finishGenerator(py::handle generator) {
  asGenerator(generator)->gi_frame_state = FRAME_COMPLETED;
}

Object newRealFrame(py::handle codeObject, py::handle globals, std::span<const Object> variables,
                    int offset) {
  auto *code = reinterpret_cast<PyCodeObject *>(codeObject.ptr());
  Object frame = own(
      reinterpret_cast<PyObject *>(PyFrame_New(PyThreadState_Get(), code, globals.ptr(), nullptr)));
  _PyInterpreterFrame *data = dataOf(frame);
  for (size_t slot = 0; slot < variables.size() && int(slot) < code->co_nlocalsplus; ++slot)
    data->localsplus[slot] = variables[slot].inc_ref().ptr();
  // CPython expects a cell wherever the code has made one, even if nothing reads it any more.
  const char *kinds = PyBytes_AS_STRING(code->co_localspluskinds);
  constexpr int cellOrFree = 0x40 | 0x80;
  for (int slot = 0; slot < code->co_nlocalsplus; ++slot)
    if (kinds[slot] & cellOrFree && !data->localsplus[slot])
      data->localsplus[slot] = PyCell_New(nullptr);
  data->prev_instr = _PyCode_CODE(code) + offset;
  return frame;
}

LinkedFrame::LinkedFrame(Object object) : frame(std::move(object)) {
  _PyInterpreterFrame *data = dataOf(frame);
  data->frame_obj = reinterpret_cast<PyFrameObject *>(frame.inc_ref().ptr());
  data->previous = std::exchange(PyThreadState_Get()->cframe->current_frame, data);
}

LinkedFrame::~LinkedFrame() {
  _PyInterpreterFrame *data = dataOf(frame);
  Py_CLEAR(data->frame_obj);
  // As take_ownership: a frame that outlives the call keeps its caller.
  if (auto *object = reinterpret_cast<PyFrameObject *>(frame.ptr()); Py_REFCNT(object) > 1)
    object->f_back = PyFrame_GetBack(object);
  PyThreadState_Get()->cframe->current_frame = std::exchange(data->previous, nullptr);
}

PythonCodeWatch::PythonCodeWatch()
    : outer(std::exchange(currentWatch, this)), wasCollecting(PyGC_Disable()) {
  PyInterpreterState *interpreter = PyInterpreterState_Get();
  if (watchCount++)
    return;
  outerEvaluator = _PyInterpreterState_GetEvalFrameFunc(interpreter);
  _PyInterpreterState_SetEvalFrameFunc(interpreter, evaluateWatched);
}

PythonCodeWatch::~PythonCodeWatch() {
  if (!--watchCount)
    _PyInterpreterState_SetEvalFrameFunc(PyInterpreterState_Get(), outerEvaluator);
  if (wasCollecting)
    PyGC_Enable();
  currentWatch = outer;
}

bool isIdentityHash(py::handle code) {
  std::string_view name = textOf(reinterpret_cast<PyCodeObject *>(code.ptr())->co_qualname);
  return name == "Tensor.__hash__" || name == "Enum.__hash__";
}

} // namespace llvmjit::capture
