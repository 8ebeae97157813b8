builtin.module attributes {nn.metadata = [["unit", "volts"]], nn.state = #nn.state<[<input = "past", output = "present">]>} {
  func.func @main(%past: !nn.tensor<[p], f32> {nn.name = "past"}, %x: !nn.tensor<[s], f32> {nn.name = "x"}) -> (!nn.tensor<[size_4], f32> {nn.name = "y"}, !nn.tensor<[p + s], f32> {nn.name = "present"}) {
    %present = nn.concat %past, %x {axis = 0} : !nn.tensor<[p + s], f32> loc("present")
    %0 = nn.shape %x : !nn.tensor<[1], i64> loc("n")
    %1 = nn.reduce %0 {kind = prod, axes = [0]} : !nn.tensor<[1], i64> loc("n")
    %n = nn.reshape %1 {shape = []} : !nn.tensor<[], i64> loc("n")
    %2 = nn.constant i64[0] : !nn.tensor<[], i64> loc("y")
    %3 = nn.max %n, %2 : !nn.tensor<[], i64> loc("y")
    nn.write %present {variable = "variable"} loc("y")
    %4 = nn.generate_shape {values = [p + s], shape = []} : !nn.tensor<[], i64> loc("y")
    %5 = nn.scan %4 {count = s} : !nn.tensor<[], i64> body(%6: !nn.tensor<[], i64>, %7: !nn.tensor<[], i64>) {
      nn.bind %7, size loc("y")
      %8 = nn.read {variable = "variable", shape = [size], dtype = f32} : !nn.tensor<[size], f32> loc("y")
      %m = nn.neg %8 : !nn.tensor<[size], f32> loc("m")
      %k = nn.concat %m, %x {axis = 0} : !nn.tensor<[s + size], f32> loc("k")
      nn.write %k {variable = "variable"} loc("y")
      %9 = nn.generate_shape {values = [s + size], shape = []} : !nn.tensor<[], i64> loc("y")
      nn.yield %9 loc("y")
    } loc("y")
    nn.bind %5, size_4 loc("y")
    %y = nn.read {variable = "variable", shape = [size_4], dtype = f32} : !nn.tensor<[size_4], f32> loc("y")
    func.return %y, %present : !nn.tensor<[size_4], f32>, !nn.tensor<[p + s], f32>
  }
}
