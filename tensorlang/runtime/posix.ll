; What the runtime needs of the system, from POSIX. linux.ll or macos.ll has the rest, and windows.ll has it all.
; A lock and a condition take 64 bytes each.

declare i32 @clock_gettime(i32, ptr)
declare void @free(ptr)
declare i32 @posix_memalign(ptr, i64, i64)
declare i32 @pthread_attr_destroy(ptr)
declare i32 @pthread_attr_init(ptr)
declare i32 @pthread_attr_setstacksize(ptr, i64)
declare i32 @pthread_cond_broadcast(ptr)
declare i32 @pthread_cond_init(ptr, ptr)
declare i32 @pthread_cond_timedwait(ptr, ptr, ptr)
declare i32 @pthread_cond_wait(ptr, ptr)
declare i32 @pthread_create(ptr, ptr, ptr, ptr)
declare i32 @pthread_join(i64, ptr)
declare i32 @pthread_mutex_init(ptr, ptr)
declare i32 @pthread_mutex_lock(ptr)
declare i32 @pthread_mutex_unlock(ptr)
declare i64 @pthread_self()
declare i32 @sched_yield()

define internal void @reset_lock(ptr %lock) nounwind {
  call i32 @pthread_mutex_init(ptr %lock, ptr null)
  ret void
}

define internal void @lock(ptr %lock) nounwind {
  call i32 @pthread_mutex_lock(ptr %lock)
  ret void
}

define internal void @unlock(ptr %lock) nounwind {
  call i32 @pthread_mutex_unlock(ptr %lock)
  ret void
}

define internal void @reset_condition(ptr %condition) nounwind {
  call i32 @pthread_cond_init(ptr %condition, ptr null)
  ret void
}

define internal void @wake_all(ptr %condition) nounwind {
  call i32 @pthread_cond_broadcast(ptr %condition)
  ret void
}

define internal void @sleep_on(ptr %condition, ptr %lock) nounwind {
  call i32 @pthread_cond_wait(ptr %condition, ptr %lock)
  ret void
}

; For at most 20 ms.
define internal void @nap_on(ptr %condition, ptr %lock) nounwind {
  %deadline = alloca [2 x i64]
  %now = call i64 @milliseconds()
  %later = add i64 %now, 20
  %seconds = udiv i64 %later, 1000
  %rest = urem i64 %later, 1000
  %nanoseconds = mul i64 %rest, 1000000
  %field = getelementptr i64, ptr %deadline, i64 1
  store i64 %seconds, ptr %deadline
  store i64 %nanoseconds, ptr %field
  call i32 @pthread_cond_timedwait(ptr %condition, ptr %lock, ptr %deadline)
  ret void
}

; By a clock that may jump.
define internal i64 @milliseconds() nounwind {
  %time = alloca [2 x i64]
  call i32 @clock_gettime(i32 0, ptr %time)  ; CLOCK_REALTIME
  %field = getelementptr i64, ptr %time, i64 1
  %seconds = load i64, ptr %time
  %nanoseconds = load i64, ptr %field
  %whole = mul i64 %seconds, 1000
  %part = udiv i64 %nanoseconds, 1000000
  %sum = add i64 %whole, %part
  ret i64 %sum
}

; Whether it did start. If so, %handle holds what @join_thread takes.
define internal i1 @start_thread(ptr %handle, ptr %function, ptr %argument, i64 %stack_bytes) nounwind {
  %attributes = alloca [16 x i64]
  call i32 @pthread_attr_init(ptr %attributes)
  call i32 @pthread_attr_setstacksize(ptr %attributes, i64 %stack_bytes)
  %error = call i32 @pthread_create(ptr %handle, ptr %attributes, ptr %function, ptr %argument)
  call i32 @pthread_attr_destroy(ptr %attributes)
  %started = icmp eq i32 %error, 0
  ret i1 %started
}

define internal void @join_thread(i64 %handle) nounwind {
  call i32 @pthread_join(i64 %handle, ptr null)
  ret void
}

; As Python's threading.get_ident.
define internal i64 @this_thread() nounwind {
  %self = call i64 @pthread_self()
  ret i64 %self
}

define internal void @yield_cpu() nounwind {
  call i32 @sched_yield()
  ret void
}

; Null if there is no room.
define internal ptr @allocate(i64 %bytes, i64 %alignment) nounwind {
  %cell = alloca ptr
  %error = call i32 @posix_memalign(ptr %cell, i64 %alignment, i64 %bytes)
  %failed = icmp ne i32 %error, 0
  %memory = load ptr, ptr %cell
  %result = select i1 %failed, ptr null, ptr %memory
  ret ptr %result
}

define internal void @deallocate(ptr %memory) nounwind {
  call void @free(ptr %memory)
  ret void
}
