; What standalone.ll needs of Windows.

@started = internal global ptr null  ; an INIT_ONCE

declare i32 @GetProcessAffinityMask(i64, ptr, ptr)
declare i32 @GlobalMemoryStatusEx(ptr)
declare i32 @InitOnceExecuteOnce(ptr, ptr, ptr, ptr)

define void @tensorlang_start() nounwind {
  call i32 @InitOnceExecuteOnce(ptr @started, ptr @start_and_succeed, ptr null, ptr null)
  ret void
}

define internal i32 @start_and_succeed(ptr %once, ptr %parameter, ptr %context) nounwind {
  call void @start_once()
  ret i32 1
}

define internal void @after_fork(ptr %in_child) nounwind {
  ret void
}

define internal i64 @physical_memory() nounwind {
  %status = alloca [8 x i64]  ; a MEMORYSTATUSEX, which starts with its own length
  store i64 64, ptr %status
  call i32 @GlobalMemoryStatusEx(ptr %status)
  %field = getelementptr i64, ptr %status, i64 1
  %memory = load i64, ptr %field
  ret i64 %memory
}

define internal i64 @usable_cpus() nounwind {
  %own = alloca i64
  %of_system = alloca i64
  store i64 0, ptr %own
  call i32 @GetProcessAffinityMask(i64 -1, ptr %own, ptr %of_system)  ; of this process
  %mask = load i64, ptr %own
  %usable = call i64 @llvm.ctpop.i64(i64 %mask)
  ret i64 %usable
}

; A va_list is one pointer, and goes to a function by value.
define internal ptr @as_argument(ptr %list) nounwind {
  %value = load ptr, ptr %list
  ret ptr %value
}
