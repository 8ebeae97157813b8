// RUN: tenfold-opt %s --split-input-file -p canonicalize | filecheck %s

// CHECK-LABEL: @cast_to_the_same_type(
// CHECK-NEXT: func.return %x
func.func @cast_to_the_same_type(%x: !nn.tensor<[n], f32>) -> !nn.tensor<[n], f32> {
  %y = nn.cast %x {to = f32}
  func.return %y : !nn.tensor<[n], f32>
}

// -----

// CHECK-LABEL: @lossless_cast_pairs(
// CHECK-NEXT: %z = nn.cast %i {to = i32}
// CHECK-NEXT: func.return %x, %z
func.func @lossless_cast_pairs(%x: !nn.tensor<[n], f32>, %i: !nn.tensor<[n], i8>)
    -> (!nn.tensor<[n], f32>, !nn.tensor<[n], i32>) {
  %wide = nn.cast %x {to = f64}
  %y = nn.cast %wide {to = f32}
  %real = nn.cast %i {to = f16}
  %z = nn.cast %real {to = i32}
  func.return %y, %z : !nn.tensor<[n], f32>, !nn.tensor<[n], i32>
}

// -----

// CHECK-LABEL: @lossy_cast_pairs_stay(
// CHECK-NEXT: %i = nn.cast %x {to = i32}
// CHECK-NEXT: %y = nn.cast %i {to = f32}
// CHECK-NEXT: %half = nn.cast %x {to = f16}
// CHECK-NEXT: %z = nn.cast %half {to = f32}
// CHECK-NEXT: %real = nn.cast %j {to = f64}
// CHECK-NEXT: %w = nn.cast %real {to = i64}
// CHECK-NEXT: func.return %y, %z, %w
func.func @lossy_cast_pairs_stay(%x: !nn.tensor<[n], f32>, %j: !nn.tensor<[n], i64>)
    -> (!nn.tensor<[n], f32>, !nn.tensor<[n], f32>, !nn.tensor<[n], i64>) {
  %i = nn.cast %x {to = i32}
  %y = nn.cast %i {to = f32}
  %half = nn.cast %x {to = f16}
  %z = nn.cast %half {to = f32}
  %real = nn.cast %j {to = f64}
  %w = nn.cast %real {to = i64}
  func.return %y, %z, %w : !nn.tensor<[n], f32>, !nn.tensor<[n], f32>, !nn.tensor<[n], i64>
}

// -----

// CHECK-LABEL: @a_float_saturates_where_an_integer_wraps(
// CHECK-NEXT: %real = nn.cast %x {to = f32}
// CHECK-NEXT: %y = nn.cast %real {to = i8}
// CHECK-NEXT: func.return %y
func.func @a_float_saturates_where_an_integer_wraps(%x: !nn.tensor<[n], i16>)
    -> !nn.tensor<[n], i8> {
  %real = nn.cast %x {to = f32}
  %y = nn.cast %real {to = i8}
  func.return %y : !nn.tensor<[n], i8>
}

// -----

// CHECK-LABEL: @neutral_operands(
// CHECK-NEXT: func.return %x, %i, %p
func.func @neutral_operands(
    %x: !nn.tensor<[n, 3], f32>, %i: !nn.tensor<[n], i32>, %p: !nn.tensor<[n], i1>
) -> (!nn.tensor<[n, 3], f32>, !nn.tensor<[n], i32>, !nn.tensor<[n], i1>) {
  %ones = nn.constant 3xf32[1.0, 1.0, 1.0]
  %zero = nn.constant f32[0.0]
  %minus_zero = nn.constant f32[-0.0]
  %a = nn.mul %ones, %x
  %b = nn.div %a, %ones
  %c = nn.sub %b, %zero
  %d = nn.add %minus_zero, %c
  %y = nn.pow %d, %ones
  %nought = nn.constant i32[0]
  %j = nn.add %i, %nought
  %true = nn.constant i1[true]
  %q = nn.and %true, %p
  func.return %y, %j, %q : !nn.tensor<[n, 3], f32>, !nn.tensor<[n], i32>, !nn.tensor<[n], i1>
}

