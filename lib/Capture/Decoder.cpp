// The bytecode of CPython 3.11 and 3.12, in neutral form. Each opcode is one case; code with an
// opcode that has none (async code, `except*`, class bodies) is called, not interpreted.
//
// Between bytecodes the stack is laid out as CPython's, so CPython can resume our generators.

#include "Primitives.h"
#include "Program.h"

#include <opcode.h>

namespace llvmjit::capture {
namespace {

using enum Opcode;

py::handle binaryOperator(int number) {
  static const char *const names[] = {"add", "and", "floordiv", "lshift", "matmul",  "mul", "mod",
                                      "or",  "pow", "rshift",   "sub",    "truediv", "xor"};
  constexpr int count = std::size(names);
  std::string name = std::string(number < count ? "__" : "__i") + names[number % count] + "__";
  return Object(py::module_::import("operator").attr(name.c_str()));
}

py::handle comparison(int number) {
  static const char *const names[] = {"lt", "le", "eq", "ne", "gt", "ge"};
  return Object(py::module_::import("operator").attr(names[number]));
}

class Decoder {
public:
  explicit Decoder(Program &program) : program(program), code(program.code()) {}

  bool run() {
    Object bytes = own(PyCode_GetCode(code));
    const auto *units = reinterpret_cast<const uint8_t *>(PyBytes_AS_STRING(bytes.ptr()));
    int count = int(PyBytes_GET_SIZE(bytes.ptr()) / 2);
    for (int extension = 0; offset < count; offset = next) {
      int opcode = units[size_t(2) * offset], arg = extension << 8 | units[2 * offset + 1];
      for (next = offset + 1; next < count && units[size_t(2) * next] == CACHE;)
        ++next;
      extension = opcode == EXTENDED_ARG ? arg : 0;
      if (!(decodeVariables(opcode, arg) || decodeOperators(opcode, arg) ||
            decodeContainers(opcode, arg) || decodeCalls(opcode, arg) ||
            decodeControl(opcode, arg) || decodeExceptions(opcode, arg) ||
            decodeVersioned(opcode, arg)))
        return false;
    }
    for (size_t jump : jumps)
      program.instructions[jump].arg = program.indexAfter(program.instructions[jump].arg - 1);
    readExceptionTable();
    return true;
  }

private:
  template <typename... Parts> bool emit(Parts... parts) {
    for (Instruction instruction : std::initializer_list<Instruction>{parts...}) {
      instruction.offset = offset;
      if (instruction.opcode >= Jump && instruction.opcode <= JumpIfExhausted)
        jumps.push_back(program.instructions.size());
      program.instructions.push_back(instruction);
    }
    return true;
  }
  static Instruction op(Opcode opcode, int arg = 0) { return {opcode, arg}; }
  static Instruction push(py::handle value) { return {Push, 0, value}; }
  static Instruction apply(py::handle function, int count) { return {Apply, count, function}; }
  static Instruction truth() { return apply(OPERATOR("truth"), 1); }
  static Instruction flag(bool value) { return push(value ? Py_True : Py_False); }
  Instruction number(long value) { return push(program.constants.emplace_back(py::int_(value))); }
  Instruction name(int index) const { return push(PyTuple_GET_ITEM(code->co_names, index)); }
  Instruction constant(int index) const { return push(PyTuple_GET_ITEM(code->co_consts, index)); }

  bool loadCell(int variable) {
    return emit(op(Load, variable), push(PyTuple_GET_ITEM(code->co_localsplusnames, variable)),
                flag(variable >= code->co_nlocalsplus - code->co_nfreevars),
                apply(PRIMITIVE("load_cell"), 3));
  }
  bool loadAttribute(int index, bool isMethod) {
    emit(name(index), apply(BUILTIN("getattr"), 2));
    return !isMethod || emit(push({}), op(Swap, 2));
  }
  bool jumpIfNone(bool isNone, int target) {
    return emit(push(Py_None), apply(OPERATOR("is_"), 2),
                op(isNone ? JumpIfTrue : JumpIfFalse, target));
  }
  /// container, (depth - 1 more), value -- container, ...
  bool addTo(int depth, py::handle method) {
    return emit(op(Copy, depth + 1), op(Swap, 2), apply(method, 2), op(Pop));
  }

