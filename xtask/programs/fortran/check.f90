! Ends the job unless the condition holds.
subroutine check(condition, what)
  implicit none
  logical, intent(in) :: condition
  character(len=*), intent(in) :: what
  if (.not. condition) error stop 'wrong: ' // what
end subroutine