// -----

// CHECK-LABEL: @nearly_neutral_operands_stay(
// CHECK-NEXT: %almost = nn.constant f32[1.000005]
// CHECK-NEXT: %tiny = nn.constant f32[1e-12]
// CHECK-NEXT: %zero = nn.constant f32[0.0]
// CHECK-NEXT: %one = nn.constant f32[1.0]
// CHECK-NEXT: %a = nn.mul %x, %almost
// CHECK-NEXT: %b = nn.add %a, %tiny
// CHECK-NEXT: %c = nn.add %b, %zero
// CHECK-NEXT: %y = nn.div %one, %c
// CHECK-NEXT: func.return %y
func.func @nearly_neutral_operands_stay(%x: !nn.tensor<[3], f32>) -> !nn.tensor<[3], f32> {
  %almost = nn.constant f32[1.000005]
  %tiny = nn.constant f32[1e-12]
  %zero = nn.constant f32[0.0]
  %one = nn.constant f32[1.0]
  %a = nn.mul %x, %almost
  %b = nn.add %a, %tiny
  %c = nn.add %b, %zero
  %y = nn.div %one, %c
  func.return %y : !nn.tensor<[3], f32>
}

// -----

// CHECK-LABEL: @ones_that_broadcast_stay(
// CHECK-NEXT: %ones = nn.constant 2x3xf32[1.0, 1.0, 1.0, 1.0, 1.0, 1.0]
// CHECK-NEXT: %y = nn.mul %x, %ones
// CHECK-NEXT: func.return %y
func.func @ones_that_broadcast_stay(%x: !nn.tensor<[3], f32>) -> !nn.tensor<[2, 3], f32> {
  %ones = nn.constant 2x3xf32[1.0, 1.0, 1.0, 1.0, 1.0, 1.0]
  %y = nn.mul %x, %ones
  func.return %y : !nn.tensor<[2, 3], f32>
}

// -----

// CHECK-LABEL: @constant_condition(
// CHECK-NEXT: %mixed = nn.constant 3xi1[true, false, true]
// CHECK-NEXT: %y = nn.expand %x {shape = [n, 3]}
// CHECK-NEXT: %kept = nn.where %mixed, %x, %z
// CHECK-NEXT: func.return %y, %kept
func.func @constant_condition(%x: !nn.tensor<[3], f32>, %z: !nn.tensor<[n, 3], f32>)
    -> (!nn.tensor<[n, 3], f32>, !nn.tensor<[n, 3], f32>) {
  %same = nn.constant 3xi1[true, true, true]
  %mixed = nn.constant 3xi1[true, false, true]
  %y = nn.where %same, %x, %z
  %kept = nn.where %mixed, %x, %z
  func.return %y, %kept : !nn.tensor<[n, 3], f32>, !nn.tensor<[n, 3], f32>
}

// -----

// CHECK-LABEL: @moves_that_move_nothing(
// CHECK-NEXT: func.return %x
func.func @moves_that_move_nothing(%x: !nn.tensor<[n, 3], f32>) -> !nn.tensor<[n, 3], f32> {
  %a = nn.reshape %x {shape = [n, 3]}
  %b = nn.slice %a {axis = 0, start = 0, size = n}
  %c = nn.expand %b {shape = [n, 3]}
  %d = nn.pad %c {before = [0, 0], after = [0, 0]}
  %e = nn.transpose %d {perm = [0, 1]}
  %f = nn.tile %e {repeats = [1, 1]}
  %y = nn.concat %f {axis = 1}
  func.return %y : !nn.tensor<[n, 3], f32>
}

// -----

