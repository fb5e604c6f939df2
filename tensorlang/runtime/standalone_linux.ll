; What standalone.ll needs of Linux.

@started = internal global i32 0  ; a pthread_once_t

declare i32 @pthread_atfork(ptr, ptr, ptr)
declare i32 @pthread_once(ptr, ptr)
declare i64 @sysconf(i32)

define void @tensorlang_start() nounwind {
  call i32 @pthread_once(ptr @started, ptr @start_once)
  ret void
}

define internal void @after_fork(ptr %in_child) nounwind {
  call i32 @pthread_atfork(ptr null, ptr null, ptr %in_child)
  ret void
}

define internal i64 @physical_memory() nounwind {
  %pages = call i64 @sysconf(i32 85)  ; _SC_PHYS_PAGES
  %page = call i64 @sysconf(i32 30)  ; _SC_PAGESIZE
  %memory = mul i64 %pages, %page
  ret i64 %memory
}

define internal i64 @usable_cpus() nounwind {
  %cpus = alloca [16 x i64]
  store [16 x i64] zeroinitializer, ptr %cpus
  %process = call i32 @getpid()
  call i32 @sched_getaffinity(i32 %process, i64 128, ptr %cpus)
  %usable = call i32 @__sched_cpucount(i64 128, ptr %cpus)
  %wide = zext i32 %usable to i64
  ret i64 %wide
}

; A va_list goes to a function by its address.
define internal ptr @as_argument(ptr %list) nounwind {
  ret ptr %list
}