  bool decodeVariables(int opcode, int arg) {
    switch (opcode) {
    case NOP:
    case RESUME:
    case EXTENDED_ARG:
      return true;
    case POP_TOP:
      return emit(op(Pop));
    case PUSH_NULL:
      return emit(push({}));
    case COPY:
      return emit(op(Copy, arg));
    case SWAP:
      return emit(op(Swap, arg));
    case LOAD_CONST:
      return emit(constant(arg));
    case LOAD_FAST:
    case LOAD_CLOSURE:
      return emit(op(Load, arg));
    case STORE_FAST:
      return emit(op(Store, arg));
    case DELETE_FAST:
      return emit(op(Load, arg), op(Pop), push({}), op(Store, arg));
    case MAKE_CELL:
      return emit(op(MakeCell, arg));
    case COPY_FREE_VARS:
      emit(op(PushFunction), push(NAME("__closure__")), apply(BUILTIN("getattr"), 2),
           op(Spread, arg));
      for (int variable = code->co_nlocalsplus - arg; variable < code->co_nlocalsplus; ++variable)
        emit(op(Store, variable));
      return true;
    case LOAD_DEREF:
      return loadCell(arg);
    case DELETE_DEREF:
      loadCell(arg);
      emit(op(Pop), push(nothing()));
      [[fallthrough]];
    case STORE_DEREF:
      return emit(op(Load, arg), apply(PRIMITIVE("store_cell"), 2), op(Pop));
    case LOAD_GLOBAL:
      if (arg & 1)
        emit(push({}));
      loadsSuper = textOf(name(arg >> 1).operand) == "super";
      return emit(op(PushFunction), name(arg >> 1), apply(PRIMITIVE("load_global"), 2));
    case DELETE_GLOBAL:
      emit(push(nothing()));
      [[fallthrough]];
    case STORE_GLOBAL:
      return emit(op(PushFunction), name(arg), apply(PRIMITIVE("store_global"), 3), op(Pop));
    case IMPORT_NAME:
      return emit(name(arg), op(PushFunction), apply(PRIMITIVE("import_name"), 4));
    case IMPORT_FROM:
      return emit(op(Copy, 1), name(arg), apply(PROTOCOL("import_from"), 2));
    default:
      return false;
    }
  }

  bool decodeOperators(int opcode, int arg) {
    switch (opcode) {
    case UNARY_NEGATIVE:
      return emit(apply(OPERATOR("neg"), 1));
    case UNARY_INVERT:
      return emit(apply(OPERATOR("invert"), 1));
    case UNARY_NOT:
      return emit(truth(), apply(OPERATOR("not_"), 1));
    case BINARY_OP:
      return emit(apply(binaryOperator(arg), 2));
    case IS_OP:
      return emit(apply(arg ? OPERATOR("is_not") : OPERATOR("is_"), 2));
    case CONTAINS_OP:
      emit(op(Swap, 2), apply(OPERATOR("contains"), 2));
      return !arg || emit(apply(OPERATOR("not_"), 1));
    case BINARY_SUBSCR:
      return emit(apply(OPERATOR("getitem"), 2));
    case STORE_SUBSCR: // value, container, key --
      return emit(op(Swap, 2), op(Swap, 3), apply(OPERATOR("setitem"), 3), op(Pop));
    case DELETE_SUBSCR:
      return emit(apply(OPERATOR("delitem"), 2), op(Pop));
    case STORE_ATTR: // value, object --
      return emit(op(Swap, 2), name(arg), op(Swap, 2), apply(BUILTIN("setattr"), 3), op(Pop));
    case DELETE_ATTR:
      return emit(name(arg), apply(BUILTIN("delattr"), 2), op(Pop));
    case FORMAT_VALUE: {
      const py::handle conversions[] = {{}, BUILTIN("str"), BUILTIN("repr"), BUILTIN("ascii")};
      if (!(arg & FVS_MASK))
        emit(push(NAME("")));
      if (py::handle convert = conversions[arg & FVC_MASK])
        emit(op(Swap, 2), apply(convert, 1), op(Swap, 2));
      return emit(apply(BUILTIN("format"), 2));
    }
    case BUILD_STRING:
      return emit(apply(PRIMITIVE("build_string"), arg));
    case GET_LEN:
      return emit(op(Copy, 1), apply(BUILTIN("len"), 1));
    case MATCH_MAPPING:
    case MATCH_SEQUENCE:
      return emit(op(Copy, 1),
                  number(opcode == MATCH_MAPPING ? Py_TPFLAGS_MAPPING : Py_TPFLAGS_SEQUENCE),
                  apply(PRIMITIVE("has_type_flag"), 2));
    case MATCH_KEYS:
      return emit(op(Copy, 2), op(Copy, 2), apply(PROTOCOL("match_keys"), 2));
    case MATCH_CLASS:
      return emit(number(arg), apply(PROTOCOL("match_class"), 4));
    default:
      return false;
    }
  }

