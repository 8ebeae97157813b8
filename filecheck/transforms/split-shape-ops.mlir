// RUN: tenfold-opt %s --split-input-file -p split-shape-ops | filecheck %s

// CHECK-LABEL: @polynomial(
// CHECK-NEXT: %0 = nn.shape %x
// CHECK-NEXT: %1 = nn.slice %0 {axis = 0, start = 0, size = 1}
// CHECK-NEXT: %2 = nn.slice %0 {axis = 0, start = 1, size = 1}
// CHECK-NEXT: %3 = nn.mul %1, %2
// CHECK-NEXT: %4 = nn.constant 1xi64[8]
// CHECK-NEXT: %y = nn.concat %3, %4 {axis = 0}
// CHECK-NEXT: func.return %y
func.func @polynomial(%x: !nn.tensor<[a, b, 8], f32>) -> !nn.tensor<[2], i64> {
  %y = nn.generate_shape %x {values = [a * b, 8], shape = [2]}
  func.return %y : !nn.tensor<[2], i64>
}

// -----

// CHECK-LABEL: @floordiv_of_what_may_be_negative(
// CHECK: nn.less
func.func @floordiv_of_what_may_be_negative(%x: !nn.tensor<[a, b], f32>) -> !nn.tensor<[], i64> {
  %y = nn.generate_shape %x {values = [(a - 5) floordiv (b + 1)], shape = []}
  func.return %y : !nn.tensor<[], i64>
}

// -----

// CHECK-LABEL: @every_kind_of_atom(
// CHECK-NOT: nn.generate_shape
// CHECK: func.return
func.func @every_kind_of_atom(%x: !nn.tensor<[a, b], f32>) -> !nn.tensor<[2, 3], i64> {
  %y = nn.generate_shape %x {values = [min(a, b), max(a, 3), broadcast(a, b), scale(a, 0.7), a mod 3, 0], shape = [2, 3]}
  func.return %y : !nn.tensor<[2, 3], i64>
}

// -----

// CHECK-LABEL: @a_bound_symbol(
// CHECK-NEXT: nn.bind %count, k
// CHECK-NEXT: %0 = nn.reshape %count {shape = [1]}
// CHECK-NEXT: %1 = nn.cast %0 {to = i64}
// CHECK-NEXT: %2 = nn.constant 1xi64[1]
// CHECK-NEXT: %y = nn.add %1, %2
// CHECK-NEXT: func.return %y
func.func @a_bound_symbol(%count: !nn.tensor<[], i32>) -> !nn.tensor<[1], i64> {
  nn.bind %count, k
  %y = nn.generate_shape %count {values = [k + 1], shape = [1]}
  func.return %y : !nn.tensor<[1], i64>
}
