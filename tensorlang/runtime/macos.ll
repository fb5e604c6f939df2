; What linux.ll is to Linux. A thread cannot be pinned here, and pages have one size.

declare i64 @pthread_get_stackaddr_np(i64)
declare i64 @pthread_get_stacksize_np(i64)

define internal void @unpin_this_thread() nounwind {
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
