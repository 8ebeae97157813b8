// RUN: tenfold-opt %s --split-input-file --verify-diagnostics --verify-roundtrip | filecheck %s

// CHECK-LABEL: @matmul(
func.func @matmul(%x: !nn.tensor<[b, 1, m, 8], f32>, %w: !nn.tensor<[3, 8, n], f32>, %bias: !nn.tensor<[n], f32>) {
  // CHECK-NEXT: nn.matmul %x, %w : !nn.tensor<[b, 3, m, n], f32>
  %0 = nn.matmul %x, %w
  // CHECK-NEXT: nn.matmul %x, %w, bias %bias : !nn.tensor<[b, 3, m, n], f32>
  %1 = nn.matmul %x, %w, bias %bias
  func.return
}

// CHECK-LABEL: @attention(
func.func @attention(%q: !nn.tensor<[b, 4, s, 8], f32>, %k: !nn.tensor<[b, 4, t, 8], f32>, %v: !nn.tensor<[b, 4, t, 16], f32>, %mask: !nn.tensor<[b, 1, 1, t], f32>) {
  // CHECK-NEXT: nn.attention %q, %k, %v {scale = 0.125} : !nn.tensor<[b, 4, s, 16], f32>
  %0 = nn.attention %q, %k, %v {scale = 0.125}
  // CHECK-NEXT: nn.attention %q, %k, %v, mask %mask {scale = 1.0, zero_nan = true} : !nn.tensor<[b, 4, s, 16], f32>
  %1 = nn.attention %q, %k, %v, mask %mask {scale = 1.0, zero_nan = true}
  func.return
}

// -----

func.func @main(%x: !nn.tensor<[2, 6], f32>, %y: !nn.tensor<[6, 2], f32>, %v: !nn.tensor<[6], f32>) {
  // expected-error @below {{operands must have rank 2 or more}}
  %0 = nn.matmul %x, %v
  func.return
}

// -----

func.func @main(%x: !nn.tensor<[2, 6], f32>, %y: !nn.tensor<[6, 2], f32>, %v: !nn.tensor<[6], f32>) {
  // expected-error @below {{the inner sizes differ: 6 and 2}}
  %0 = nn.matmul %x, %x
  func.return
}

// -----

func.func @main(%x: !nn.tensor<[2, 6], f32>, %y: !nn.tensor<[6, 2], f32>, %v: !nn.tensor<[6], f32>) {
  // expected-error @below {{bias must have the shape [2], not [6]}}
  %0 = nn.matmul %x, %y, bias %v
  func.return
}

// -----

func.func @main(%x: !nn.tensor<[2, 6], f32>, %y: !nn.tensor<[6, 2], f32>, %v: !nn.tensor<[6], f32>) {
  // expected-error @below {{operands must have rank 2 or more}}
  %0 = nn.attention %v, %x, %x {scale = 1.0}
  func.return
}

// -----

func.func @main(%x: !nn.tensor<[2, 6], f32>, %y: !nn.tensor<[6, 2], f32>, %v: !nn.tensor<[6], f32>) {
  // expected-error @below {{query and key differ in depth}}
  %0 = nn.attention %x, %y, %y {scale = 1.0}
  func.return
}

// -----

func.func @main(%x: !nn.tensor<[2, 6], f32>, %y: !nn.tensor<[6, 2], f32>, %v: !nn.tensor<[6], f32>) {
  // expected-error @below {{key and value differ in length}}
  %0 = nn.attention %x, %x, %y {scale = 1.0}
  func.return
}

// -----

func.func @main(%x: !nn.tensor<[2, 6], f32>, %y: !nn.tensor<[6, 2], f32>, %v: !nn.tensor<[6], f32>) {
  // expected-error @below {{the mask has 6, not 2}}
  %0 = nn.attention %x, %x, %x, mask %v {scale = 1.0}
  func.return
}

// -----

func.func @main(%x: !nn.tensor<[2, 4, 4], f32>, %y: !nn.tensor<[3, 4, 4], f32>) {
  // expected-error @below {{operands do not broadcast on axis 0}}
  %0 = nn.matmul %x, %y
  func.return
}

// -----

func.func @main(%x: !nn.tensor<[4, 4], i1>) {
  // expected-error @below {{elements of type i1 are not allowed}}
  %0 = nn.matmul %x, %x
  func.return
}

// -----

func.func @main(%x: !nn.tensor<[4, 4], i32>) {
  // expected-error @below {{elements of type i32 are not allowed}}
  %0 = nn.attention %x, %x, %x {scale = 1.0}
  func.return
}

// -----

// CHECK-LABEL: @block_matmul
// CHECK: nn.block_matmul %x, %data, %scales, zero_points %zeros {bits = 4, block = 16, rounded = true} : !nn.tensor<[n, 3], f32>
func.func @block_matmul(%x: !nn.tensor<[n, 20], f32>, %data: !nn.tensor<[3, 16], ui8>, %scales: !nn.tensor<[3, 2], f32>, %zeros: !nn.tensor<[3, 2], ui8>) {
  %0 = nn.block_matmul %x, %data, %scales, zero_points %zeros {bits = 4, block = 16, rounded = true}
  func.return
}

// -----

// CHECK: nn.split_floats %x : !nn.tensor<[2, n, 3], f32>
func.func @main(%x: !nn.tensor<[n, 3], f32>) -> !nn.tensor<[2, n, 3], f32> {
  %y = nn.split_floats %x
  func.return %y : !nn.tensor<[2, n, 3], f32>
}
