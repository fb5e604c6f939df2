; What `support.py` does for the pool and for scratch, and the last error, for programs with no Python.
; standalone_linux.ll or standalone_windows.ll has the rest.

@threads_variable = internal constant [23 x i8] c"TENSORLANG_NUM_THREADS\00"
@bad_thread_count = internal constant [63 x i8] c"the number of threads must lie between 1 and 1024, found %lld.\00"
@message = internal thread_local global [1024 x i8] zeroinitializer

declare ptr @getenv(ptr)
declare i64 @strtoll(ptr, ptr, i32)
declare i32 @vsnprintf(ptr, i64, ptr, ptr)

; Signals are the business of the program.
define internal i1 @is_interrupted() nounwind {
  ret i1 false
}

define internal void @start_once() nounwind {
  %threads = call i64 @default_threads()
  store i64 %threads, ptr @tensorlang_threads
  %memory = call i64 @physical_memory()
  store i64 %memory, ptr @tensorlang_scratch_limit
  call void @reset()
  call void @after_fork(ptr @reset)
  ret void
}

define internal void @reset() nounwind {
  call void @tensorlang_reset_threads()
  call void @tensorlang_reset_scratch()
  ret void
}

; The environment's number if it is a valid one, or else the CPUs that the process may use.
define internal i64 @default_threads() nounwind {
start:
  %setting = call ptr @getenv(ptr @threads_variable)
  %is_unset = icmp eq ptr %setting, null
  br i1 %is_unset, label %count, label %parse
parse:
  %wanted = call i64 @strtoll(ptr %setting, ptr null, i32 10)
  %is_valid = call i1 @is_thread_count(i64 %wanted)
  br i1 %is_valid, label %obey, label %count
obey:
  ret i64 %wanted
count:
  %usable = call i64 @usable_cpus()
  %some = call i64 @llvm.umax.i64(i64 %usable, i64 1)
  ret i64 %some
}

define internal i1 @is_thread_count(i64 %n) nounwind {
  %others = sub i64 %n, 1
  %fits = icmp ult i64 %others, 1024
  ret i1 %fits
}

define i32 @tensorlang_set_num_threads(i64 %n) nounwind {
  call void @tensorlang_start()
  %is_valid = call i1 @is_thread_count(i64 %n)
  br i1 %is_valid, label %set, label %refuse
set:
  store atomic i64 %n, ptr @tensorlang_threads monotonic, align 8
  ret i32 0
refuse:
  call void (ptr, ...) @tensorlang_set_error(ptr @bad_thread_count, i64 %n)
  ret i32 1
}

define void @tensorlang_set_error(ptr %format, ...) nounwind {
  %values = alloca [4 x i64]  ; a va_list
  call void @llvm.va_start.p0(ptr %values)
  %text = call ptr @tensorlang_last_error()
  %list = call ptr @as_argument(ptr %values)
  call i32 @vsnprintf(ptr %text, i64 1024, ptr %format, ptr %list)
  call void @llvm.va_end.p0(ptr %values)
  ret void
}

define ptr @tensorlang_last_error() nounwind {
  %text = call ptr @llvm.threadlocal.address.p0(ptr @message)
  ret ptr %text
}
