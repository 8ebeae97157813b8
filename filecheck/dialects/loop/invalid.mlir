// RUN: tenfold-opt %s --split-input-file --verify-diagnostics

loop.kernel "k" [n] (%x: !loop.buffer<f32>) {}
// expected-error @below {{'k' is defined twice}}
loop.kernel "k" [n] (%x: !loop.buffer<f32>) {}

// -----

loop.entry ["x" : !nn.tensor<[n], f32>] -> [] target "generic" (%x: !loop.buffer<f32>) {}
// expected-error @below {{a module has only one entry}}
loop.entry ["x" : !nn.tensor<[n], f32>] -> [] target "generic" (%x: !loop.buffer<f32>) {}

// -----

// expected-error @below {{takes only buffers}}
loop.kernel "k" [] (%v: !loop.value<f32>) {}

// -----

// expected-error @below {{2 * n is not a symbol}}
loop.kernel "k" [2 * n] () {}

// -----

// expected-error @below {{must take a buffer of each input's type}}
loop.entry ["x" : !nn.tensor<[n], f32>] -> [] target "generic" (%x: !loop.buffer<i32>) {}

// -----

// expected-error @below {{n is not defined here}}
loop.entry ["x" : !nn.tensor<[2 * n], f32>] -> [] target "generic" (%x: !loop.buffer<f32>) {}

// -----

// expected-error @below {{output 'y' has no loop.output}}
loop.entry [] -> ["y" : !nn.tensor<[1], f32>] target "generic" () {}

// -----

loop.entry [] -> ["y" : !nn.tensor<[1], f32>] target "generic" () {
  // expected-error @below {{there is no output 1}}
  %y = loop.output 1 : f32
}

// -----

loop.entry [] -> ["y" : !nn.tensor<[1], f32>] target "generic" () {
  // expected-error @below {{must have the output's type}}
  %y = loop.output 0 : i32
}

// -----

loop.entry [] -> ["y" : !nn.tensor<[m], f32>] target "generic" () {
  // expected-error @below {{m is not defined here}}
  %y = loop.output 0 : f32
}

// -----

loop.kernel "k" [n] (%x: !loop.buffer<f32>) {
  // expected-error @below {{cannot be inside a function}}
  loop.kernel "inner" [] () {}
}

// -----

loop.kernel "k" [n] (%x: !loop.buffer<f32>) {
  // expected-error @below {{belongs in the entry}}
  %t = loop.alloc n : f32
}

// -----

loop.entry ["x" : !nn.tensor<[n], f32>] -> [] target "generic" (%x: !loop.buffer<f32>) {
  // expected-error @below {{belongs in a kernel}}
  loop.parallel i to n worker w {}
}

// -----

loop.entry ["x" : !nn.tensor<[n], f32>] -> [] target "generic" (%x: !loop.buffer<f32>) {
  // expected-error @below {{the entry has no vectors}}
  %v = loop.constant f32[1.0] : 4xf32
}

// -----

loop.kernel "k" [n] (%x: !loop.buffer<f32>) {
  loop.for i = 0 to n {}
  // expected-error @below {{i is not defined here}}
  %v = loop.load %x[i] : f32
}

// -----

loop.kernel "k" [n] (%x: !loop.buffer<f32>) {
  // expected-error @below {{n is already defined}}
  loop.let n = 1
}

// -----

loop.kernel "k" [n] (%x: !loop.buffer<f32>) {
  // expected-error @below {{the step must be positive}}
  loop.for i = 0 to n step 0 {}
}

// -----

loop.kernel "k" [n] (%x: !loop.buffer<f32>) {
  // expected-error @below {{cannot count from below 0}}
  loop.for i = -1 to n {}
}

// -----

loop.kernel "k" [n] (%x: !loop.buffer<f32>) {
  // expected-error @below {{unrolling needs constant bounds}}
  loop.for i = 0 to n unroll true {}
}

// -----

loop.kernel "k" [n] (%x: !loop.buffer<f32>) {
  loop.for i = 0 to 100 unroll true {
    // expected-error @below {{unrolls to more than 4096 copies}}
    loop.for j = 0 to 100 unroll true {}
  }
}

// -----

