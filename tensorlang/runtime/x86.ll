; What the runtime needs of an x86 CPU.

define internal void @relax() nounwind {
  call void @llvm.x86.sse2.pause()
  ret void
}

; How this thread rounds, and whether it flushes subnormals: MXCSR. Zero stands for the default.
define internal i64 @float_mode() nounwind {
  %cell = alloca i32
  call void @llvm.x86.sse.stmxcsr(ptr %cell)
  %register = load i32, ptr %cell
  %changes = xor i32 %register, u0x1f80
  %mode = zext i32 %changes to i64
  ret i64 %mode
}

define internal void @set_float_mode(i64 %mode) nounwind {
  %cell = alloca i32
  %changes = trunc i64 %mode to i32
  %register = xor i32 %changes, u0x1f80
  store i32 %register, ptr %cell
  call void @llvm.x86.sse.ldmxcsr(ptr %cell)
  ret void
}
