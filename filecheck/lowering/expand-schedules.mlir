// RUN: tenfold-opt %s --split-input-file -p expand-schedules --verify-roundtrip | filecheck %s

// The block bounds a task, the tile goes to the product, and the epilogue is a scalar nest.
// CHECK: loop.kernel "layer" [m, tf_threads] schedule "matmul, tile = 4x24, block = 20x48"
// CHECK: (tiles + 4) floordiv 5
// CHECK: loop.parallel
// CHECK: loop.gemm {{.*}} tile 4x24 rows rows panels {{.*}} depth 8 strides [8, 48]
// CHECK-NEXT: loop.nest [i to rows, i1 to
// CHECK: loop.tanh {{.*}} : f32
// CHECK-NOT: nn.
// CHECK: loop.entry
// CHECK-NEXT: loop.output
// CHECK-NEXT: %[[W:.*]] = loop.weight transpose({{.*}}"w" : 8x48xf32{{.*}}{shape = [1, 8, 2, 24]}) {perm = [0, 2, 1, 3]}
// CHECK-NEXT: loop.call "layer"(%y{{.*}}, %[[W]], %x{{.*}}) [m, tf_threads] flops 768 * m
loop.kernel "layer" [m] (%y: !loop.buffer<f32>, %x: !loop.buffer<f32>, %w: !loop.buffer<f32>) {
  loop.compute (%x, %w) into (%y) weights [1] (%a: !nn.tensor<[m, 8], f32>, %b: !nn.tensor<[8, 48], f32>) {
    %0 = nn.matmul %a, %b {schedule = #nn.schedule<matmul, tile = 4x24, block = 20x48>}
    %1 = nn.tanh %0
    nn.yield %1
  }
}
loop.entry ["x" : !nn.tensor<[m, 8], f32>] -> ["y" : !nn.tensor<[m, 48], f32>] target "x86-64-v3" (%x: !loop.buffer<f32>) {
  %y = loop.output 0 : f32
  %w = loop.weight "w" : 8x48xf32 : f32
  loop.call "layer"(%y, %x, %w) [m]
}

// -----

// Without a tuned schedule the ops are composed into one nest. The entry's guard shows that n has
// the factor 2, so the loop is split there and no index is divided.
// CHECK: loop.kernel "pairs"
// CHECK: loop.nest [{{i[0-9]*}} to n floordiv 2, {{i[0-9]*}} to 2] parallel true {
// CHECK-NEXT: loop.load
// CHECK-NEXT: loop.store
loop.kernel "pairs" [n] (%y: !loop.buffer<f32>, %x: !loop.buffer<f32>) {
  loop.compute (%x) into (%y) (%a: !nn.tensor<[2, n floordiv 2], f32>) {
    %0 = nn.transpose %a {perm = [1, 0]}
    %1 = nn.reshape %0 {shape = [n]} : !nn.tensor<[n], f32>
    nn.yield %1
  }
}
loop.entry ["x" : !nn.tensor<[n], f32>] -> ["y" : !nn.tensor<[n], f32>] target "generic" (%x: !loop.buffer<f32>) {
  loop.guard n mod 2 == 0, "pairs"
  %y = loop.output 0 : f32
  loop.call "pairs"(%y, %x) [n]
}
