; What linux.ll is to Linux. A thread cannot be pinned here, and pages have one size.

declare i64 @pthread_get_stackaddr_np(i64)
declare i64 @pthread_get_stacksize_np(i64)

define internal i32 @this_cpu() nounwind {
  ret i32 -1
}

define internal void @place_thread(i64 %thread, i32 %avoided, i64 %fewest) nounwind {
  ret void
}

define internal void @prefer_huge_pages(ptr %memory, i64 %bytes) nounwind {
  ret void
}

define internal void @prepare_stacks() nounwind {
  ret void
}

define internal i64 @stack_floor() nounwind {
  %self = call i64 @pthread_self()
  %top = call i64 @pthread_get_stackaddr_np(i64 %self)
  %size = call i64 @pthread_get_stacksize_np(i64 %self)
  %floor = sub i64 %top, %size
  ret i64 %floor
}
