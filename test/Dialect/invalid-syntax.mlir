// RUN: trace-opt %s --split-input-file --verify-diagnostics

// expected-error @+1 {{unsupported element type 'i4'}}
!t = !trace.tensor<[4], i4>

// -----

// expected-error @+1 {{expected one stride for each size}}
!t = !trace.tensor<[4, 5], f32, [1]>

// -----

// expected-error @+1 {{expected a size or stride, found -1}}
!t = !trace.tensor<[-1], f32>

// -----

// expected-error @+1 {{expected a size or stride, found d0}}
!t = !trace.tensor<[4], f32, [d0]>

// -----

// expected-error @+1 {{expected a variable such as s0, n1, d2 or i0, found batch}}
#e = #trace.expr<batch>

// -----

// expected-error @+1 {{division by zero}}
#e = #trace.expr<floordiv(s0, s1 - s1)>

// -----

// expected-error @+2 {{nested deeper than 100}}
#a = #trace.arguments<[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[
[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[
]]]]]]]]]]]]]]]]]]]]]]]]]]]]]]]]]]]]]]]]]]]]]]]]]]]]]]]]]]]]
]]]]]]]]]]]]]]]]]]]]]]]]]]]]]]]]]]]]]]]]]]]]]]]]]]]]]]]]]]]]>
