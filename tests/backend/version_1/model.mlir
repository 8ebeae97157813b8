builtin.module attributes {nn.weights = #nn.weights<"model.safetensors">} {
  func.func @main(%x: !nn.tensor<[n, 3], f32> {nn.name = "x"}) -> (!nn.tensor<[n, 3], f32> {nn.name = "y"}) {
    nn.guard n <= 100 {reason = "too many rows"}
    %0 = nn.weight "bias" : 3xf32 : !nn.tensor<[3], f32>
    %1 = nn.add %x, %0 : !nn.tensor<[n, 3], f32>
    func.return %1 : !nn.tensor<[n, 3], f32>
  }
}
