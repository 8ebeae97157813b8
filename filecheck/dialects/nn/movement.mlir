// RUN: tenfold-opt %s --split-input-file --verify-diagnostics --verify-roundtrip | filecheck %s

// CHECK-LABEL: @movement(
func.func @movement(%x: !nn.tensor<[n, 6, h], f32>, %v: !nn.tensor<[], f32>, %s: !nn.tensor<[2], i64>) {
  // CHECK-NEXT: nn.reshape %x {shape = [n, 6 * h]} : !nn.tensor<[n, 6 * h], f32>
  %0 = nn.reshape %x {shape = [n, 6 * h]}
  // CHECK-NEXT: nn.reshape %x, sources %s {shape = [2 * n, 3 * h]} : !nn.tensor<[2 * n, 3 * h], f32>
  %1 = nn.reshape %x, sources %s {shape = [2 * n, 3 * h]}
  // CHECK-NEXT: nn.transpose %x {perm = [2, 0, 1]} : !nn.tensor<[h, n, 6], f32>
  %2 = nn.transpose %x {perm = [2, 0, 1]}
  // CHECK-NEXT: nn.slice %x {axis = 1, start = 5, size = 3, step = -2} : !nn.tensor<[n, 3, h], f32>
  %3 = nn.slice %x {axis = 1, start = 5, size = 3, step = -2}
  // CHECK-NEXT: nn.concat %x, %x, %x {axis = 2} : !nn.tensor<[n, 6, 3 * h], f32>
  %4 = nn.concat %x, %x, %x {axis = 2}
  // CHECK-NEXT: nn.expand %x {shape = [2, n, 6, h]} : !nn.tensor<[2, n, 6, h], f32>
  %5 = nn.expand %x {shape = [2, n, 6, h]}
  // CHECK-NEXT: nn.tile %x {repeats = [2, h]} : !nn.tensor<[n, 12, h * h], f32>
  %6 = nn.tile %x {repeats = [2, h]}
  // CHECK-NEXT: nn.pad %x, value %v {before = [0, 1, 2], after = [0, -3, n]} : !nn.tensor<[n, 4, h + n + 2], f32>
  %7 = nn.pad %x, value %v {before = [0, 1, 2], after = [0, -3, n]}
  // CHECK-NEXT: nn.pad %x {before = [0, 1, 0], after = [0, 1, 0], mode = reflect} : !nn.tensor<[n, 8, h], f32>
  %8 = nn.pad %x {before = [0, 1, 0], after = [0, 1, 0], mode = reflect}
  // CHECK-NEXT: nn.iota {size = (h + 1) floordiv 2} : !nn.tensor<[(h + 1) floordiv 2], i64>
  %9 = nn.iota {size = (h + 1) floordiv 2}
  func.return
}

// CHECK-LABEL: @sizes(
func.func @sizes(%x: !nn.tensor<[n, 6, h], f32>) {
  // CHECK-NEXT: nn.shape %x : !nn.tensor<[3], i64>
  %0 = nn.shape %x
  // CHECK-NEXT: nn.generate_shape %x {values = [n, 6 * h], shape = [2]} : !nn.tensor<[2], i64>
  %1 = nn.generate_shape %x {values = [n, 6 * h], shape = [2]}
  // CHECK-NEXT: nn.generate_shape {values = [h], shape = [], dtype = i32} : !nn.tensor<[], i32>
  %2 = nn.generate_shape {values = [h], shape = [], dtype = i32}
  func.return
}

