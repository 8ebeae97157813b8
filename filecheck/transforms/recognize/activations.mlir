// RUN: tenfold-opt %s --split-input-file -p recognize | filecheck %s

// CHECK-LABEL: @silu(
// CHECK-NEXT: %y = nn.silu %x
// CHECK-NEXT: func.return %y
func.func @silu(%x: !nn.tensor<[n], f32>) -> !nn.tensor<[n], f32> {
  %s = nn.sigmoid %x
  %y = nn.mul %s, %x
  func.return %y : !nn.tensor<[n], f32>
}

// -----

// CHECK-LABEL: @gate_of_another_tensor(
// CHECK-NOT: nn.silu
// CHECK: func.return
func.func @gate_of_another_tensor(%x: !nn.tensor<[n], f32>, %z: !nn.tensor<[n], f32>)
    -> !nn.tensor<[n], f32> {
  %s = nn.sigmoid %z
  %y = nn.mul %x, %s
  func.return %y : !nn.tensor<[n], f32>
}

// -----

// CHECK-LABEL: @gelu_by_erf(
// CHECK-NEXT: %y = nn.gelu %x
// CHECK-NEXT: func.return %y
func.func @gelu_by_erf(%x: !nn.tensor<[n], f32>) -> !nn.tensor<[n], f32> {
  %root = nn.constant f32[1.4142135]
  %one = nn.constant f32[1.0]
  %half = nn.constant f32[0.5]
  %d = nn.div %x, %root
  %e = nn.erf %d
  %a = nn.add %e, %one
  %m = nn.mul %x, %a
  %y = nn.mul %m, %half
  func.return %y : !nn.tensor<[n], f32>
}

// -----

// CHECK-LABEL: @gelu_in_halves(
// CHECK-NEXT: %y = nn.gelu %x
// CHECK-NEXT: func.return %y
func.func @gelu_in_halves(%x: !nn.tensor<[n], f16>) -> !nn.tensor<[n], f16> {
  %inverse = nn.constant f16[0.70703125]
  %one = nn.constant f16[1.0]
  %half = nn.constant f16[0.5]
  %d = nn.mul %inverse, %x
  %e = nn.erf %d
  %a = nn.add %one, %e
  %m = nn.mul %half, %a
  %y = nn.mul %m, %x
  func.return %y : !nn.tensor<[n], f16>
}

// -----

// CHECK-LABEL: @gelu_by_tanh(
// CHECK-NEXT: %y = nn.gelu %x {approximate = true}
// CHECK-NEXT: func.return %y
func.func @gelu_by_tanh(%x: !nn.tensor<[n], f32>) -> !nn.tensor<[n], f32> {
  %three = nn.constant f32[3.0]
  %small = nn.constant f32[0.044715]
  %slope = nn.constant f32[0.7978846]
  %one = nn.constant f32[1.0]
  %half = nn.constant f32[0.5]
  %h = nn.mul %x, %half
  %cube = nn.pow %x, %three
  %c = nn.mul %cube, %small
  %s = nn.add %x, %c
  %u = nn.mul %s, %slope
  %t = nn.tanh %u
  %a = nn.add %t, %one
  %y = nn.mul %h, %a
  func.return %y : !nn.tensor<[n], f32>
}

// -----

// CHECK-LABEL: @geglu(
// CHECK-NEXT: %value = nn.slice %x {axis = 1, start = 0, size = 4}
// CHECK-NEXT: %gate = nn.slice %x {axis = 1, start = 4, size = 4}
// CHECK-NEXT: %g = nn.gelu %gate
// CHECK-NEXT: %y = nn.mul %value, %g
// CHECK-NEXT: func.return %y
func.func @geglu(%x: !nn.tensor<[n, 8], f32>) -> !nn.tensor<[n, 4], f32> {
  %root = nn.constant f32[1.4142135]
  %one = nn.constant f32[1.0]
  %half = nn.constant f32[0.5]
  %value = nn.slice %x {axis = 1, start = 0, size = 4}
  %gate = nn.slice %x {axis = 1, start = 4, size = 4}
  %d = nn.div %gate, %root
  %e = nn.erf %d
  %a = nn.add %e, %one
  %m = nn.mul %gate, %a
  %g = nn.mul %m, %half
  %y = nn.mul %value, %g
  func.return %y : !nn.tensor<[n, 4], f32>
}

// -----

// CHECK-LABEL: @another_constant(
// CHECK-NOT: nn.gelu
// CHECK: func.return
func.func @another_constant(%x: !nn.tensor<[n], f32>) -> !nn.tensor<[n], f32> {
  %root = nn.constant f32[1.4142]
  %one = nn.constant f32[1.0]
  %half = nn.constant f32[0.5]
  %d = nn.div %x, %root
  %e = nn.erf %d
  %a = nn.add %e, %one
  %m = nn.mul %x, %a
  %y = nn.mul %m, %half
  func.return %y : !nn.tensor<[n], f32>
}
