// The dialect's generated code. It is compiled alone, so editing a verifier does not rebuild it.

#include "Trace/Trace.h"

#include "mlir/IR/DialectImplementation.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace llvmjit::trace;

#include "Trace/TraceDialect.cpp.inc"
#include "Trace/TraceEnums.cpp.inc"
#include "Trace/TraceInterfaces.cpp.inc"
#define GET_ATTRDEF_CLASSES
#include "Trace/TraceAttrs.cpp.inc"
#define GET_TYPEDEF_CLASSES
#include "Trace/TraceTypes.cpp.inc"
#define GET_OP_CLASSES
#include "Trace/TraceOps.cpp.inc"

void TraceDialect::initialize() {
  addAttributes<
#define GET_ATTRDEF_LIST
#include "Trace/TraceAttrs.cpp.inc"
      >();
  addTypes<
#define GET_TYPEDEF_LIST
#include "Trace/TraceTypes.cpp.inc"
      >();
  addOperations<
#define GET_OP_LIST
#include "Trace/TraceOps.cpp.inc"
      >();
}
