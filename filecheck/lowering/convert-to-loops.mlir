// RUN: tenfold-opt %s -p 'convert-to-loops{target=x86-64-v3}' | filecheck %s
// RUN: tenfold-opt %s -p 'convert-to-loops{target=x86-64-v4},plan-memory' | filecheck %s --check-prefix PLANNED

func.func @main(%x: !nn.tensor<[n], f32>) -> !nn.tensor<[n], f32> {
  nn.guard n <= 4096 {reason = "a table"}
  %0 = nn.neg %x
  %1 = nn.neg %0
  %2 = nn.neg %1
  %3 = nn.neg %2
  func.return %3 : !nn.tensor<[n], f32>
}

// Equal ops share one kernel, whose remainder is masked.
// CHECK: loop.kernel "neg" [n, tf_threads]
// CHECK: loop.parallel
// CHECK: loop.load {{.*}}] : 8xf32
// CHECK-NEXT: loop.neg
// CHECK: loop.load {{.*}} count {{.*}} : 8xf32
// CHECK-NOT: loop.kernel
// CHECK: loop.entry
// CHECK-NEXT: loop.guard n <= 4096, "a table"
// CHECK-NEXT: %[[Y:.*]] = loop.output 0 : f32
// CHECK-NEXT: %[[A:.*]] = loop.alloc n : f32
// CHECK-NEXT: loop.call "neg"(%[[A]], %x{{.*}})
// CHECK: loop.call "neg"(%[[Y]],

// Three intermediates take the room of two.
// PLANNED: loop.neg {{.*}} : 16xf32
// PLANNED: loop.let bytes0 = 64 * ((n + 15) floordiv 16)
// PLANNED-NEXT: %workspace = loop.workspace 2 * bytes0 : ui8
// PLANNED-NEXT: loop.view %workspace[0] : f32
// PLANNED: loop.view %workspace[bytes0] : f32
// PLANNED: loop.view %workspace[0] : f32
// PLANNED-NOT: loop.alloc
