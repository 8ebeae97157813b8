// RUN: tenfold-opt %s --split-input-file --verify-diagnostics --verify-roundtrip | filecheck %s

// CHECK-LABEL: @reductions(
func.func @reductions(%x: !nn.tensor<[n, 6, w], f32>, %channels: !nn.tensor<[6], f32>, %row: !nn.tensor<[w], f32>) {
  // CHECK-NEXT: nn.reduce %x {kind = mean, axes = [0, 2]} : !nn.tensor<[1, 6, 1], f32>
  %0 = nn.reduce %x {kind = mean, axes = [0, 2]}
  // CHECK-NEXT: nn.softmax %x {axis = 1} : !nn.tensor<[n, 6, w], f32>
  %1 = nn.softmax %x {axis = 1}
  // CHECK-NEXT: nn.log_softmax %x {axis = 2} : !nn.tensor<[n, 6, w], f32>
  %log = nn.log_softmax %x {axis = 2}
  // CHECK-NEXT: nn.layer_norm %x, bias %row {axis = 2, epsilon = 1e-05} : !nn.tensor<[n, 6, w], f32>
  %2 = nn.layer_norm %x, bias %row {axis = 2, epsilon = 1e-05}
  // CHECK-NEXT: nn.rms_norm %x, scale %row {axis = 2, epsilon = 1e-12} : !nn.tensor<[n, 6, w], f32>
  %3 = nn.rms_norm %x, scale %row {axis = 2, epsilon = 1e-12}
  // CHECK-NEXT: nn.group_norm %x, scale %channels, bias %channels {groups = 3, epsilon = 0.001} : !nn.tensor<[n, 6, w], f32>
  %4 = nn.group_norm %x, scale %channels, bias %channels {groups = 3, epsilon = 0.001}
  func.return
}

// CHECK-LABEL: @moments(
func.func @moments(%x: !nn.tensor<[n, h, 6], f32>, %gain: !nn.tensor<[6], f32>) {
  // CHECK-NEXT: nn.group_moments %x, scale %gain {groups = 2, epsilon = 0.1} : !nn.tensor<[2, n, 6], f32>
  %0 = nn.group_moments %x, scale %gain {groups = 2, epsilon = 0.1}
  func.return
}

// -----

func.func @main(%x: !nn.tensor<[2, 6], f32>) {
  // expected-error @below {{axis 2 is out of range}}
  %0 = nn.reduce %x {kind = sum, axes = [2]}
  func.return
}

// -----

func.func @main(%x: !nn.tensor<[2, 6], f32>) {
  // expected-error @below {{axes must be strictly increasing}}
  %0 = nn.reduce %x {kind = sum, axes = [1, 0]}
  func.return
}

// -----

func.func @main(%x: !nn.tensor<[2, 6], f32>) {
  // expected-error @below {{axis 2 is out of range}}
  %0 = nn.softmax %x {axis = 2}
  func.return
}

// -----

func.func @main(%x: !nn.tensor<[2, 6], f32>) {
  // expected-error @below {{axis 2 is out of range}}
  %0 = nn.layer_norm %x {axis = 2, epsilon = 0.1}
  func.return
}

// -----

func.func @main(%x: !nn.tensor<[2, 6], f32>) {
  // expected-error @below {{scale must have the shape [6]}}
  %0 = nn.rms_norm %x, scale %x {axis = 1, epsilon = 0.1}
  func.return
}

// -----

func.func @main(%x: !nn.tensor<[2, 6], f32>) {
  // expected-error @below {{groups must be positive}}
  %0 = nn.group_norm %x {groups = 0, epsilon = 0.1}
  func.return
}

// -----

func.func @main(%x: !nn.tensor<[2, 6], f32>) {
  // expected-error @below {{4 groups leave channels over}}
  %0 = nn.group_norm %x {groups = 4, epsilon = 0.1}
  func.return
}

// -----

func.func @main(%x: !nn.tensor<[2, 6], f32>) {
  // expected-error @below {{bias must have the shape [6]}}
  %0 = nn.group_norm %x, bias %x {groups = 2, epsilon = 0.1}
  func.return
}

// -----

func.func @main(%x: !nn.tensor<[6], f32>) {
  // expected-error @below {{input must have a batch and a channel axis}}
  %0 = nn.group_norm %x {groups = 1, epsilon = 0.1}
  func.return
}

// -----

func.func @main(%x: !nn.tensor<[6], i1>) {
  // expected-error @below {{elements of type i1 are not allowed}}
  %0 = nn.reduce %x {kind = sum, axes = [0]}
  func.return
}

// -----

func.func @main(%x: !nn.tensor<[6], i32>) {
  // expected-error @below {{elements of type i32 are not allowed}}
  %0 = nn.softmax %x {axis = 0}
  func.return
}

// -----

func.func @main(%x: !nn.tensor<[6], f32>) {
  // expected-error @below {{input must have a batch and a channel axis}}
  %0 = nn.group_moments %x {groups = 1, epsilon = 0.1}
  func.return
}

// -----

func.func @main(%x: !nn.tensor<[2, 6], f32>) {
  // expected-error @below {{groups must be positive}}
  %0 = nn.group_moments %x {groups = 0, epsilon = 0.1}
  func.return
}

// -----

func.func @main(%x: !nn.tensor<[2, 6], f32>) {
  // expected-error @below {{4 groups leave channels over}}
  %0 = nn.group_moments %x {groups = 4, epsilon = 0.1}
  func.return
}

// -----

func.func @main(%x: !nn.tensor<[2, 6], f32>) {
  // expected-error @below {{scale must have the shape [6]}}
  %0 = nn.group_moments %x, scale %x {groups = 2, epsilon = 0.1}
  func.return
}