// CHECK-LABEL: @constants(
func.func @constants() {
  // CHECK-NEXT: nn.constant 2x3xf32[1.0, -0.0, inf, -inf, nan, 1e-45] : !nn.tensor<[2, 3], f32>
  %0 = nn.constant 2x3xf32[1.0, -0.0, inf, -inf, nan, 1e-45]
  // CHECK-NEXT: nn.constant i64[-9223372036854775808] : !nn.tensor<[], i64>
  %1 = nn.constant i64[-9223372036854775808]
  // CHECK-NEXT: nn.constant 2xi1[true, false] : !nn.tensor<[2], i1>
  %2 = nn.constant 2xi1[true, false]
  // CHECK-NEXT: nn.constant 0x3xf16[] : !nn.tensor<[0, 3], f16>
  %3 = nn.constant 0x3xf16[]
  // CHECK-NEXT: nn.weight "a \"b\"/é" : 8x4xf32 : !nn.tensor<[8, 4], f32>
  %4 = nn.weight "a \"b\"/é" : 8x4xf32
  // CHECK-NEXT: nn.weight mul(transpose("w" : 8x4xf32) {perm = [1, 0]}, f32[0.5]) : !nn.tensor<[4, 8], f32>
  %5 = nn.weight mul(transpose("w" : 8x4xf32) {perm = [1, 0]}, f32[0.5])
  func.return
}

// -----

func.func @main(%x: !nn.tensor<[2, 6], f32>) {
  // expected-error @below {{cannot reshape [2, 6] to [5, 2]}}
  %0 = nn.reshape %x {shape = [5, 2]}
  func.return
}

// -----

func.func @main(%x: !nn.tensor<[2, 6], f32>) {
  // expected-error @below {{the size -2 is negative}}
  %0 = nn.reshape %x {shape = [-2, -6]}
  func.return
}

// -----

func.func @main(%x: !nn.tensor<[2, 6], f32>) {
  // expected-error @below {{[1, 1] is not a permutation of 2 axes}}
  %0 = nn.transpose %x {perm = [1, 1]}
  func.return
}

// -----

func.func @main(%x: !nn.tensor<[2, 6], f32>) {
  // expected-error @below {{axis 2 is out of range for rank 2}}
  %0 = nn.slice %x {axis = 2, start = 0, size = 1}
  func.return
}

// -----

func.func @main(%x: !nn.tensor<[2, 6], f32>) {
  // expected-error @below {{step must not be 0}}
  %0 = nn.slice %x {axis = 1, start = 0, size = 1, step = 0}
  func.return
}

// -----

func.func @main(%x: !nn.tensor<[2, 6], f32>) {
  // expected-error @below {{-1 elements from 0 do not fit in 6}}
  %0 = nn.slice %x {axis = 1, start = 0, size = -1}
  func.return
}

// -----

func.func @main(%x: !nn.tensor<[2, 6], f32>) {
  // expected-error @below {{3 elements from 4 do not fit in 6}}
  %0 = nn.slice %x {axis = 1, start = 4, size = 3}
  func.return
}

// -----

func.func @main(%x: !nn.tensor<[2, 6], f32>) {
  // expected-error @below {{3 elements from 1 do not fit in 6}}
  %0 = nn.slice %x {axis = 1, start = 1, size = 3, step = -1}
  func.return
}

// -----

func.func @main(%x: !nn.tensor<[2, 6], f32>) {
  // expected-error @below {{there must be an input}}
  %0 = nn.concat {axis = 0}
  func.return
}

// -----

func.func @main(%x: !nn.tensor<[2, 6], f32>) {
  // expected-error @below {{axis -1 is out of range}}
  %0 = nn.concat %x {axis = -1}
  func.return
}

// -----

func.func @main(%x: !nn.tensor<[2, 6], f32>) {
  // expected-error @below {{cannot broadcast [2, 6] to [6]}}
  %0 = nn.expand %x {shape = [6]}
  func.return
}

// -----

func.func @main(%x: !nn.tensor<[2, 6], f32>) {
  // expected-error @below {{cannot broadcast [2, 6] to [1, 6]}}
  %0 = nn.expand %x {shape = [1, 6]}
  func.return
}

// -----

func.func @main(%x: !nn.tensor<[2, 6], f32>) {
  // expected-error @below {{the size -1 is negative}}
  %0 = nn.expand %x {shape = [-1, 2, 6]}
  func.return
}

// -----

