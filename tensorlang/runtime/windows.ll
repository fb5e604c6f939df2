; The functions of posix.ll and linux.ll, on Windows.

declare void @AcquireSRWLockExclusive(ptr)
declare i32 @CloseHandle(i64)
declare i64 @CreateThread(ptr, i64, ptr, ptr, i32, ptr)
declare i32 @GetCurrentThreadId()
declare void @GetCurrentThreadStackLimits(ptr, ptr)
declare i64 @GetTickCount64()
declare void @ReleaseSRWLockExclusive(ptr)
declare i32 @SleepConditionVariableSRW(ptr, ptr, i32, i32)
declare i32 @SwitchToThread()
declare i32 @WaitForSingleObject(i64, i32)
declare void @WakeAllConditionVariable(ptr)
declare void @_aligned_free(ptr)
declare ptr @_aligned_malloc(i64, i64)

define internal void @reset_lock(ptr %lock) nounwind {
  store ptr null, ptr %lock
  ret void
}

define internal void @lock(ptr %lock) nounwind {
  call void @AcquireSRWLockExclusive(ptr %lock)
  ret void
}

define internal void @unlock(ptr %lock) nounwind {
  call void @ReleaseSRWLockExclusive(ptr %lock)
  ret void
}

define internal void @reset_condition(ptr %condition) nounwind {
  store ptr null, ptr %condition
  ret void
}

define internal void @wake_all(ptr %condition) nounwind {
  call void @WakeAllConditionVariable(ptr %condition)
  ret void
}

define internal void @sleep_on(ptr %condition, ptr %lock) nounwind {
  call i32 @SleepConditionVariableSRW(ptr %condition, ptr %lock, i32 -1, i32 0)  ; INFINITE
  ret void
}

define internal void @nap_on(ptr %condition, ptr %lock) nounwind {
  call i32 @SleepConditionVariableSRW(ptr %condition, ptr %lock, i32 20, i32 0)
  ret void
}

define internal i64 @milliseconds() nounwind {
  %now = call i64 @GetTickCount64()
  ret i64 %now
}

define internal i1 @start_thread(ptr %handle, ptr %function, ptr %argument, i64 %stack_bytes) nounwind {
  ; STACK_SIZE_PARAM_IS_A_RESERVATION
  %thread = call i64 @CreateThread(ptr null, i64 %stack_bytes, ptr %function, ptr %argument, i32 u0x10000, ptr null)
  store i64 %thread, ptr %handle
  %started = icmp ne i64 %thread, 0
  ret i1 %started
}

define internal void @join_thread(i64 %handle) nounwind {
  call i32 @WaitForSingleObject(i64 %handle, i32 -1)  ; INFINITE
  call i32 @CloseHandle(i64 %handle)
  ret void
}

define internal i64 @this_thread() nounwind {
  %number = call i32 @GetCurrentThreadId()
  %self = zext i32 %number to i64
  ret i64 %self
}

define internal void @yield_cpu() nounwind {
  call i32 @SwitchToThread()
  ret void
}

define internal ptr @allocate(i64 %bytes, i64 %alignment) nounwind {
  %memory = call ptr @_aligned_malloc(i64 %bytes, i64 %alignment)
  ret ptr %memory
}

define internal void @deallocate(ptr %memory) nounwind {
  call void @_aligned_free(ptr %memory)
  ret void
}

; A new thread has the CPUs of the process already, and the system places it.
define internal i32 @this_cpu() nounwind {
  ret i32 -1
}

define internal void @place_thread(i64 %thread, i32 %avoided, i64 %fewest) nounwind {
  ret void
}

; They take a privilege that programs seldom have.
define internal void @prefer_huge_pages(ptr %memory, i64 %bytes) nounwind {
  ret void
}

define internal void @prepare_stacks() nounwind {
  ret void
}

define internal i64 @stack_floor() nounwind {
  %low = alloca i64
  %high = alloca i64
  call void @GetCurrentThreadStackLimits(ptr %low, ptr %high)
  %floor = load i64, ptr %low
  ret i64 %floor
}
