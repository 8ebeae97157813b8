// RUN: tenfold-opt %s -p plan-memory | filecheck %s

loop.kernel "k" [] (%y: !loop.buffer<f32>, %x: !loop.buffer<f32>) {}

// The third buffer takes the place of the first. One whose size depends on data lies above those
// that are live with it, and asks for more workspace once that size is known.
// CHECK-LABEL: loop.entry
// CHECK: %workspace = loop.workspace 128 * n : ui8
// CHECK-NEXT: loop.view %workspace[0] : f32
// CHECK: loop.view %workspace[64 * n] : f32
// CHECK: loop.view %workspace[0] : f32
// CHECK: loop.bind found
// CHECK-NEXT: %workspace_1 = loop.workspace 64 * found + 64 * n : ui8
// CHECK-NEXT: loop.view %workspace_1[64 * n] : f32
// CHECK-NOT: loop.alloc
loop.entry ["x" : !nn.tensor<[n], f32>, "count" : !nn.tensor<[], i64>] -> [] target "generic" (%x: !loop.buffer<f32>, %count: !loop.buffer<i64>) {
  %a = loop.alloc 16 * n : f32
  loop.call "k"(%a, %x) []
  %b = loop.alloc 16 * n : f32
  loop.call "k"(%b, %a) []
  %c = loop.alloc 16 * n : f32
  loop.call "k"(%c, %b) []
  %found = loop.load %count[0] : i64
  loop.bind found = %found
  %d = loop.alloc 16 * found : f32
  loop.call "k"(%d, %c) []
}