  bool decodeContainers(int opcode, int arg) {
    switch (opcode) {
    case BUILD_TUPLE:
      return emit(op(BuildTuple, arg));
    case BUILD_LIST:
      return emit(op(BuildList, arg));
    case BUILD_SET:
      return emit(op(BuildTuple, arg), apply(BUILTIN("set"), 1));
    case BUILD_MAP:
      return emit(apply(PRIMITIVE("build_dict"), 2 * arg));
    case BUILD_CONST_KEY_MAP: // (arg values), keys -- dict
      return emit(op(BuildTuple, arg + 1), apply(PROTOCOL("build_keyed_dict"), 1));
    case BUILD_SLICE:
      return emit(apply(BUILTIN("slice"), arg));
    case LIST_APPEND:
      return addTo(arg, PROTOCOL("list_append"));
    case SET_ADD:
      return addTo(arg, PROTOCOL("set_add"));
    case LIST_EXTEND:
      return addTo(arg, PROTOCOL("extend_list"));
    case SET_UPDATE:
      return addTo(arg, PROTOCOL("set_update"));
    case DICT_UPDATE:
      return addTo(arg, PROTOCOL("update_dict"));
    case DICT_MERGE: // callee, arguments, dict, mapping -- callee, arguments, dict
      return emit(op(Copy, arg + 1), op(Copy, arg + 4), apply(PROTOCOL("merge_keywords"), 3),
                  op(Pop));
    case MAP_ADD: // dict, ..., key, value -- dict, ...
      return emit(op(Copy, arg + 2), op(Swap, 3), op(Swap, 2), apply(OPERATOR("setitem"), 3),
                  op(Pop));
    case UNPACK_SEQUENCE:
      return emit(number(arg), apply(PROTOCOL("unpack"), 2), op(Spread, arg));
    case UNPACK_EX:
      return emit(number(arg & 0xff), number(arg >> 8), apply(PROTOCOL("unpack_starred"), 3),
                  op(Spread, (arg & 0xff) + (arg >> 8) + 1));
    default:
      return false;
    }
  }

  /// `super()` reads the first argument and the `__class__` cell from its caller's frame.
  bool callSuper() {
    int cell = code->co_nlocalsplus;
    while (cell-- > 0 && textOf(PyTuple_GET_ITEM(code->co_localsplusnames, cell)) != "__class__") {
    }
    if (cell < 0 || !code->co_argcount)
      return false;
    loadCell(cell);
    Object cells = own(PyCode_GetCellvars(code));
    if (check(PySequence_Contains(cells.ptr(), PyTuple_GET_ITEM(code->co_localsplusnames, 0))))
      return loadCell(0) && emit(op(CallStacked, 2));
    return emit(op(Load, 0), op(CallStacked, 2));
  }

  bool decodeCalls(int opcode, int arg) {
    switch (opcode) {
    case KW_NAMES:
      keywordNames = constant(arg).operand;
      return true;
    case CALL:
      if (!arg && loadsSuper && program.instructions.back().operand.is(PRIMITIVE("load_global")) &&
          callSuper())
        return true;
      return emit(Instruction{CallStacked, arg, std::exchange(keywordNames, {})});
    case CALL_FUNCTION_EX:
      if (arg & 1)
        return emit(op(Swap, 2), apply(BUILTIN("tuple"), 1), op(Swap, 2), op(CallUnpacked, 1));
      return emit(apply(BUILTIN("tuple"), 1), op(CallUnpacked));
    case MAKE_FUNCTION:
      return emit(number(arg), op(PushFunction),
                  apply(PRIMITIVE("make_function"), std::popcount(unsigned(arg)) + 3));
    case LOAD_BUILD_CLASS:
      return emit(push(BUILTIN("__build_class__")));
    default:
      return false;
    }
  }

