// RUN: tenfold-opt %s --split-input-file -p fuse-shape-ops | filecheck %s

// CHECK-LABEL: @reshape_operand(
// CHECK-NEXT: %t = nn.tanh %x
// CHECK-NEXT: %sizes = nn.generate_shape %x {values = [a * b, 8], shape = [2]}
// CHECK-NEXT: %y = nn.reshape %t, sources %sizes {shape = [a * b, 8]}
// CHECK-NEXT: func.return %y
func.func @reshape_operand(%x: !nn.tensor<[a, b, 8], f32>) -> !nn.tensor<[a * b, 8], f32> {
  %t = nn.tanh %x
  %s = nn.shape %t
  %first = nn.slice %s {axis = 0, start = 0, size = 1}
  %second = nn.slice %s {axis = 0, start = 1, size = 1}
  %rows = nn.mul %first, %second
  %eight = nn.constant 1xi64[8]
  %sizes = nn.concat %rows, %eight {axis = 0}
  %y = nn.reshape %t, sources %sizes {shape = [a * b, 8]}
  func.return %y : !nn.tensor<[a * b, 8], f32>
}

// -----

// CHECK-LABEL: @a_count_that_feeds_arithmetic(
// CHECK-NEXT: %count = nn.generate_shape %x {values = [4 * h * w], shape = [1]}
// CHECK-NEXT: %real = nn.cast %count {to = f32}
// CHECK-NEXT: %y = nn.div %sums, %real
// CHECK-NEXT: func.return %y
func.func @a_count_that_feeds_arithmetic(
    %x: !nn.tensor<[n, h, w, 128], f32>, %sums: !nn.tensor<[n, 32], f32>
) -> !nn.tensor<[n, 32], f32> {
  %s = nn.shape %x
  %area = nn.slice %s {axis = 0, start = 1, size = 2}
  %cells = nn.reduce %area {kind = prod, axes = [0]}
  %four = nn.constant i64[4]
  %count = nn.mul %cells, %four
  %real = nn.cast %count {to = f32}
  %y = nn.div %sums, %real
  func.return %y : !nn.tensor<[n, 32], f32>
}

// -----

// CHECK-LABEL: @sizes_cancel(
// CHECK-NEXT: %y = nn.constant 1xi64[3]
// CHECK-NEXT: func.return %y
func.func @sizes_cancel(%x: !nn.tensor<[s], f32>) -> !nn.tensor<[1], i64> {
  %size = nn.shape %x
  %three = nn.constant i64[3]
  %more = nn.add %size, %three
  %y = nn.sub %more, %size
  func.return %y : !nn.tensor<[1], i64>
}

// -----

// CHECK-LABEL: @floordiv_does_not_cancel(
// CHECK-NEXT: %y = nn.generate_shape %x {values = [2 * (s floordiv 2)], shape = [1]}
// CHECK-NEXT: func.return %y
func.func @floordiv_does_not_cancel(%x: !nn.tensor<[s], f32>) -> !nn.tensor<[1], i64> {
  %size = nn.shape %x
  %two = nn.constant i64[2]
  %half = nn.div %size, %two
  %y = nn.mul %half, %two
  func.return %y : !nn.tensor<[1], i64>
}

// -----

// CHECK-LABEL: @division_truncates(
// CHECK-NEXT: %y = nn.generate_shape %x {values = [max(s - 5, 0) floordiv 2 - max(5 - s, 0) floordiv 2], shape = [1]}
// CHECK-NEXT: func.return %y
func.func @division_truncates(%x: !nn.tensor<[s], f32>) -> !nn.tensor<[1], i64> {
  %size = nn.shape %x
  %five = nn.constant i64[5]
  %two = nn.constant i64[2]
  %less = nn.sub %size, %five
  %y = nn.div %less, %two
  func.return %y : !nn.tensor<[1], i64>
}

// -----

// CHECK-LABEL: @zero_broadcasts_against_one(
// CHECK-NEXT: %y = nn.constant 1xi64[0]
// CHECK-NEXT: func.return %y
func.func @zero_broadcasts_against_one(%x: !nn.tensor<[0], f32>, %z: !nn.tensor<[1], f32>)
    -> !nn.tensor<[1], i64> {
  %sum = nn.add %x, %z
  %y = nn.shape %sum
  func.return %y : !nn.tensor<[1], i64>
}

// -----

// CHECK-LABEL: @only_the_needed_operands(
// CHECK-NEXT: %y = nn.generate_shape %x, %z {values = [a + c], shape = [1]}
// CHECK-NEXT: func.return %y
func.func @only_the_needed_operands(
    %x: !nn.tensor<[a], f32>, %unused: !nn.tensor<[b], f32>, %z: !nn.tensor<[c], f32>
) -> !nn.tensor<[1], i64> {
  %joined = nn.concat %x, %z {axis = 0}
  %y = nn.shape %joined
  func.return %y : !nn.tensor<[1], i64>
}

// -----

