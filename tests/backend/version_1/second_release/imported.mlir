builtin.module attributes {nn.metadata = [["unit", "volts"]], nn.weights = #nn.weights<"imported.safetensors">} {
  func.func @main(%x: !nn.tensor<[n, 3, 4, 4], f32> {nn.name = "x"}) -> (!nn.tensor<[n, 6], f32> {nn.name = "y"}) {
    %filter = nn.weight "filter" : 4x3x3x3xf32 : !nn.tensor<[4, 3, 3, 3], f32> loc("features")
    %bias = nn.constant 4xf32[0.09375, -0.09375, 0.03125, -0.1875] : !nn.tensor<[4], f32> loc("features")
    %features = nn.conv %x, %filter, bias %bias {window = <kernel = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1]>} : !nn.tensor<[n, 4, 2, 2], f32> loc("features")
    %active = nn.relu %features : !nn.tensor<[n, 4, 2, 2], f32> loc("active")
    %flat = nn.reshape %active {shape = [n, 16]} : !nn.tensor<[n, 16], f32> loc("flat")
    %matrix = nn.weight "matrix" : 6x16xf32 : !nn.tensor<[6, 16], f32> loc("scores")
    %0 = nn.transpose %matrix {perm = [1, 0]} : !nn.tensor<[16, 6], f32> loc("scores")
    %scores = nn.matmul %flat, %0 : !nn.tensor<[n, 6], f32> loc("scores")
    %y = nn.softmax %scores {axis = 1} : !nn.tensor<[n, 6], f32> loc("y")
    func.return %y : !nn.tensor<[n, 6], f32>
  }
}
