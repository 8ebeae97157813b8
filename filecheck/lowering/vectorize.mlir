// RUN: tenfold-opt %s -p 'vectorize{target=x86-64-v3}' | filecheck %s
// RUN: tenfold-opt %s -p 'vectorize{target=generic}' | filecheck %s --check-prefix SCALAR

// SCALAR-NOT: 8xf32

// Contiguous loops are merged, a product that is added is fused, and the rest is masked.
// CHECK-LABEL: "merged"
// CHECK: loop.for [[I:i[0-9]*]] = 0 to 8 * ((m * n) floordiv 8) step 8 {
// CHECK: loop.fma {{.*}} : 8xf32
// CHECK: loop.load {{.*}} count
loop.kernel "merged" [m, n] (%y: !loop.buffer<f32>, %x: !loop.buffer<f32>) {
  loop.nest [i to m, j to n] {
    %0 = loop.load %x[i * n + j] : f32
    %1 = loop.mul %0, %0 : f32
    %2 = loop.add %1, %0 : f32
    loop.store %2, %y[i * n + j]
  }
}

// The contiguous loop goes innermost, whatever the order of the ranges. A row's sum is taken once.
// CHECK-LABEL: "rows"
// CHECK: loop.for i = 0 to m {
// CHECK: loop.for r = 0 to 64 step
// CHECK: loop.fold add
// CHECK: loop.for j = 0 to 64 step
// CHECK: loop.div {{.*}} : 8xf32
loop.kernel "rows" [m] (%y: !loop.buffer<f32>, %x: !loop.buffer<f32>) {
  loop.nest [j to 64, i to m] {
    %sum = loop.reduce sum [r to 64] : f32 {
      %term = loop.load %x[64 * i + r] : f32
      loop.yield %term
    }
    %0 = loop.load %x[64 * i + j] : f32
    %1 = loop.div %0, %sum : f32
    loop.store %1, %y[64 * i + j]
  }
}

// A transpose takes squares through registers, on all threads.
// CHECK-LABEL: "transpose"
// CHECK: loop.parallel
// CHECK: loop.shuffle
// CHECK-NOT: stride
// CHECK-LABEL: "border"
loop.kernel "transpose" [tf_threads] (%y: !loop.buffer<f32>, %x: !loop.buffer<f32>) {
  loop.nest [i to 512, j to 512] parallel true {
    %0 = loop.load %x[512 * j + i] : f32
    loop.store %0, %y[512 * i + j]
  }
}

// The range of the outer counter shows that the border is never reached.
// CHECK-NOT: loop.if
// CHECK: loop.load {{.*}} : 8xf32
loop.kernel "border" [] (%y: !loop.buffer<f32>, %x: !loop.buffer<f32>) {
  loop.for block = 0 to 4 {
    loop.nest [i to 8] {
      %0 = loop.choose [8 * block + i <= 31] : f32 {
        %inside = loop.load %x[8 * block + i] : f32
        loop.yield %inside
      } else {
        %zero = loop.constant f32[0.0] : f32
        loop.yield %zero
      }
      loop.store %0, %y[8 * block + i]
    }
  }
}
