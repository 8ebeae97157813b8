// RUN: tenfold-opt %s -p 'batch-sequences{most=2}' | filecheck %s

// CHECK: <input = "past.0", output = "output1.0">, <input = "past.1", output = "output1.1">
builtin.module attributes {nn.state = #nn.state<[<input = "past", output = "output1">]>} {
  // CHECK: @main({{.*}}<[sequences, 1, 2], f32>{{.*}}<[p_0, 2], f32>{{.*}}<[p_1, 2], f32>
  func.func @main(%x: !nn.tensor<[1, 2], f32>, %past: !nn.tensor<[p, 2], f32>)
      -> (!nn.tensor<[1, 2], f32>, !nn.tensor<[p + 1, 2], f32>) {
    %w = nn.constant 2x2xf32[1.0, 2.0, 3.0, 4.0]
    // CHECK: nn.matmul {{.*}} : !nn.tensor<[sequences, 1, 2], f32>
    // CHECK-NEXT: nn.tanh {{.*}} : !nn.tensor<[sequences, 1, 2], f32>
    %m = nn.matmul %x, %w
    %k = nn.tanh %m
    // CHECK: nn.concat {{.*}} : !nn.tensor<[p_0 + 1, 2], f32>
    // CHECK-NEXT: nn.concat {{.*}} : !nn.tensor<[p_1 + 1, 2], f32>
    %present = nn.concat %past, %k {axis = 0}
    // CHECK-COUNT-2: nn.reduce
    %sum = nn.reduce %present {kind = sum, axes = [0]}
    // CHECK: nn.slice {{.*}} {axis = 0, start = 0, size = sequences}
    // CHECK-NEXT: nn.matmul {{.*}} : !nn.tensor<[sequences, 1, 2], f32>
    %y = nn.matmul %sum, %w
    func.return %y, %present : !nn.tensor<[1, 2], f32>, !nn.tensor<[p + 1, 2], f32>
  }
}
