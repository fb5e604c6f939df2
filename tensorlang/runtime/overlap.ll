; Which arrays of a call overlap in a way that its kernel cannot take.

; The arguments lie from `starts` up to `ends`, the inputs first. `in_place` has a byte for each pair of
; arguments, which says that the two may be the very same memory. Returns 0, or else 1 + the pair's number,
; which is `other * count + output`.
define i64 @tensorlang_overlap(ptr %starts, ptr %ends, i64 %inputs, i64 %given, i64 %count, ptr %in_place) nounwind {
start:
  br label %outputs
outputs:
  %output = phi i64 [%inputs, %start], [%next_output, %output_done]
  %are_left = icmp slt i64 %output, %given
  br i1 %are_left, label %others, label %none
others:
  %other = phi i64 [0, %outputs], [%next_other, %other_done]
  %is_earlier = icmp slt i64 %other, %output
  br i1 %is_earlier, label %compare, label %output_done
compare:
  %a.place = getelementptr i64, ptr %starts, i64 %output
  %b.place = getelementptr i64, ptr %starts, i64 %other
  %a_end.place = getelementptr i64, ptr %ends, i64 %output
  %b_end.place = getelementptr i64, ptr %ends, i64 %other
  %a = load i64, ptr %a.place
  %b = load i64, ptr %b.place
  %a_end = load i64, ptr %a_end.place
  %b_end = load i64, ptr %b_end.place
  %later_start = call i64 @llvm.umax.i64(i64 %a, i64 %b)
  %earlier_end = call i64 @llvm.umin.i64(i64 %a_end, i64 %b_end)
  %meets = icmp ult i64 %later_start, %earlier_end
  br i1 %meets, label %judge, label %other_done
judge:
  %row = mul i64 %other, %count
  %pair = add i64 %row, %output
  %flag.place = getelementptr i8, ptr %in_place, i64 %pair
  %flag = load i8, ptr %flag.place
  %may_be_one = icmp ne i8 %flag, 0
  %starts_agree = icmp eq i64 %a, %b
  %ends_agree = icmp eq i64 %a_end, %b_end
  %is_one = and i1 %starts_agree, %ends_agree
  %is_harmless = and i1 %may_be_one, %is_one
  br i1 %is_harmless, label %other_done, label %found
other_done:
  %next_other = add i64 %other, 1
  br label %others
output_done:
  %next_output = add i64 %output, 1
  br label %outputs
found:
  %number = add i64 %pair, 1
  ret i64 %number
none:
  ret i64 0
}

declare i64 @llvm.umax.i64(i64, i64)
declare i64 @llvm.umin.i64(i64, i64)
