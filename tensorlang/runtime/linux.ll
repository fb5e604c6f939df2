; What the runtime needs of Linux, beyond posix.ll.

@stack_key = internal global i32 0  ; under which each thread keeps its floor, since asking for it is slow

declare i32 @getpid()
declare i32 @madvise(ptr, i64, i32)
declare i32 @pthread_attr_getstack(ptr, ptr, ptr)
declare i32 @pthread_getattr_np(i64, ptr)
declare ptr @pthread_getspecific(i32)
declare i32 @pthread_key_create(ptr, ptr)
declare i32 @pthread_setspecific(i32, ptr)
declare i32 @sched_getaffinity(i32, i64, ptr)
declare i32 @sched_setaffinity(i32, i64, ptr)

; A new thread has the CPUs of the one that started it, which may be pinned. Give it those of the process.
define internal void @unpin_this_thread() nounwind {
start:
  %cpus = alloca [128 x i64]
  %process = call i32 @getpid()
  %error = call i32 @sched_getaffinity(i32 %process, i64 1024, ptr %cpus)
  %failed = icmp ne i32 %error, 0
  br i1 %failed, label %done, label %set
set:
  call i32 @sched_setaffinity(i32 0, i64 1024, ptr %cpus)
  br label %done
done:
  ret void
}

define internal void @prefer_huge_pages(ptr %memory, i64 %bytes) nounwind {
  call i32 @madvise(ptr %memory, i64 %bytes, i32 14)  ; MADV_HUGEPAGE
  ret void
}

; Once, before any @stack_floor.
define internal void @prepare_stacks() nounwind {
  call i32 @pthread_key_create(ptr @stack_key, ptr null)
  ret void
}

; The lowest address of this thread's stack, or 1 if the system does not tell.
define internal i64 @stack_floor() nounwind {
start:
  %attributes = alloca [16 x i64]
  %cell = alloca ptr
  %size = alloca i64
  %key = load i32, ptr @stack_key
  %known = call ptr @pthread_getspecific(i32 %key)
  %is_new = icmp eq ptr %known, null
  br i1 %is_new, label %ask, label %done
ask:
  store i64 1, ptr %cell
  %self = call i64 @pthread_self()
  %error = call i32 @pthread_getattr_np(i64 %self, ptr %attributes)
  %failed = icmp ne i32 %error, 0
  br i1 %failed, label %keep, label %read
read:
  call i32 @pthread_attr_getstack(ptr %attributes, ptr %cell, ptr %size)
  call i32 @pthread_attr_destroy(ptr %attributes)
  br label %keep
keep:
  %found = load ptr, ptr %cell
  call i32 @pthread_setspecific(i32 %key, ptr %found)
  br label %done
done:
  %floor = phi ptr [%known, %start], [%found, %keep]
  %address = ptrtoint ptr %floor to i64
  ret i64 %address
}