// CHECK-LABEL: @moves_that_keep_only_the_shape_stay(
// CHECK-NEXT: %a = nn.slice %x {axis = 0, start = 2, size = 3, step = -1}
// CHECK-NEXT: %b = nn.pad %a {before = [1, 0], after = [-1, 0]}
// CHECK-NEXT: %y = nn.transpose %b {perm = [1, 0]}
// CHECK-NEXT: func.return %y
func.func @moves_that_keep_only_the_shape_stay(%x: !nn.tensor<[3, 3], f32>)
    -> !nn.tensor<[3, 3], f32> {
  %a = nn.slice %x {axis = 0, start = 2, size = 3, step = -1}
  %b = nn.pad %a {before = [1, 0], after = [-1, 0]}
  %y = nn.transpose %b {perm = [1, 0]}
  func.return %y : !nn.tensor<[3, 3], f32>
}

// -----

// CHECK-LABEL: @tile_by_ones_adds_axes(
// CHECK-NEXT: %y = nn.reshape %x {shape = [1, 2]}
// CHECK-NEXT: func.return %y
func.func @tile_by_ones_adds_axes(%x: !nn.tensor<[2], f32>) -> !nn.tensor<[1, 2], f32> {
  %y = nn.tile %x {repeats = [1, 1]}
  func.return %y : !nn.tensor<[1, 2], f32>
}

// -----

// CHECK-LABEL: @reductions_of_one_element(
// CHECK-NEXT: %kept = nn.reduce %x {kind = mean, axes = [0]}
// CHECK-NEXT: func.return %x, %kept
func.func @reductions_of_one_element(%x: !nn.tensor<[n, 1], f32>)
    -> (!nn.tensor<[n, 1], f32>, !nn.tensor<[1, 1], f32>) {
  %y = nn.reduce %x {kind = mean, axes = [1]}
  %kept = nn.reduce %x {kind = mean, axes = [0]}
  func.return %y, %kept : !nn.tensor<[n, 1], f32>, !nn.tensor<[1, 1], f32>
}

// -----

// CHECK-LABEL: @reshapes_and_transposes_compose(
// CHECK-NEXT: %y = nn.reshape %x {shape = [4 * a * b]}
// CHECK-NEXT: %z = nn.transpose %x {perm = [1, 0, 2]}
// CHECK-NEXT: func.return %y, %z
func.func @reshapes_and_transposes_compose(%x: !nn.tensor<[a, b, 4], f32>)
    -> (!nn.tensor<[4 * a * b], f32>, !nn.tensor<[b, a, 4], f32>) {
  %r = nn.reshape %x {shape = [a * b, 4]}
  %y = nn.reshape %r {shape = [4 * a * b]}
  %t = nn.transpose %x {perm = [1, 2, 0]}
  %z = nn.transpose %t {perm = [0, 2, 1]}
  func.return %y, %z : !nn.tensor<[4 * a * b], f32>, !nn.tensor<[b, a, 4], f32>
}

// -----

// CHECK-LABEL: @transpose_of_unit_axes(
// CHECK-NEXT: %y = nn.reshape %x {shape = [n, c, 1, 1]}
// CHECK-NEXT: %kept = nn.transpose %x {perm = [3, 1, 2, 0]}
// CHECK-NEXT: func.return %y, %kept
func.func @transpose_of_unit_axes(%x: !nn.tensor<[n, 1, 1, c], f32>)
    -> (!nn.tensor<[n, c, 1, 1], f32>, !nn.tensor<[c, 1, 1, n], f32>) {
  %y = nn.transpose %x {perm = [0, 3, 1, 2]}
  %kept = nn.transpose %x {perm = [3, 1, 2, 0]}
  func.return %y, %kept : !nn.tensor<[n, c, 1, 1], f32>, !nn.tensor<[c, 1, 1, n], f32>
}

// -----

// CHECK-LABEL: @transposes_around_a_reshape(
// CHECK-NEXT: func.return %x
func.func @transposes_around_a_reshape(%x: !nn.tensor<[b, h, s, d], f32>)
    -> !nn.tensor<[b, h, s, d], f32> {
  %r = nn.reshape %x {shape = [b * h, s, d]}
  %t = nn.transpose %r {perm = [0, 2, 1]}
  %u = nn.reshape %t {shape = [b, h, d, s]}
  %y = nn.transpose %u {perm = [0, 1, 3, 2]}
  func.return %y : !nn.tensor<[b, h, s, d], f32>
}

