// RUN: trace-opt %s --split-input-file --verify-diagnostics | trace-opt --split-input-file | FileCheck %s

// CHECK-LABEL: trace.frame @layer
// CHECK: ^bb0(%[[SELF:.*]]: !trace.word):
// CHECK: %[[DICT:.*]] = trace.invoke "__dict__" helper 4(%[[SELF]])
// CHECK: %[[VERSION:.*]] = trace.field "version" of %[[DICT]] at 24
// CHECK: trace.unless_cached %[[VERSION]] in 0 {
// CHECK:   %[[KEY:.*]] = trace.slot 1 ".bias"
// CHECK:   %[[BIAS:.*]] = trace.invoke "dict item" helper 0(%[[DICT]], %[[KEY]])
// CHECK:   trace.expect "is present" %[[BIAS]] differs null blame 2
// CHECK:   trace.keep %[[BIAS]] in 3
trace.frame @layer {
^bb0(%self: !trace.word):
  %dict = trace.invoke "__dict__" helper 4(%self)
  %version = trace.field "version" of %dict at 24
  trace.unless_cached %version in 0 {
    %key = trace.slot 1 ".bias"
    %bias = trace.invoke "dict item" helper 0(%dict, %key)
    trace.expect "is present" %bias differs null blame 2
    trace.keep %bias in 3
  }
}

// CHECK-LABEL: trace.frame @entry
// CHECK: trace.field "version" of %{{.*}} at 384 narrow
// CHECK: trace.expect "is" %{{.*}} is %{{.*}} blame 2
// CHECK: trace.inspect @layer(%{{.*}}) from 3
// CHECK: %[[MADE:.*]] = trace.effect "build_tuple" helper 11(
// CHECK: trace.exit "return" helper 12(%[[MADE]])
trace.frame @entry {
^bb0(%state: !trace.word):
  %module = trace.field "self" of %state at 0
  %tag = trace.field "version" of %module at 384 narrow
  %expected = trace.slot 1 "expected"
  trace.expect "is" %module is %expected blame 2
  trace.inspect @layer(%module) from 3
  %made = trace.effect "build_tuple" helper 11(%expected, %module)
  trace.exit "return" helper 12(%made)
}

// -----

// expected-error @below {{expected one argument, a word}}
trace.frame @two_arguments {
^bb0(%a: !trace.word, %b: !trace.word):
}

// -----

trace.frame @unknown_callee {
^bb0(%a: !trace.word):
  // expected-error @below {{expected the name of a trace.frame, found @nowhere}}
  trace.inspect @nowhere(%a) from 0
}