loop.kernel "k" [n] (%x: !loop.buffer<f32>) {
  // expected-error @below {{its region takes no arguments}}
  "loop.if"() <{conditions = #nn.param<"[]">}> ({^bb0(%a: !loop.value<f32>): }, {^bb1: }) : () -> ()
}

// -----

loop.kernel "k" [n] (%x: !loop.buffer<f32>) {
  loop.parallel i to n worker w {
    // expected-error @below {{cannot be inside another loop.parallel}}
    loop.parallel j to n worker v {}
  }
}

// -----

loop.kernel "k" [n] (%x: !loop.buffer<f32>) {
  %f = loop.constant f32[1.0] : f32
  loop.parallel i to n worker w {
    // expected-error @below {{tasks share only buffers that are not local}}
    loop.store %f, %x[i]
  }
}

// -----

loop.kernel "k" [n] (%x: !loop.buffer<f32>) {
  %t = loop.local 4 : f32
  %u = loop.view %t[1] : f32
  loop.parallel i to n worker w {
    // expected-error @below {{tasks share only buffers that are not local}}
    %v = loop.load %u[0] : f32
  }
}

// -----

loop.kernel "k" [n] (%x: !loop.buffer<f32>) {
  loop.parallel i to n worker w {}
}
loop.kernel "outer" [n] (%x: !loop.buffer<f32>) {
  loop.parallel i to n worker w {
    // expected-error @below {{'k' holds a loop.parallel, and so does its caller}}
    loop.call "k"(%x) [n]
  }
}

// -----

loop.entry ["x" : !nn.tensor<[n], f32>] -> [] target "generic" (%x: !loop.buffer<f32>) {
  // expected-error @below {{there is no kernel 'k'}}
  loop.call "k"(%x) [n]
}

// -----

loop.kernel "k" [n] (%x: !loop.buffer<f32>) {
  // expected-error @below {{'k' calls itself}}
  loop.call "k"(%x) [n]
}

// -----

loop.kernel "k" [n] (%x: !loop.buffer<f32>) {}
loop.entry ["x" : !nn.tensor<[n], f32>] -> [] target "generic" (%x: !loop.buffer<f32>) {
  // expected-error @below {{'k' takes buffers of (f32), not (f32, f32)}}
  loop.call "k"(%x, %x) [n]
}

// -----

loop.kernel "k" [n] (%x: !loop.buffer<f32>) {}
loop.entry ["x" : !nn.tensor<[n], f32>] -> [] target "generic" (%x: !loop.buffer<f32>) {
  // expected-error @below {{'k' takes 1 sizes}}
  loop.call "k"(%x) []
}

// -----

loop.kernel "k" [n] (%x: !loop.buffer<f32>) {
  %f = loop.constant f32[1.0] : f32
  // expected-error @below {{'buffer' must be a loop.buffer}}
  %v = loop.load %f[0] : f32
}

// -----

loop.kernel "k" [n] (%x: !loop.buffer<f32>) {
  // expected-error @below {{'args' must be a loop.value}}
  %v = loop.neg %x : f32
}

// -----

loop.kernel "k" [n] (%x: !loop.buffer<f32>) {
  // expected-error @below {{has the wrong results}}
  %v = "loop.size"() <{value = #nn.param<"1">}> : () -> i64
}

// -----

loop.kernel "k" [n] (%x: !loop.buffer<f32>) {
  // expected-error @below {{a buffer of f32 does not hold i32}}
  %v = loop.load %x[0] : i32
}

// -----

loop.kernel "k" [n] (%x: !loop.buffer<f32>) {
  %t = loop.local 2 : 4xf32
  // expected-error @below {{a buffer of vectors takes no stride or count}}
  %v = loop.load %t[0] count n : 4xf32
}

// -----

loop.kernel "k" [n] (%x: !loop.buffer<f32>) {
  // expected-error @below {{must have from 0 to 1048576 bytes}}
  %t = loop.local 1000000 : f32
}

// -----

loop.kernel "k" [n] (%x: !loop.buffer<f32>) {
  // expected-error @below {{must have scalar elements}}
  %t = loop.view %x[0] : 4xf32
}

// -----

loop.kernel "k" [n] (%x: !loop.buffer<f32>) {
  %t = loop.local 2 : 4xi1
  // expected-error @below {{cannot view vectors of i1}}
  %u = loop.view %t[0] : i1
}

// -----

loop.entry ["x" : !nn.tensor<[n], f32>] -> [] target "generic" (%x: !loop.buffer<f32>) {
  // expected-error @below {{must have the recipe's type}}
  %w = loop.weight 2xi32[1, 2] : f32
}

// -----

loop.kernel "k" [n] (%x: !loop.buffer<f32>) {
  // expected-error @below {{2xf32[1.0, 2.0] is not a value of 4xf32}}
  %v = loop.constant 2xf32[1.0, 2.0] : 4xf32
}

// -----

loop.kernel "k" [n] (%x: !loop.buffer<f32>) {
  // expected-error @below {{must be an i64}}
  %v = loop.size n : i32
}

// -----

loop.kernel "k" [n] (%x: !loop.buffer<f32>) {
  %f = loop.constant f32[1.0] : f32
  // expected-error @below {{takes an i64}}
  loop.bind m = %f
}

// -----

loop.kernel "k" [n] (%x: !loop.buffer<f32>) {
  %f = loop.constant f32[1.0] : f32
  // expected-error @below {{takes an i1}}
  loop.check %f, "why"
}

// -----

loop.kernel "k" [n] (%x: !loop.buffer<f32>) {
  %v = loop.constant f32[1.0] : 4xf32
  // expected-error @below {{takes a scalar of its type}}
  %w = loop.splat %v : 4xf32
}

// -----

loop.kernel "k" [n] (%x: !loop.buffer<f32>) {
  %v = loop.constant f32[1.0] : 4xf32
  %f = loop.constant f32[1.0] : f32
  // expected-error @below {{must be vectors of one type}}
  %w = loop.shuffle %v, %f [0, 1, 2, 3] : 4xf32
}

// -----

loop.kernel "k" [n] (%x: !loop.buffer<f32>) {
  %v = loop.constant f32[1.0] : 4xf32
  // expected-error @below {{needs 4 picks from 0 to 7}}
  %w = loop.shuffle %v, %v [0, 1, 2, 8] : 4xf32
}

// -----

loop.kernel "k" [n] (%x: !loop.buffer<f32>) {
  %h = loop.constant f16[1.0] : f16
  // expected-error @below {{does not take f16}}
  %w = loop.fold add %h : f16
}

// -----

loop.kernel "k" [n] (%x: !loop.buffer<f32>) {
  %v = loop.constant f32[1.0] : 4xf32
  // expected-error @below {{gives a scalar of the operand's type}}
  %w = loop.fold add %v : 4xf32
}

// -----

loop.kernel "k" [n] (%x: !loop.buffer<f32>) {
  %f = loop.constant f32[1.0] : f32
  // expected-error @below {{takes 2 operands}}
  %w = loop.add %f : f32
}

// -----

loop.kernel "k" [n] (%x: !loop.buffer<f32>) {
  %f = loop.constant f32[1.0] : f32
  %v = loop.constant f32[1.0] : 4xf32
  // expected-error @below {{lanes must agree}}
  %w = loop.add %f, %v : 4xf32
}

// -----

loop.kernel "k" [n] (%x: !loop.buffer<f32>) {
  %f = loop.constant f32[1.0] : f32
  %h = loop.constant f16[1.0] : f16
  // expected-error @below {{the operands must have one type}}
  %w = loop.add %h, %f : f32
}

// -----

loop.kernel "k" [n] (%x: !loop.buffer<f32>) {
  %f = loop.constant f32[1.0] : f32
  // expected-error @below {{does not take f32}}
  %w = loop.and %f, %f : f32
}

// -----

loop.kernel "k" [n] (%x: !loop.buffer<f32>) {
  %f = loop.constant f32[1.0] : f32
  // expected-error @below {{gives i1, not f32}}
  %w = loop.lt %f, %f : f32
}

// -----

loop.kernel "k" [n] (%x: !loop.buffer<f32>) {
  %f = loop.constant f32[1.0] : f32
  // expected-error @below {{takes an i1 and two values of its type}}
  %w = loop.select %f, %f, %f : f32
}

// -----

loop.kernel "k" [n] (%x: !loop.buffer<f32>) {
  %f = loop.constant f32[1.0] : f32
  // expected-error @below {{the sizes must agree}}
  %w = loop.bitcast %f : i64
}
