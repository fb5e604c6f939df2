; NumPy's allocator for large results, which takes and gives back the blocks of scratch.ll.
; The C library returns such memory to the system, and faulting it in again can take longer than a kernel.

@tensorlang_result_allocator = constant { [10 x i8], [117 x i8], i8, ptr, ptr, ptr, ptr, ptr } {
  [10 x i8] c"tensorlang", [117 x i8] zeroinitializer, i8 1,  ; its name, and the version of this layout
  ptr null, ptr @new_result, ptr @zeroed_result, ptr @resized_result, ptr @free_result
}

declare void @llvm.memcpy.p0.p0.i64(ptr, ptr, i64, i1)
declare void @llvm.memset.p0.i64(ptr, i8, i64, i1)

define internal ptr @new_result(ptr %context, i64 %bytes) nounwind {
start:
  %used = call ptr @take_spare(i64 %bytes)
  %has_none = icmp eq ptr %used, null
  br i1 %has_none, label %allocate, label %done
allocate:
  %new = call ptr @new_block(i64 %bytes)
  %failed = icmp eq ptr %new, null
  br i1 %failed, label %refuse, label %done
done:
  %block = phi ptr [%used, %start], [%new, %allocate]
  %data = getelementptr %Block, ptr %block, i64 1
  ret ptr %data
refuse:
  ret ptr null
}

; NumPy has checked that the product fits.
define internal ptr @zeroed_result(ptr %context, i64 %count, i64 %size) nounwind {
start:
  %bytes = mul i64 %count, %size
  %data = call ptr @new_result(ptr null, i64 %bytes)
  %failed = icmp eq ptr %data, null
  br i1 %failed, label %done, label %clear
clear:
  call void @llvm.memset.p0.i64(ptr %data, i8 0, i64 %bytes, i1 false)
  br label %done
done:
  ret ptr %data
}

define internal ptr @resized_result(ptr %context, ptr %old, i64 %bytes) nounwind {
start:
  %data = call ptr @new_result(ptr null, i64 %bytes)
  %failed = icmp eq ptr %data, null
  %is_first = icmp eq ptr %old, null
  %is_done = or i1 %failed, %is_first
  br i1 %is_done, label %done, label %move
move:
  %field = getelementptr %Block, ptr %old, i64 -1, i32 1
  %capacity = load i64, ptr %field
  %kept = call i64 @llvm.umin.i64(i64 %capacity, i64 %bytes)
  call void @llvm.memcpy.p0.p0.i64(ptr %data, ptr %old, i64 %kept, i1 false)
  call void @free_result(ptr null, ptr %old, i64 %capacity)
  br label %done
done:
  ret ptr %data
}

define internal void @free_result(ptr %context, ptr %data, i64 %bytes) nounwind {
start:
  %is_none = icmp eq ptr %data, null
  br i1 %is_none, label %done, label %give_back
give_back:
  %block = getelementptr %Block, ptr %data, i64 -1
  call void @keep_spare(ptr %block)
  br label %done
done:
  ret void
}
