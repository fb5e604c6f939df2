; What the runtime needs of an AArch64 CPU.

define internal void @relax() nounwind {
  call void @llvm.aarch64.hint(i32 1)
  ret void
}

; How this thread rounds, and whether it flushes subnormals: FPCR. Zero is the default.
define internal i64 @float_mode() nounwind {
  %mode = call i64 @llvm.aarch64.get.fpcr()
  ret i64 %mode
}

define internal void @set_float_mode(i64 %mode) nounwind {
  call void @llvm.aarch64.set.fpcr(i64 %mode)
  ret void
}