// -----

// CHECK-LABEL: @a_reshape_that_mixes_axes_keeps_both_transposes(
// CHECK-NEXT: %t = nn.transpose %x {perm = [0, 2, 1]}
// CHECK-NEXT: %r = nn.reshape %t {shape = [8, 3]}
// CHECK-NEXT: %y = nn.transpose %r {perm = [1, 0]}
// CHECK-NEXT: func.return %y
func.func @a_reshape_that_mixes_axes_keeps_both_transposes(%x: !nn.tensor<[2, 3, 4], f32>)
    -> !nn.tensor<[3, 8], f32> {
  %t = nn.transpose %x {perm = [0, 2, 1]}
  %r = nn.reshape %t {shape = [8, 3]}
  %y = nn.transpose %r {perm = [1, 0]}
  func.return %y : !nn.tensor<[3, 8], f32>
}

// -----

// CHECK-LABEL: @slices_compose(
// CHECK-NEXT: %a = nn.slice %x {axis = 0, start = 9, size = 5, step = -2}
// CHECK-NEXT: %y = nn.slice %x {axis = 0, start = 7, size = 2, step = -4}
// CHECK-NEXT: %kept = nn.slice %a {axis = 1, start = 1, size = 2}
// CHECK-NEXT: func.return %y, %kept
func.func @slices_compose(%x: !nn.tensor<[10, 6], f32>)
    -> (!nn.tensor<[2, 6], f32>, !nn.tensor<[5, 2], f32>) {
  %a = nn.slice %x {axis = 0, start = 9, size = 5, step = -2}
  %y = nn.slice %a {axis = 0, start = 1, size = 2, step = 2}
  %kept = nn.slice %a {axis = 1, start = 1, size = 2}
  func.return %y, %kept : !nn.tensor<[2, 6], f32>, !nn.tensor<[5, 2], f32>
}

// -----

// CHECK-LABEL: @slice_of_a_concat(
// CHECK-NEXT: %c = nn.concat %x, %z {axis = 0}
// CHECK-NEXT: %kept = nn.slice %c {axis = 0, start = 0, size = b}
// CHECK-NEXT: func.return %z, %kept
func.func @slice_of_a_concat(%x: !nn.tensor<[a, 2], f32>, %z: !nn.tensor<[b, 2], f32>)
    -> (!nn.tensor<[b, 2], f32>, !nn.tensor<[b, 2], f32>) {
  %c = nn.concat %x, %z {axis = 0}
  %y = nn.slice %c {axis = 0, start = a, size = b}
  %kept = nn.slice %c {axis = 0, start = 0, size = b}
  func.return %y, %kept : !nn.tensor<[b, 2], f32>, !nn.tensor<[b, 2], f32>
}

// -----

// CHECK-LABEL: @empty_parts_of_a_concat(
// CHECK-NEXT: %y = nn.concat %x, %maybe {axis = 0}
// CHECK-NEXT: func.return %y
func.func @empty_parts_of_a_concat(
    %x: !nn.tensor<[2, n], f32>, %empty: !nn.tensor<[0, n], f32>, %maybe: !nn.tensor<[m, n], f32>
) -> !nn.tensor<[m + 2, n], f32> {
  %y = nn.concat %x, %empty, %maybe {axis = 0}
  func.return %y : !nn.tensor<[m + 2, n], f32>
}

// -----

