// RUN: tenfold-opt %s -p 'lower{target="x86-64-v3"}' | filecheck %s

// Both reductions take their terms from one reading of x, and each has two chains.
func.func @main(%x: !nn.tensor<[4096], f32>, %signs: !nn.tensor<[2, 1], f32>) -> !nn.tensor<[2, 1], f32> {
  %both = nn.mul %x, %signs
  %y = nn.reduce %both {kind = max, axes = [1]}
  func.return %y : !nn.tensor<[2, 1], f32>
}

// CHECK:         loop.for {{.*}} = 0 to 4096 step 16 {
// CHECK-COUNT-2:   loop.load %x{{(_1)?}}[{{.*}}] : 8xf32
// CHECK-NOT:       loop.load %x
// CHECK-COUNT-4:   loop.maximum