// CHECK-LABEL: @a_size_bound_to_data(
// CHECK-NEXT: nn.bind %count, k
// CHECK-NEXT: %y = nn.generate_shape %count {values = [2 * k], shape = [1]}
// CHECK-NEXT: func.return %y
func.func @a_size_bound_to_data(%count: !nn.tensor<[1], i64>) -> !nn.tensor<[1], i64> {
  nn.bind %count, k
  %two = nn.constant i64[2]
  %y = nn.mul %count, %two
  func.return %y : !nn.tensor<[1], i64>
}

// -----

// CHECK-LABEL: @a_symbol_that_is_bound_to_a_size(
// CHECK-NEXT: %i = nn.iota {size = 2 * n}
// CHECK-NEXT: %y = nn.reduce %i {kind = sum, axes = [0]}
// CHECK-NEXT: func.return %y
func.func @a_symbol_that_is_bound_to_a_size(%x: !nn.tensor<[n], f32>) -> !nn.tensor<[1], i64> {
  %size = nn.shape %x
  %twice = nn.add %size, %size
  nn.bind %twice, k
  %i = nn.iota {size = k}
  %y = nn.reduce %i {kind = sum, axes = [0]}
  func.return %y : !nn.tensor<[1], i64>
}

// -----

// CHECK-LABEL: @a_size_beside_data(
// CHECK-NEXT: %y = nn.generate_shape %x {values = [n], shape = [1]}
// CHECK-NEXT: func.return %y
func.func @a_size_beside_data(%x: !nn.tensor<[n], f32>, %data: !nn.tensor<[1], i64>)
    -> !nn.tensor<[1], i64> {
  %size = nn.shape %x
  %both = nn.concat %data, %size {axis = 0}
  %y = nn.slice %both {axis = 0, start = 1, size = 1}
  func.return %y : !nn.tensor<[1], i64>
}

// -----

// CHECK-LABEL: @data_is_no_size(
// CHECK-NEXT: %size = nn.generate_shape %x {values = [n], shape = [1]}
// CHECK-NEXT: %y = nn.mul %count, %size
// CHECK-NEXT: func.return %y
func.func @data_is_no_size(%count: !nn.tensor<[1], i64>, %x: !nn.tensor<[n], f32>)
    -> !nn.tensor<[1], i64> {
  %size = nn.shape %x
  %y = nn.mul %count, %size
  func.return %y : !nn.tensor<[1], i64>
}

// -----

// CHECK-LABEL: @floats_are_not_symbolic(
// CHECK-NEXT: %size = nn.generate_shape %x {values = [n], shape = [1]}
// CHECK-NEXT: %real = nn.cast %size {to = f32}
// CHECK-NEXT: %root = nn.sqrt %real
// CHECK-NEXT: %y = nn.cast %root {to = i64}
// CHECK-NEXT: func.return %y
func.func @floats_are_not_symbolic(%x: !nn.tensor<[n], f32>) -> !nn.tensor<[1], i64> {
  %size = nn.shape %x
  %real = nn.cast %size {to = f32}
  %root = nn.sqrt %real
  %y = nn.cast %root {to = i64}
  func.return %y : !nn.tensor<[1], i64>
}

// -----

// CHECK-LABEL: @a_narrowing_cast_stays(
// CHECK-NEXT: %size = nn.generate_shape %x {values = [n], shape = [1]}
// CHECK-NEXT: %y = nn.cast %size {to = i8}
// CHECK-NEXT: func.return %y
func.func @a_narrowing_cast_stays(%x: !nn.tensor<[n], f32>) -> !nn.tensor<[1], i8> {
  %size = nn.shape %x
  %y = nn.cast %size {to = i8}
  func.return %y : !nn.tensor<[1], i8>
}

// -----

// CHECK-LABEL: @unless_a_guard_covers_it(
// CHECK-NEXT: nn.guard n <= 100
// CHECK-NEXT: %y = nn.generate_shape %x {values = [n], shape = [1], dtype = i8}
// CHECK-NEXT: func.return %y
func.func @unless_a_guard_covers_it(%x: !nn.tensor<[n], f32>) -> !nn.tensor<[1], i8> {
  nn.guard n <= 100
  %size = nn.shape %x
  %y = nn.cast %size {to = i8}
  func.return %y : !nn.tensor<[1], i8>
}

// -----

// CHECK-LABEL: @two_branches_that_bind_one_name(
// CHECK: %total = nn.constant 1xi64[3]
// CHECK: otherwise
// CHECK-NEXT: nn.bind %count, k
// CHECK-NEXT: %j = nn.iota {size = k}
func.func @two_branches_that_bind_one_name(%flag: !nn.tensor<[], i1>, %count: !nn.tensor<[], ui8>)
    -> !nn.tensor<[1], i64> {
  %y = nn.if %flag then() {
    %three = nn.constant i64[3]
    nn.bind %three, k
    %i = nn.iota {size = k}
    %total = nn.reduce %i {kind = sum, axes = [0]}
    nn.yield %total
  } otherwise() {
    nn.bind %count, k
    %j = nn.iota {size = k}
    %other = nn.reduce %j {kind = sum, axes = [0]}
    nn.yield %other
  }
  func.return %y : !nn.tensor<[1], i64>
}