// CHECK-LABEL: @a_narrow_weight_is_transposed_before_it_is_widened(
// CHECK-NEXT: %0 = nn.weight transpose("w" : 128x64xf16) {perm = [1, 0]}
// CHECK-NEXT: %y = nn.cast %0 {to = f32}
// CHECK-NEXT: %data = nn.cast %x {to = f32}
// CHECK-NEXT: %kept = nn.transpose %data {perm = [1, 0]}
// CHECK-NEXT: func.return %y, %kept
func.func @a_narrow_weight_is_transposed_before_it_is_widened(%x: !nn.tensor<[16, 8], f16>)
    -> (!nn.tensor<[64, 128], f32>, !nn.tensor<[8, 16], f32>) {
  %w = nn.weight "w" : 128x64xf16
  %wide = nn.cast %w {to = f32}
  %y = nn.transpose %wide {perm = [1, 0]}
  %data = nn.cast %x {to = f32}
  %kept = nn.transpose %data {perm = [1, 0]}
  func.return %y, %kept : !nn.tensor<[64, 128], f32>, !nn.tensor<[8, 16], f32>
}

// -----

// CHECK-LABEL: @gather_of_one_index(
// CHECK-NEXT: %0 = nn.slice %x {axis = 1, start = 2, size = 1}
// CHECK-NEXT: %y = nn.reshape %0 {shape = [n]}
// CHECK-NEXT: %two = nn.constant 2xi64[0, 2]
// CHECK-NEXT: %kept = nn.gather %x, %two {axis = 1}
// CHECK-NEXT: func.return %y, %kept
func.func @gather_of_one_index(%x: !nn.tensor<[n, 3], f32>, %z: !nn.tensor<[m], f32>)
    -> (!nn.tensor<[n], f32>, !nn.tensor<[n, 2], f32>) {
  %last = nn.constant i64[-1]
  %y = nn.gather %x, %last {axis = 1}
  %two = nn.constant 2xi64[0, 2]
  %kept = nn.gather %x, %two {axis = 1}
  func.return %y, %kept : !nn.tensor<[n], f32>, !nn.tensor<[n, 2], f32>
}

// -----

// CHECK-LABEL: @expands_sink_and_merge(
// CHECK-NEXT: %0 = nn.tanh %x
// CHECK-NEXT: %y = nn.add %0, %z
// CHECK-NEXT: %f = nn.expand %0 {shape = [2, n, m]}
// CHECK-NEXT: func.return %y, %f
func.func @expands_sink_and_merge(%x: !nn.tensor<[n, 1], f32>, %z: !nn.tensor<[m], f32>)
    -> (!nn.tensor<[n, m], f32>, !nn.tensor<[2, n, m], f32>) {
  %e = nn.expand %x {shape = [n, m]}
  %t = nn.tanh %e
  %y = nn.add %t, %z
  %f = nn.expand %t {shape = [2, n, m]}
  func.return %y, %f : !nn.tensor<[n, m], f32>, !nn.tensor<[2, n, m], f32>
}

// -----

// CHECK-LABEL: @an_expand_that_may_stretch_stays(
// CHECK: %e = nn.expand %x {shape = [m]}
// CHECK-NEXT: %y = nn.tanh %e
// CHECK-NEXT: func.return %y
func.func @an_expand_that_may_stretch_stays(%x: !nn.tensor<[n], f32>, %z: !nn.tensor<[m], f32>)
    -> !nn.tensor<[m], f32> {
  %e = nn.expand %x {shape = [m]}
  %y = nn.tanh %e
  func.return %y : !nn.tensor<[m], f32>
}

// -----

// CHECK-LABEL: @reshapes_around_a_matmul(
// CHECK-NEXT: %y = nn.matmul %x, %w
// CHECK-NEXT: func.return %y
func.func @reshapes_around_a_matmul(%x: !nn.tensor<[b, s, 4], f32>, %w: !nn.tensor<[4, 6], f32>)
    -> !nn.tensor<[b, s, 6], f32> {
  %rows = nn.reshape %x {shape = [b * s, 4]}
  %m = nn.matmul %rows, %w
  %y = nn.reshape %m {shape = [b, s, 6]}
  func.return %y : !nn.tensor<[b, s, 6], f32>
}

// -----

