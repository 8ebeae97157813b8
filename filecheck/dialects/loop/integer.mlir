// RUN: tenfold-opt %s --split-input-file --verify-diagnostics --verify-roundtrip | filecheck %s

loop.kernel "k" [] (%a: !loop.buffer<ui8>, %b: !loop.buffer<i8>) {
  %sums = loop.constant i32[0] : 4xi32
  %four = loop.load %a[0] : 4xui8
  %columns = loop.load %b[0] : 16xi8
  // CHECK: %row = loop.repeat %four : 16xui8
  %row = loop.repeat %four : 16xui8
  // CHECK-NEXT: %exact = loop.dot %sums, %row, %columns : 4xi32
  %exact = loop.dot %sums, %row, %columns : 4xi32
  // CHECK-NEXT: %clamped = loop.dot %sums, %row, %columns saturate true : 4xi32
  %clamped = loop.dot %sums, %row, %columns saturate true : 4xi32
}

// -----

loop.kernel "k" [] (%a: !loop.buffer<ui8>, %b: !loop.buffer<i8>) {
  %sums = loop.constant i32[0] : 4xi32
  %four = loop.load %a[0] : 4xui8
  %columns = loop.load %b[0] : 16xi8
  // expected-error @below {{takes four bytes of integers, not 16xi8}}
  %0 = loop.repeat %columns : 32xi8
}

// -----

loop.kernel "k" [] (%a: !loop.buffer<ui8>, %b: !loop.buffer<i8>) {
  %sums = loop.constant i32[0] : 4xi32
  %four = loop.load %a[0] : 4xui8
  %columns = loop.load %b[0] : 16xi8
  // expected-error @below {{gives a longer vector of the same type, not 16xi8}}
  %0 = loop.repeat %four : 16xi8
}

// -----

loop.kernel "k" [] (%a: !loop.buffer<ui8>, %b: !loop.buffer<i8>) {
  %sums = loop.constant i32[0] : 4xi32
  %four = loop.load %a[0] : 4xui8
  %columns = loop.load %b[0] : 16xi8
  // expected-error @below {{must be one vector of i32}}
  %0 = loop.dot %sums, %columns, %columns : 8xi32
}

// -----

loop.kernel "k" [] (%a: !loop.buffer<ui8>, %b: !loop.buffer<i8>) {
  %sums = loop.constant i32[0] : 4xi32
  %four = loop.load %a[0] : 4xui8
  %columns = loop.load %b[0] : 16xi8
  // expected-error @below {{does not multiply 16xi8 by 16xi8}}
  %0 = loop.dot %sums, %columns, %columns saturate true : 4xi32
}

// -----

loop.kernel "k" [] (%a: !loop.buffer<ui8>, %b: !loop.buffer<i8>) {
  %sums = loop.constant i32[0] : 4xi32
  %four = loop.load %a[0] : 4xui8
  %columns = loop.load %b[0] : 16xi8
  // expected-error @below {{as many bytes as the sums}}
  %0 = loop.dot %sums, %four, %columns : 4xi32
}