  bool decodeControl(int opcode, int arg) {
    switch (opcode) {
    case JUMP_FORWARD:
      return emit(op(Jump, next + arg));
    case JUMP_BACKWARD:
    case JUMP_BACKWARD_NO_INTERRUPT:
      return emit(op(Jump, next - arg));
    case GET_ITER:
    case GET_YIELD_FROM_ITER:
      return emit(apply(BUILTIN("iter"), 1));
    case FOR_ITER: // From 3.12 the target is an END_FOR, which the loop's exit skips.
      return emit(op(Copy, 1), apply(PRIMITIVE("advance"), 1),
                  op(JumpIfExhausted, next + arg + (PY_VERSION_HEX >= 0x030c0000)));
    case RETURN_VALUE:
      return emit(op(Return));
    case RETURN_GENERATOR:
      return emit(op(MakeGenerator));
    case YIELD_VALUE:
      return emit(op(Yield));
    case SEND: // receiver, value -- receiver, what it yields; or jumps with what it returns
      emit(op(Copy, 2), op(Swap, 2), push(Py_None), apply(PRIMITIVE("resume"), 3), op(Spread, 2),
           op(JumpIfFalse, next));
      if (PY_VERSION_HEX < 0x030c0000)
        emit(op(Swap, 2), op(Pop));
      return emit(op(Jump, next + arg));
    default:
      return false;
    }
  }

  bool decodeExceptions(int opcode, int arg) {
    switch (opcode) {
    case LOAD_ASSERTION_ERROR:
      return emit(push(PyExc_AssertionError));
    case RAISE_VARARGS:
      return arg ? emit(apply(PROTOCOL("make_exception"), arg), op(Raise))
                 : emit(apply(PROTOCOL("active_exception"), 0), op(Reraise));
    case RERAISE:
      return emit(op(Reraise));
    case PUSH_EXC_INFO: // exception -- the one handled before, exception
      return emit(op(Copy, 1), apply(PRIMITIVE("swap_handled"), 1), op(Swap, 2));
    case POP_EXCEPT:
      return emit(apply(PRIMITIVE("swap_handled"), 1), op(Pop));
    case CHECK_EXC_MATCH: // exception, class -- exception, bool
      return emit(op(Copy, 2), op(Swap, 2), apply(PRIMITIVE("matches_exception"), 2));
    case BEFORE_WITH: // manager -- its __exit__, what __enter__ returns
      return emit(apply(PROTOCOL("bind_context"), 1), op(Spread, 2), push({}), op(Swap, 2),
                  op(CallStacked));
    case WITH_EXCEPT_START: // __exit__, offset, previous, exception -- ..., what __exit__ returns
      return emit(op(Copy, 4), op(Copy, 2), apply(PROTOCOL("exit_context"), 2));
    default:
      return false;
    }
  }

#if PY_VERSION_HEX < 0x030c0000
  bool decodeVersioned(int opcode, int arg) {
    switch (opcode) {
    case PRECALL:
      return true;
    case LOAD_ATTR:
    case LOAD_METHOD:
      return loadAttribute(arg, opcode == LOAD_METHOD);
    case COMPARE_OP:
      return emit(apply(comparison(arg), 2));
    case UNARY_POSITIVE:
      return emit(apply(OPERATOR("pos"), 1));
    case LIST_TO_TUPLE:
      return emit(apply(BUILTIN("tuple"), 1));
    case JUMP_IF_FALSE_OR_POP:
    case JUMP_IF_TRUE_OR_POP:
      return emit(op(Copy, 1), truth(),
                  op(opcode == JUMP_IF_TRUE_OR_POP ? JumpIfTrue : JumpIfFalse, next + arg),
                  op(Pop));
    case POP_JUMP_BACKWARD_IF_FALSE:
      return emit(truth(), op(JumpIfFalse, next - arg));
    case POP_JUMP_BACKWARD_IF_TRUE:
      return emit(truth(), op(JumpIfTrue, next - arg));
    case POP_JUMP_FORWARD_IF_FALSE:
      return emit(truth(), op(JumpIfFalse, next + arg));
    case POP_JUMP_FORWARD_IF_TRUE:
      return emit(truth(), op(JumpIfTrue, next + arg));
    case POP_JUMP_BACKWARD_IF_NONE:
    case POP_JUMP_BACKWARD_IF_NOT_NONE:
      return jumpIfNone(opcode == POP_JUMP_BACKWARD_IF_NONE, next - arg);
    case POP_JUMP_FORWARD_IF_NONE:
    case POP_JUMP_FORWARD_IF_NOT_NONE:
      return jumpIfNone(opcode == POP_JUMP_FORWARD_IF_NONE, next + arg);
    default:
      return false;
    }
  }
#else
  bool decodeVersioned(int opcode, int arg) {
    constexpr int stopIterationError = 3, unaryPositive = 5, listToTuple = 6;
    switch (opcode) {
    case LOAD_ATTR:
      return loadAttribute(arg >> 1, arg & 1);
    case LOAD_SUPER_ATTR: // super, class, self -- attribute
      return emit(op(CallStacked, 1)) && loadAttribute(arg >> 2, arg & 1);
    case LOAD_FAST_CHECK:
      return emit(op(Load, arg));
    case LOAD_FAST_AND_CLEAR:
      return emit(op(Take, arg));
    case RETURN_CONST:
      return emit(constant(arg), op(Return));
    case COMPARE_OP:
      return emit(apply(comparison(arg >> 4), 2));
    case BINARY_SLICE:
      return emit(apply(BUILTIN("slice"), 2)) && decodeOperators(BINARY_SUBSCR, 0);
    case STORE_SLICE:
      return emit(apply(BUILTIN("slice"), 2)) && decodeOperators(STORE_SUBSCR, 0);
    case END_FOR:
      return emit(op(Pop), op(Pop));
    case END_SEND:
      return emit(op(Swap, 2), op(Pop));
    case CLEANUP_THROW: // CPython itself does all throwing into a `yield from`.
      return emit(op(Reraise));
    case POP_JUMP_IF_FALSE:
    case POP_JUMP_IF_TRUE:
      return emit(truth(), op(opcode == POP_JUMP_IF_TRUE ? JumpIfTrue : JumpIfFalse, next + arg));
    case POP_JUMP_IF_NONE:
    case POP_JUMP_IF_NOT_NONE:
      return jumpIfNone(opcode == POP_JUMP_IF_NONE, next + arg);
    case CALL_INTRINSIC_1: // The interpreter converts a StopIteration that leaves a generator.
      return arg == stopIterationError ||
             ((arg == unaryPositive || arg == listToTuple) &&
              emit(apply(arg == listToTuple ? BUILTIN("tuple") : OPERATOR("pos"), 1)));
    default:
      return false;
    }
  }
#endif

