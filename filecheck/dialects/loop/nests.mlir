// RUN: tenfold-opt %s --split-input-file --verify-roundtrip --verify-diagnostics | filecheck %s

// CHECK: loop.nest [i to n, j to 4] parallel true {
// CHECK: loop.checked %{{.*}} if %{{.*}}, "too large" : i64
// CHECK: loop.reduce max [r to i + 1] : f32 {
// CHECK: loop.choose [r >= j] : f32 {
// CHECK: } else {
// CHECK: loop.gemm %x, %x, %y tile 2x8 rows n panels 1 depth 6 strides [1, 8] run 3 jump n accumulate 1 prefetch 16
loop.kernel "k" [n, tf_threads] (%y: !loop.buffer<f32>, %x: !loop.buffer<f32>) {
  loop.nest [i to n, j to 4] parallel true {
    %i = loop.size i : i64
    %fits = loop.le %i, %i : i1
    %safe = loop.checked %i if %fits, "too large" : i64
    loop.bind at = %safe
    %0 = loop.reduce max [r to i + 1] : f32 {
      %1 = loop.choose [r >= j] : f32 {
        %2 = loop.load %x[at + r] : f32
        loop.yield %2
      } else {
        %3 = loop.constant f32[0.0] : f32
        loop.yield %3
      }
      loop.yield %1
    }
    loop.store %0, %y[4 * i + j]
  }
  loop.gemm %x, %x, %y tile 2x8 rows n panels 1 depth 6 strides [1, 8] run 3 jump n accumulate 1 prefetch 16
}

// -----

loop.kernel "k" [n] (%y: !loop.buffer<f32>) {
  loop.nest [i to n] {
    %0 = loop.load %y[i] : f32
    loop.store %0, %y[i + n]
    // expected-error @below {{must come before the stores to its buffer}}
    %1 = loop.load %y[i + n] : f32
  }
}

// -----

loop.kernel "k" [n] (%y: !loop.buffer<f32>) {
  loop.nest [i to n] {
    // expected-error @below {{a scalar body has no vectors}}
    %0 = loop.load %y[i] : 8xf32
  }
}

// -----

loop.kernel "k" [n] (%y: !loop.buffer<f32>) {
  // expected-error @below {{i is not defined here}}
  loop.nest [i to n, j to i] {}
}

// -----

loop.kernel "k" [n] (%y: !loop.buffer<f32>) {
  // expected-error @below {{tf_threads is not defined here}}
  loop.nest [i to n] parallel true {}
}

// -----

loop.kernel "k" [n] (%y: !loop.buffer<f32>) {
  // expected-error @below {{each region must end with a loop.yield of f64}}
  %0 = loop.reduce sum [r to n] : f64 {
    %1 = loop.load %y[r] : f32
    loop.yield %1
  }
}

// -----

loop.kernel "k" [n] (%y: !loop.buffer<f32>, %x: !loop.buffer<i8>) {
  // expected-error @below {{takes buffers of (f32, f32, f32)}}
  loop.gemm %x, %x, %y tile 2x8 rows n panels 1 depth 4 strides [4, 8]
}

// -----

loop.kernel "k" [] (%y: !loop.buffer<f32>, %x: !loop.buffer<f32>) {
  loop.compute (%x) into (%y) weights [0] (%a: !nn.tensor<[4], f32>) {
    nn.yield %a
  }
}
loop.entry ["x" : !nn.tensor<[4], f32>] -> ["y" : !nn.tensor<[4], f32>] target "generic" (%x: !loop.buffer<f32>) {
  %y = loop.output 0 : f32
  // expected-error @below {{input 0 of 'k' must be a loop.weight of 4}}
  loop.call "k"(%y, %x) []
}
