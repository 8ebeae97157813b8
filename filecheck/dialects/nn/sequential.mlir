// RUN: tenfold-opt %s --split-input-file --verify-diagnostics --verify-roundtrip | filecheck %s

// CHECK-LABEL: @sequential(
func.func @sequential(%x: !nn.tensor<[n, 6], f32>, %mask: !nn.tensor<[n], i1>) {
  // CHECK-NEXT: nn.cumulate %x {kind = sum, axis = 1, exclusive = true, reverse = true} : !nn.tensor<[n, 6], f32>
  %0 = nn.cumulate %x {kind = sum, axis = 1, exclusive = true, reverse = true}
  // CHECK-NEXT: nn.top_k %x {axis = 1, count = 2, largest = false} : !nn.tensor<[n, 2], i64>
  %1 = nn.top_k %x {axis = 1, count = 2, largest = false}
  // CHECK-NEXT: nn.nonzero %mask {count = n} : !nn.tensor<[n], i64>
  %2 = nn.nonzero %mask {count = n}
  func.return
}

// CHECK-LABEL: @suppress(
func.func @suppress(%boxes: !nn.tensor<[b, n, 4], f32>, %on: !nn.tensor<[b, n], i1>, %t: !nn.tensor<[], f32>, %limit: !nn.tensor<[], i64>) {
  // CHECK-NEXT: nn.suppress %boxes, %on, %t, %limit : !nn.tensor<[b, n], i1>
  %0 = nn.suppress %boxes, %on, %t, %limit
  func.return
}

// -----

func.func @main(%x: !nn.tensor<[2, 6], f32>, %m: !nn.tensor<[2, 6], i1>, %v: !nn.tensor<[6], i1>) {
  // expected-error @below {{axis 2 is out of range}}
  %0 = nn.cumulate %x {kind = sum, axis = 2}
  func.return
}

// -----

func.func @main(%x: !nn.tensor<[2, 6], f32>, %m: !nn.tensor<[2, 6], i1>, %v: !nn.tensor<[6], i1>) {
  // expected-error @below {{elements of type i1 are not allowed}}
  %0 = nn.cumulate %m {kind = sum, axis = 0}
  func.return
}

// -----

func.func @main(%x: !nn.tensor<[2, 6], f32>, %m: !nn.tensor<[2, 6], i1>, %v: !nn.tensor<[6], i1>) {
  // expected-error @below {{axis 2 is out of range}}
  %0 = nn.top_k %x {axis = 2, count = 1}
  func.return
}

// -----

func.func @main(%x: !nn.tensor<[2, 6], f32>, %m: !nn.tensor<[2, 6], i1>, %v: !nn.tensor<[6], i1>) {
  // expected-error @below {{cannot take 3 of 2 elements}}
  %0 = nn.top_k %x {axis = 0, count = 3}
  func.return
}

// -----

func.func @main(%x: !nn.tensor<[2, 6], f32>, %m: !nn.tensor<[2, 6], i1>, %v: !nn.tensor<[6], i1>) {
  // expected-error @below {{cannot take -1 of 2 elements}}
  %0 = nn.top_k %x {axis = 0, count = -1}
  func.return
}

// -----

func.func @main(%x: !nn.tensor<[2, 6], f32>, %m: !nn.tensor<[2, 6], i1>, %v: !nn.tensor<[6], i1>) {
  // expected-error @below {{elements of type f32 are not allowed}}
  %0 = nn.nonzero %x {count = 1}
  func.return
}

// -----

func.func @main(%x: !nn.tensor<[2, 6], f32>, %m: !nn.tensor<[2, 6], i1>, %v: !nn.tensor<[6], i1>) {
  // expected-error @below {{mask must have rank 1}}
  %0 = nn.nonzero %m {count = 1}
  func.return
}

// -----

func.func @main(%x: !nn.tensor<[2, 6], f32>, %m: !nn.tensor<[2, 6], i1>, %v: !nn.tensor<[6], i1>) {
  // expected-error @below {{the count -1 is negative}}
  %0 = nn.nonzero %v {count = -1}
  func.return
}

// -----

func.func @main(%b: !nn.tensor<[1, 3, 4], f32>, %c: !nn.tensor<[3], i1>, %t: !nn.tensor<[], f32>, %l: !nn.tensor<[], i64>) {
  // expected-error @below {{candidates must have rank 2}}
  %0 = nn.suppress %b, %c, %t, %l
  func.return
}

// -----

func.func @main(%b: !nn.tensor<[1, 3, 5], f32>, %c: !nn.tensor<[1, 3], i1>, %t: !nn.tensor<[], f32>, %l: !nn.tensor<[], i64>) {
  // expected-error @below {{boxes must have the shape [1, 3, 4]}}
  %0 = nn.suppress %b, %c, %t, %l
  func.return
}

// -----

func.func @main(%b: !nn.tensor<[1, 3, 4], f32>, %c: !nn.tensor<[1, 3], i1>, %t: !nn.tensor<[1], f32>, %l: !nn.tensor<[], i64>) {
  // expected-error @below {{threshold must have the shape []}}
  %0 = nn.suppress %b, %c, %t, %l
  func.return
}

// -----

func.func @main(%b: !nn.tensor<[1, 3, 4], f32>, %c: !nn.tensor<[1, 3], i1>, %t: !nn.tensor<[], f32>, %l: !nn.tensor<[], i32>) {
  // expected-error @below {{limit must be a scalar of type i64}}
  %0 = nn.suppress %b, %c, %t, %l
  func.return
}

// -----

func.func @main(%b: !nn.tensor<[1, 3, 4], f32>, %c: !nn.tensor<[1, 3], f32>, %t: !nn.tensor<[], f32>, %l: !nn.tensor<[], i64>) {
  // expected-error @below {{elements of type f32 are not allowed}}
  %0 = nn.suppress %b, %c, %t, %l
  func.return
}

// -----

// CHECK-LABEL: @tree_ensemble(
func.func @tree_ensemble(%x: !nn.tensor<[n, 4], f32>, %limits: !nn.tensor<[3], f32>, %links: !nn.tensor<[3, 3], ui32>, %leaves: !nn.tensor<[2, 1], f32>, %trees: !nn.tensor<[1, 8, 3], ui32>) {
  // CHECK-NEXT: nn.tree_ensemble %x, %limits, %links, %leaves, %trees {targets = 2} : !nn.tensor<[n, 2], f32>
  %0 = nn.tree_ensemble %x, %limits, %links, %leaves, %trees {targets = 2}
  func.return
}

// -----

func.func @main(%x: !nn.tensor<[n, 4], f32>, %limits: !nn.tensor<[3], f32>, %links: !nn.tensor<[2, 3], ui32>, %leaves: !nn.tensor<[2, 1], f32>, %trees: !nn.tensor<[1, 8, 3], ui32>) {
  // expected-error @below {{links must have the shape [3, 3]}}
  %0 = nn.tree_ensemble %x, %limits, %links, %leaves, %trees {targets = 2}
  func.return
}