  /// The format is in CPython's Objects/exception_handling_notes.txt.
  void readExceptionTable() {
    const char *byte = PyBytes_AS_STRING(code->co_exceptiontable);
    const char *end = byte + PyBytes_GET_SIZE(code->co_exceptiontable);
    auto read = [&] {
      int value = *byte & 63;
      while (*byte++ & 64)
        value = value << 6 | (*byte & 63);
      return value;
    };
    while (byte < end) {
      int start = read(), length = read(), target = read(), depthAndFlag = read();
      for (int index = program.indexAfter(start - 1), last = program.indexAfter(start + length - 1);
           index < last; ++index) {
        Instruction &covered = program.instructions[index];
        covered.handler = program.indexAfter(target - 1);
        covered.handlerDepth = depthAndFlag >> 1;
        covered.pushesOffset = depthAndFlag & 1;
      }
    }
  }

  Program &program;
  PyCodeObject *code;
  /// Of this bytecode and the next, in code units. Until the end of `run`, jumps hold these.
  int offset = 0, next = 0;
  std::vector<size_t> jumps;
  py::handle keywordNames;
  bool loadsSuper = false;
};

} // namespace

std::unique_ptr<Program> Program::decode(py::handle code) {
  auto program = std::make_unique<Program>();
  program->owner = borrow(code);
  program->variableCount = program->code()->co_nlocalsplus;
  int flags = program->code()->co_flags;
  if (!(flags & CO_OPTIMIZED) ||
      flags & (CO_COROUTINE | CO_ASYNC_GENERATOR | CO_ITERABLE_COROUTINE) ||
      !Decoder(*program).run())
    return nullptr;
  return program;
}

} // namespace llvmjit::capture
