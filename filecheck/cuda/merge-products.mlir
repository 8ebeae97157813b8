// RUN: tenfold-opt %s -p 'merge-products{target=cuda-sm90}' | filecheck %s

// CHECK:      %[[W:.*]] = nn.weight concat("a" : 512x512xf32, "b" : 512x512xf32) {axis = 1}
// CHECK-NEXT: %[[Y:.*]] = nn.matmul %h, %[[W]]
// CHECK-NEXT: nn.slice %[[Y]] {axis = 1, start = 0, size = 512}
// CHECK-NEXT: nn.slice %[[Y]] {axis = 1, start = 512, size = 512}
// CHECK-NEXT: nn.mul
builtin.module attributes {nn.state = #nn.state<[<input = "h", output = "next">]>} {
  func.func @main(%h: !nn.tensor<[1, 512], f32> {nn.name = "h"})
      -> (!nn.tensor<[1, 512], f32> {nn.name = "next"}) {
    %a = nn.weight "a" : 512x512xf32
    %gate = nn.matmul %h, %a
    %b = nn.weight "b" : 512x512xf32
    %up = nn.matmul %h, %b
    %y = nn.mul %gate, %up
    func.return %y : !nn.tensor<[1, 512], f32>
  }
}
