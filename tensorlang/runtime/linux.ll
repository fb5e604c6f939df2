; What the runtime needs of Linux, beyond posix.ll.

@stack_key = internal global i32 0  ; under which each thread keeps its floor, since asking for it is slow

declare i32 @__sched_cpucount(i64, ptr)
declare i32 @getpid()
declare i32 @madvise(ptr, i64, i32)
declare i32 @pthread_attr_getstack(ptr, ptr, ptr)
declare i32 @pthread_getattr_np(i64, ptr)
declare ptr @pthread_getspecific(i32)
declare i32 @pthread_key_create(ptr, ptr)
declare i32 @pthread_setaffinity_np(i64, i64, ptr)
declare i32 @pthread_setspecific(i32, ptr)
declare i32 @sched_getaffinity(i32, i64, ptr)
declare i32 @sched_getcpu()

; Or a negative number, if the system does not tell.
define internal i32 @this_cpu() nounwind {
  %cpu = call i32 @sched_getcpu()
  ret i32 %cpu
}

; Give a thread the CPUs of the process but for %avoided, if it has at least %fewest.
define internal void @place_thread(i64 %thread, i32 %avoided, i64 %fewest) nounwind {
start:
  %cpus = alloca [128 x i64]
  %process = call i32 @getpid()
  %error = call i32 @sched_getaffinity(i32 %process, i64 1024, ptr %cpus)
  %failed = icmp ne i32 %error, 0
  br i1 %failed, label %done, label %count
count:
  %usable = call i32 @__sched_cpucount(i64 1024, ptr %cpus)
  %wide = zext i32 %usable to i64
  %is_enough = icmp uge i64 %wide, %fewest
  br i1 %is_enough, label %choose, label %done
choose:
  %is_cpu = icmp ult i32 %avoided, 8192
  br i1 %is_cpu, label %clear, label %set
clear:
  %number = zext i32 %avoided to i64
  %index = lshr i64 %number, 6
  %shift = and i64 %number, 63
  %field = getelementptr i64, ptr %cpus, i64 %index
  %word = load i64, ptr %field
  %bit = shl i64 1, %shift
  %others = xor i64 %bit, -1
  %without = and i64 %word, %others
  store i64 %without, ptr %field
  br label %set
set:
  call i32 @pthread_setaffinity_np(i64 %thread, i64 1024, ptr %cpus)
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