// CHECK-LABEL: @a_reshape_of_the_columns_stays(
// CHECK-NEXT: %rows = nn.reshape %x {shape = [b * s, 4]}
// CHECK-NEXT: %m = nn.matmul %rows, %w
// CHECK-NEXT: %y = nn.reshape %m {shape = [b, s, 2, 3]}
// CHECK-NEXT: func.return %y
func.func @a_reshape_of_the_columns_stays(
    %x: !nn.tensor<[b, s, 4], f32>, %w: !nn.tensor<[4, 6], f32>
) -> !nn.tensor<[b, s, 2, 3], f32> {
  %rows = nn.reshape %x {shape = [b * s, 4]}
  %m = nn.matmul %rows, %w
  %y = nn.reshape %m {shape = [b, s, 2, 3]}
  func.return %y : !nn.tensor<[b, s, 2, 3], f32>
}

// -----

// CHECK-LABEL: @reshapes_around_an_elementwise_op(
// CHECK-NEXT: %0 = nn.constant f32[2.0]
// CHECK-NEXT: %y = nn.mul %x, %0
// CHECK-NEXT: func.return %y
func.func @reshapes_around_an_elementwise_op(%x: !nn.tensor<[a, b], f32>)
    -> !nn.tensor<[a, b], f32> {
  %two = nn.constant 1xf32[2.0]
  %flat = nn.reshape %x {shape = [a * b]}
  %m = nn.mul %flat, %two
  %y = nn.reshape %m {shape = [a, b]}
  func.return %y : !nn.tensor<[a, b], f32>
}

// -----

// CHECK-LABEL: @reshapes_around_a_broadcast_stay(
// CHECK-NEXT: %r = nn.reshape %x {shape = [3, 2]}
// CHECK-NEXT: %m = nn.mul %r, %z
// CHECK-NEXT: %y = nn.reshape %m {shape = [2, 3]}
// CHECK-NEXT: func.return %y
func.func @reshapes_around_a_broadcast_stay(%x: !nn.tensor<[2, 3], f32>, %z: !nn.tensor<[2], f32>)
    -> !nn.tensor<[2, 3], f32> {
  %r = nn.reshape %x {shape = [3, 2]}
  %m = nn.mul %r, %z
  %y = nn.reshape %m {shape = [2, 3]}
  func.return %y : !nn.tensor<[2, 3], f32>
}

// -----

// CHECK-LABEL: @a_guard_outlives_its_op(
// CHECK-NEXT: nn.guard
// CHECK-NEXT: %y = nn.tanh %x
// CHECK-NEXT: func.return %y
func.func @a_guard_outlives_its_op(%x: !nn.tensor<[n], f32>, %z: !nn.tensor<[8], f32>)
    -> !nn.tensor<[n], f32> {
  %unused = nn.reshape %z {shape = [n, 2]}
  %y = nn.tanh %x
  func.return %y : !nn.tensor<[n], f32>
}

// -----

// CHECK-LABEL: @rows_of_a_quantized_table(
// CHECK: nn.gather %data, %rows
// CHECK: nn.gather %scales, %rows
// CHECK: nn.dequantize_blocks
func.func @rows_of_a_quantized_table(%data: !nn.tensor<[9, 8], ui8>, %scales: !nn.tensor<[9, 1], f32>) -> !nn.tensor<[2, 16], f32> {
  %rows = nn.constant 2xi64[7, 2]
  %table = nn.dequantize_blocks %data, %scales {size = 16, bits = 4, block = 16}
  %y = nn.gather %table, %rows {axis = 0}
  func.return %y : !nn.tensor<[2, 16], f32>
}

// -----

// CHECK-LABEL: @choice_of_constants(
func.func @choice_of_constants(%c: !nn.tensor<[], i1>) -> !nn.tensor<[2], f32> {
  // CHECK-NOT: nn.if
  // CHECK: nn.where %c,
  %y = nn.if %c then() {
    %short = nn.constant 2xf32[1.0, 2.0]
    nn.yield %short
  } otherwise() {
    %long = nn.constant 2xf32[3.0, 4.0]
    nn.yield %long
  }
  func.return %y : !nn.tensor<[2], f32>
}