func.func @main(%x: !nn.tensor<[2, 6], f32>) {
  // expected-error @below {{the repeat count -1 is negative}}
  %0 = nn.tile %x {repeats = [1, -1]}
  func.return
}

// -----

func.func @main(%x: !nn.tensor<[2, 6], f32>) {
  // expected-error @below {{expected 2 pads a side}}
  %0 = nn.pad %x {before = [1], after = [1]}
  func.return
}

// -----

func.func @main(%x: !nn.tensor<[2, 6], f32>) {
  // expected-error @below {{value must have the shape []}}
  %0 = nn.pad %x, value %x {before = [0, 0], after = [0, 0]}
  func.return
}

// -----

func.func @main(%x: !nn.tensor<[2, 6], f32>) {
  // expected-error @below {{axis 0 is cropped below 0}}
  %0 = nn.pad %x {before = [-2, 0], after = [-1, 0]}
  func.return
}

// -----

func.func @main(%x: !nn.tensor<[2, 6], f32>) {
  // expected-error @below {{only the constant mode crops}}
  %0 = nn.pad %x {before = [-1, 0], after = [0, 0], mode = edge}
  func.return
}

// -----

func.func @main(%x: !nn.tensor<[2, 6], f32>) {
  // expected-error @below {{the size -1 is negative}}
  %0 = nn.iota {size = -1}
  func.return
}

// -----

func.func @main(%x: !nn.tensor<[2, 6], f32>) {
  // expected-error @below {{2 values do not fill the shape [3]}}
  %0 = nn.generate_shape {values = [1, 2], shape = [3]}
  func.return
}

// -----

func.func @main(%x: !nn.tensor<[2, 6], f32>) {
  // expected-error @below {{expected 3 elements, not 1}}
  %0 = nn.constant 3xf32[1.0]
  func.return
}

// -----

func.func @main(%x: !nn.tensor<[2, 6], f32>) {
  // expected-error @below {{an element does not fit i8}}
  %0 = nn.constant i8[300]
  func.return
}

// -----

func.func @main(%x: !nn.tensor<[2, 6], f32>) {
  // expected-error @below {{there is no op 'nothing'}}
  %0 = nn.weight nothing("w" : 2xf32)
  func.return
}

// -----

func.func @main(%x: !nn.tensor<[2, 6], f32>) {
  // expected-error @below {{operands do not broadcast}}
  %0 = nn.weight add("a" : 2xf32, "b" : 3xf32)
  func.return
}

// -----

func.func @main(%x: !nn.tensor<[2, 6], f32>) {
  // expected-error @below {{a recipe has one result, of a static shape}}
  %0 = nn.weight iota() {size = n}
  func.return
}

// -----

func.func @main(%x: !nn.tensor<[0], f32>) {
  // expected-error @below {{axis 0 is empty, so it has no wrap}}
  %0 = nn.pad %x {before = [1], after = [0], mode = wrap}
  func.return
}

// -----

func.func @main(%x: !nn.tensor<[2, 6], f32>, %v: !nn.tensor<[], i32>) {
  // expected-error @below {{operands differ in element type}}
  %0 = nn.pad %x, value %v {before = [0, 0], after = [0, 0]}
  func.return
}

// -----

func.func @main(%x: !nn.tensor<[2, 6], f32>, %y: !nn.tensor<[2], f32>) {
  // expected-error @below {{inputs differ in rank}}
  %0 = nn.concat %x, %y {axis = 0}
  func.return
}

// -----

func.func @main(%x: !nn.tensor<[2, 6], f32>, %y: !nn.tensor<[2, 5], f32>) {
  // expected-error @below {{inputs differ on axis 1: 6 and 5}}
  %0 = nn.concat %x, %y {axis = 0}
  func.return
}

// -----

func.func @main(%x: !nn.tensor<[2, 6], f32>, %y: !nn.tensor<[2, 6], f64>) {
  // expected-error @below {{operands differ in element type}}
  %0 = nn.concat %x, %y {axis = 0}
  func.return
}
