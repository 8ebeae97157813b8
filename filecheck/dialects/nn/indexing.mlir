// RUN: tenfold-opt %s --split-input-file --verify-diagnostics --verify-roundtrip | filecheck %s

// CHECK-LABEL: @indexing(
func.func @indexing(%x: !nn.tensor<[n, 6, 4], f32>, %i: !nn.tensor<[k, 2], i64>, %places: !nn.tensor<[n, 2, 4], i32>, %u: !nn.tensor<[n, 2, 4], f32>, %rows: !nn.tensor<[k, 4], f32>) {
  // CHECK-NEXT: nn.gather %x, %i {axis = 1} : !nn.tensor<[n, k, 2, 4], f32>
  %0 = nn.gather %x, %i {axis = 1}
  // CHECK-NEXT: nn.gather_elements %x, %places {axis = 1} : !nn.tensor<[n, 2, 4], f32>
  %1 = nn.gather_elements %x, %places {axis = 1}
  // CHECK-NEXT: nn.gather_nd %x, %i : !nn.tensor<[k, 4], f32>
  %2 = nn.gather_nd %x, %i
  // CHECK-NEXT: nn.scatter_elements %x, %places, %u {combine = add, axis = 1} : !nn.tensor<[n, 6, 4], f32>
  %3 = nn.scatter_elements %x, %places, %u {combine = add, axis = 1}
  // CHECK-NEXT: nn.scatter_nd %x, %i, %rows : !nn.tensor<[n, 6, 4], f32>
  %4 = nn.scatter_nd %x, %i, %rows
  func.return
}

// -----

func.func @main(%x: !nn.tensor<[2, 6], f32>, %i: !nn.tensor<[1], f32>) {
  // expected-error @below {{elements of type f32 are not allowed}}
  %0 = nn.gather %x, %i {axis = 0}
  func.return
}

// -----

func.func @main(%x: !nn.tensor<[2, 6], f32>, %i: !nn.tensor<[1], i64>) {
  // expected-error @below {{axis 2 is out of range}}
  %0 = nn.gather %x, %i {axis = 2}
  func.return
}

// -----

func.func @main(%x: !nn.tensor<[2, 6], f32>, %i: !nn.tensor<[1], i64>) {
  // expected-error @below {{input and indices differ in rank}}
  %0 = nn.gather_elements %x, %i {axis = 0}
  func.return
}

// -----

func.func @main(%x: !nn.tensor<[2, 6], f32>, %i: !nn.tensor<[1, 7], i64>) {
  // expected-error @below {{indices exceed the input on axis 1}}
  %0 = nn.gather_elements %x, %i {axis = 0}
  func.return
}

// -----

func.func @main(%x: !nn.tensor<[2, 6], f32>, %i: !nn.tensor<[1, 1], i64>) {
  // expected-error @below {{axis 3 is out of range}}
  %0 = nn.gather_elements %x, %i {axis = 3}
  func.return
}

// -----

func.func @main(%x: !nn.tensor<[2, 6], f32>, %i: !nn.tensor<[], i64>) {
  // expected-error @below {{indices need an axis after those of the batch}}
  %0 = nn.gather_nd %x, %i
  func.return
}

// -----

func.func @main(%x: !nn.tensor<[2, 6], f32>, %i: !nn.tensor<[k], i64>) {
  // expected-error @below {{must be a positive constant}}
  %0 = nn.gather_nd %x, %i
  func.return
}

// -----

func.func @main(%x: !nn.tensor<[2, 6], f32>, %i: !nn.tensor<[3], i64>) {
  // expected-error @below {{there are more coordinates than axes}}
  %0 = nn.gather_nd %x, %i
  func.return
}

// -----

func.func @main(%x: !nn.tensor<[2, 6], f32>, %i: !nn.tensor<[3, 1], i64>) {
  // expected-error @below {{input and indices differ in their batch: 2 and 3}}
  %0 = nn.gather_nd %x, %i {batch_axes = 1}
  func.return
}

// -----

func.func @main(%x: !nn.tensor<[2, 6], f32>, %i: !nn.tensor<[1], i64>) {
  // expected-error @below {{updates must have the shape [6]}}
  %0 = nn.scatter_nd %x, %i, %x
  func.return
}

// -----

func.func @main(%x: !nn.tensor<[2, 6], f32>, %i: !nn.tensor<[2, 6], i64>) {
  // expected-error @below {{operands differ in element type}}
  %0 = nn.scatter_elements %x, %i, %i {axis = 0}
  func.return
}

// -----

func.func @main(%x: !nn.tensor<[0], f32>, %i: !nn.tensor<[1], i64>) {
  // expected-error @below {{an empty axis cannot be indexed}}
  %0 = nn.gather %x, %i {axis = 0}
  func.return
}
