// RUN: tenfold-opt %s -p cse,canonicalize,cse --print-ir-after-change --statistics --time-passes -o %t 2>&1 | filecheck %s
// RUN: tenfold-opt %t -p 'optimize,lower{target=generic}' -t c | filecheck %s --check-prefix=C

func.func @main(%x: !nn.tensor<[n], f32>) -> !nn.tensor<[n], f32> {
  %same = nn.reshape %x {shape = [n]}
  %y = nn.relu %same
  func.return %y : !nn.tensor<[n], f32>
}

// CHECK-NOT:  IR after cse
// CHECK:      // IR after canonicalize:
// CHECK:      %y = nn.relu %x
// CHECK-NOT:  IR after cse
// CHECK:      {{[0-9.]+}} s {{ *[0-9]+}}% cse
// CHECK-NEXT: {{[0-9.]+}} s {{ *[0-9]+}}% canonicalize
// CHECK-NEXT:    1 x {{[a-z_]+}}
// CHECK-NEXT:   -1 nn.reshape

// C: void tf_k_relu(
