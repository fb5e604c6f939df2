; How a kernel lives in a Python process: it runs without the GIL, on a stack with room, and lets signals in.

%Call = type { ptr, ptr, ptr, ptr, ptr, i64, i32 }  ; an entry point, its arguments, the float mode, its result

@tensorlang_main_thread = global i64 0  ; the only one on which Python handles signals
@tensorlang_memory_error = global ptr null  ; Python's class

@last_look = internal global i64 0  ; in milliseconds
@has_raised = internal global i1 false  ; a handler, during the main thread's current call
@no_stack = internal constant [85 x i8] c"this thread's stack is too small for the kernel, and no other thread can be started.\00"

declare i32 @PyErr_CheckSignals()
declare void @PyErr_SetString(ptr, ptr)
declare void @PyEval_RestoreThread(ptr)
declare ptr @PyEval_SaveThread()
declare i32 @PyGILState_Ensure()
declare void @PyGILState_Release(i32)

define void @tensorlang_prepare() nounwind {
  call void @prepare_stacks()
  ret void
}

; Whether the main thread's kernel is to stop. If so, the exception of a signal's handler is set.
; Taking the GIL may mean waiting for another thread, so that is done only ten times a second.
define internal i1 @is_interrupted() nounwind {
start:
  %self = call i64 @this_thread()
  %main = load i64, ptr @tensorlang_main_thread
  %is_main = icmp eq i64 %self, %main
  br i1 %is_main, label %recall, label %no
recall:
  %has_raised = load i1, ptr @has_raised
  br i1 %has_raised, label %yes, label %time
time:
  %now = call i64 @milliseconds()
  %then = load i64, ptr @last_look
  %passed = sub i64 %now, %then
  %is_due = icmp uge i64 %passed, 100
  br i1 %is_due, label %look, label %no
look:
  store i64 %now, ptr @last_look
  %state = call i32 @PyGILState_Ensure()
  %status = call i32 @PyErr_CheckSignals()
  call void @PyGILState_Release(i32 %state)
  %raised = icmp ne i32 %status, 0
  store i1 %raised, ptr @has_raised
  ret i1 %raised
yes:
  ret i1 true
no:
  ret i1 false
}

define internal ptr @make_call(ptr %call) nounwind {
  %record = load %Call, ptr %call
  %entry = extractvalue %Call %record, 0
  %context = extractvalue %Call %record, 1
  %table = extractvalue %Call %record, 2
  %sizes = extractvalue %Call %record, 3
  %report = extractvalue %Call %record, 4
  %mode = extractvalue %Call %record, 5
  call void @set_float_mode(i64 %mode)
  %code = call i32 %entry(ptr %context, ptr %table, ptr %sizes, ptr %report)
  %result = getelementptr %Call, ptr %call, i32 0, i32 6
  store i32 %code, ptr %result
  ret ptr null
}

; Call an entry point that may use that much stack. The caller holds the GIL. -1 means that an exception is set.
define i32 @tensorlang_enter(ptr %entry, ptr %context, ptr %table, ptr %sizes, ptr %report, i64 %stack_bytes) nounwind {
start:
  %call = alloca %Call
  %handle = alloca i64
  %python = call ptr @PyEval_SaveThread()
  %floor = call i64 @stack_floor()
  %here = ptrtoint ptr %call to i64
  %room = sub i64 %here, %floor
  %fits = icmp uge i64 %room, %stack_bytes
  br i1 %fits, label %directly, label %elsewhere
directly:
  %code = call i32 %entry(ptr %context, ptr %table, ptr %sizes, ptr %report)
  call void @PyEval_RestoreThread(ptr %python)
  %has_raised = load i1, ptr @has_raised
  br i1 %has_raised, label %whose, label %done
whose:
  %self = call i64 @this_thread()
  %main = load i64, ptr @tensorlang_main_thread
  %is_main = icmp eq i64 %self, %main
  br i1 %is_main, label %interrupted, label %done
interrupted:
  store i1 false, ptr @has_raised
  ret i32 -1
done:
  ret i32 %code
elsewhere:
  %mode = call i64 @float_mode()
  %with_entry = insertvalue %Call zeroinitializer, ptr %entry, 0
  %with_context = insertvalue %Call %with_entry, ptr %context, 1
  %with_table = insertvalue %Call %with_context, ptr %table, 2
  %with_sizes = insertvalue %Call %with_table, ptr %sizes, 3
  %with_report = insertvalue %Call %with_sizes, ptr %report, 4
  %record = insertvalue %Call %with_report, i64 %mode, 5
  store %Call %record, ptr %call
  %padded = add i64 %stack_bytes, 1114111
  %whole_pages = and i64 %padded, -65536
  %started = call i1 @start_thread(ptr %handle, ptr @make_call, ptr %call, i64 %whole_pages)
  br i1 %started, label %join, label %refuse
join:
  %thread = load i64, ptr %handle
  call void @join_thread(i64 %thread)
  call void @PyEval_RestoreThread(ptr %python)
  %result = getelementptr %Call, ptr %call, i32 0, i32 6
  %its_code = load i32, ptr %result
  ret i32 %its_code
refuse:
  call void @PyEval_RestoreThread(ptr %python)
  %class = load ptr, ptr @tensorlang_memory_error
  call void @PyErr_SetString(ptr %class, ptr @no_stack)
  ret i32 -1
}
