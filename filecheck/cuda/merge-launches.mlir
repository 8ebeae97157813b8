// RUN: tenfold-opt %s -p 'lower{target=cuda-sm90}' | filecheck %s

// The first two are independent. The third reads the first's result.
// CHECK:       loop.kernel "neg_abs"
// CHECK:       loop.grid
// CHECK-NOT:   loop.grid
// CHECK:         loop.neg
// CHECK-NOT:   loop.grid
// CHECK:         loop.abs
// CHECK-LABEL: loop.entry
// CHECK:       loop.call "neg_abs"
// CHECK-NEXT:  loop.call "exp"
func.func @main(%x: !nn.tensor<[n], f32>, %z: !nn.tensor<[m], f32>)
    -> (!nn.tensor<[n], f32>, !nn.tensor<[m], f32>, !nn.tensor<[n], f32>) {
  %a = nn.neg %x
  %b = nn.abs %z
  %c = nn.exp %a
  func.return %a, %b, %c : !nn.tensor<[n], f32>, !nn.tensor<[m], f32>, !nn.tensor<[n], f32>
}
