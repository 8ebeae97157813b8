builtin.module attributes {nn.metadata = [["unit", "volts"]], nn.weights = #nn.weights<"imported.safetensors">, nn.tuning = #nn.tuning<target = "generic">} {
  func.func @main(%x: !nn.tensor<[n, 3, 4, 4], f32> {nn.name = "x"}) -> (!nn.tensor<[n, 6], f32> {nn.name = "y"}) {
    %filter = nn.weight "filter" : 4x3x3x3xf32 : !nn.tensor<[4, 3, 3, 3], f32>
    %bias = nn.constant 4xf32[0.09375, -0.09375, 0.03125, -0.1875] : !nn.tensor<[4], f32>
    %0 = nn.transpose %x {perm = [0, 2, 3, 1]} : !nn.tensor<[n, 4, 4, 3], f32>
    %1 = nn.conv %0, %filter, bias %bias {window = <kernel = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1]>, layout = nhwc, schedule = #nn.schedule<conv, tile = 3x4, block = 96x4>} : !nn.tensor<[n, 2, 2, 4], f32>
    %2 = nn.relu %1 : !nn.tensor<[n, 2, 2, 4], f32>
    %active = nn.transpose %2 {perm = [0, 3, 1, 2]} : !nn.tensor<[n, 4, 2, 2], f32>
    %flat = nn.reshape %active {shape = [n, 16]} : !nn.tensor<[n, 16], f32>
    %3 = nn.weight transpose("matrix" : 6x16xf32) {perm = [1, 0]} : !nn.tensor<[16, 6], f32>
    %scores = nn.matmul %flat, %3 {schedule = #nn.schedule<matmul, tile = 3x4, block = 96x8>} : !nn.tensor<[n, 6], f32>
    %y = nn.softmax %scores {axis = 1, schedule = #nn.schedule<softmax>} : !nn.tensor<[n, 6], f32>
    func.return %y : !nn.tensor<[n, 6], f32>
  }
}
