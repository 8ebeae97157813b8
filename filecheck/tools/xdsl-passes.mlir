// xDSL's own passes work on nn ops, by their traits.
// RUN: xdsl-opt %s -p cse,dce --split-input-file | filecheck %s

// CHECK-LABEL: @guards_stay
// CHECK-NEXT:    nn.guard n >= 2
// CHECK-NEXT:    nn.guard n >= 2
// CHECK-NEXT:    %count = nn.abs %i
// CHECK-NEXT:    nn.bind %count, k
// CHECK-NEXT:    %a = nn.softmax %x {axis = 0}
// CHECK-NEXT:    %c = nn.softmax %x {axis = 1}
// CHECK-NEXT:    %y = nn.where %p, %a, %c
// CHECK-NEXT:    func.return %y, %a
func.func @guards_stay(%x: !nn.tensor<[n, 4], f32>, %i: !nn.tensor<[], i64>, %p: !nn.tensor<[], i1>) -> (!nn.tensor<[n, 4], f32>, !nn.tensor<[n, 4], f32>) {
  nn.guard n >= 2
  nn.guard n >= 2
  %count = nn.abs %i
  nn.bind %count, k
  %a = nn.softmax %x {axis = 0}
  %b = nn.softmax %x {axis = 0}
  %c = nn.softmax %x {axis = 1}
  %dead = nn.tanh %b
  %deader = nn.exp %dead
  %y = nn.where %p, %b, %c
  func.return %y, %a : !nn.tensor<[n, 4], f32>, !nn.tensor<[n, 4], f32>
}

// -----

// A region counts as what it holds, and nn.fused takes no value from outside.
// CHECK-LABEL: @regions
// CHECK-NEXT:    %one = nn.constant
// CHECK-NEXT:    %guarded = nn.if
// CHECK-NEXT:      nn.guard
// CHECK-NOT:     %dead
// CHECK:         %inner = nn.constant
// CHECK:         %rows = nn.if
// CHECK:         %columns = nn.if
// CHECK-NOT:     %again
// CHECK:         func.return %one, %f, %rows, %columns, %rows
func.func @regions(%x: !nn.tensor<[n, 4], f32>, %p: !nn.tensor<[], i1>) -> (!nn.tensor<[], f32>, !nn.tensor<[], f32>, !nn.tensor<[n, 4], f32>, !nn.tensor<[n, 4], f32>, !nn.tensor<[n, 4], f32>) {
  %one = nn.constant f32[1.0]
  %guarded = nn.if %p then() {
    nn.guard n >= 2
    nn.yield %x
  } otherwise() {
    nn.yield %x
  }
  %dead = nn.if %p then() {
    nn.yield %x
  } otherwise() {
    nn.yield %x
  }
  %f = nn.fused body() {
    %inner = nn.constant f32[1.0]
    nn.yield %inner
  }
  %rows = nn.if %p then() {
    %s = nn.softmax %x {axis = 1}
    nn.yield %s
  } otherwise() {
    nn.yield %x
  }
  %columns = nn.if %p then() {
    %s = nn.softmax %x {axis = 0}
    nn.yield %s
  } otherwise() {
    nn.yield %x
  }
  %again = nn.if %p then() {
    %s = nn.softmax %x {axis = 1}
    nn.yield %s
  } otherwise() {
    nn.yield %x
  }
  func.return %one, %f, %rows, %columns, %again : !nn.tensor<[], f32>, !nn.tensor<[], f32>, !nn.tensor<[n, 4], f32>, !nn.tensor<[n, 4], f32>, !nn.tensor<[n, 4], f32>
}
