// RUN: %roundtrip

loop.kernel "everything" [n, pitch] comment "every op of a kernel" (%x: !loop.buffer<f32>, %y: !loop.buffer<f32>) {
  loop.let rows = (n + 7) floordiv 8
  loop.parallel row to rows worker me {
    %sums = loop.local 2 : 4xf32
    %bits = loop.view %x[row * pitch] : i32
    loop.prefetch %x[row * pitch + 64]
    loop.for i = 0 to 8 step 4 unroll true {
      %a = loop.load %x[i] stride pitch count n - i : 4xf32
      %b = loop.constant 4xf32[1.0, -0.0, inf, nan] : 4xf32
      %c = loop.fma %a, %a, %b : 4xf32
      %d = loop.shuffle %a, %c [0, 4, 1, 5] : 4xf32
      loop.store %d, %sums[i floordiv 4]
      %less = loop.lt %a, %b : 4xi1
      loop.check %less, "too large"
      %e = loop.select %less, %a, %d : 4xf32
      %f = loop.fold larger %e : f32
      %g = loop.splat %f : 4xf32
      %h = loop.bitcast %g : 4xui32
      %j = loop.cast %h : 4xf32
      loop.if [i >= 4, n broadcasts_to pitch] {
        loop.store %j, %y[me] stride 2 count 3
      } else {
        %size = loop.size n * n : i64
        loop.bind square = %size
      }
    }
  }
}
// CHECK-LABEL: loop.kernel "everything" [n, pitch] comment "every op of a kernel" (%x: !loop.buffer<f32>, %y: !loop.buffer<f32>) {
// CHECK-NEXT:    loop.let rows = (n + 7) floordiv 8
// CHECK-NEXT:    loop.parallel row to rows worker me {
// CHECK-NEXT:      %sums = loop.local 2 : 4xf32
// CHECK-NEXT:      %bits = loop.view %x[pitch * row] : i32
// CHECK-NEXT:      loop.prefetch %x[pitch * row + 64]
// CHECK-NEXT:      loop.for i = 0 to 8 step 4 unroll true {
// CHECK-NEXT:        %a = loop.load %x[i] stride pitch count n - i : 4xf32
// CHECK-NEXT:        %b = loop.constant 4xf32[1.0, -0.0, inf, nan] : 4xf32
// CHECK-NEXT:        %c = loop.fma %a, %a, %b : 4xf32
// CHECK-NEXT:        %d = loop.shuffle %a, %c [0, 4, 1, 5] : 4xf32
// CHECK-NEXT:        loop.store %d, %sums[i floordiv 4]
// CHECK-NEXT:        %less = loop.lt %a, %b : 4xi1
// CHECK-NEXT:        loop.check %less, "too large"
// CHECK-NEXT:        %e = loop.select %less, %a, %d : 4xf32
// CHECK-NEXT:        %f = loop.fold larger %e : f32
// CHECK-NEXT:        %g = loop.splat %f : 4xf32
// CHECK-NEXT:        %h = loop.bitcast %g : 4xui32
// CHECK-NEXT:        %j = loop.cast %h : 4xf32
// CHECK-NEXT:        loop.if [i >= 4, n broadcasts_to pitch] {
// CHECK-NEXT:          loop.store %j, %y[me] stride 2 count 3
// CHECK-NEXT:        } else {
// CHECK-NEXT:          %size = loop.size n * n : i64
// CHECK-NEXT:          loop.bind square = %size

loop.entry ["x" : !nn.tensor<[n], f32>] -> ["y" : !nn.tensor<[2 * n], f32>] target "generic" (%in: !loop.buffer<f32>) {
  loop.guard n mod 4 == 0, "whole vectors"
  %scratch = loop.workspace 64 * tf_threads : ui8
  %t = loop.alloc n : f32
  %w = loop.weight transpose("w" : 2x3xf32) {perm = [1, 0]} : f32
  %out = loop.output 0 : f32
  loop.call "everything"(%in, %out) [n, 1] flops 2 * n traffic 12 * n nodes ["a", "b"]
}
// CHECK-LABEL: loop.entry ["x" : !nn.tensor<[n], f32>] -> ["y" : !nn.tensor<[2 * n], f32>] target "generic" (%in: !loop.buffer<f32>) {
// CHECK-NEXT:    loop.guard n mod 4 == 0, "whole vectors"
// CHECK-NEXT:    %scratch = loop.workspace 64 * tf_threads : ui8
// CHECK-NEXT:    %t = loop.alloc n : f32
// CHECK-NEXT:    %w = loop.weight transpose("w" : 2x3xf32) {perm = [1, 0]} : f32
// CHECK-NEXT:    %out = loop.output 0 : f32
// CHECK-NEXT:    loop.call "everything"(%in, %out) [n, 1] flops 2 * n traffic 12 * n nodes ["a", "b"]
