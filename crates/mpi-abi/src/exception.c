/* Catches an exception of any language, and throws it again later, with the unwinder alone.
 *
 * Rust cannot catch a foreign exception, and C++'s `catch` would tie the library to one C++ runtime. */
#include <stdint.h>
#include <unwind.h>

/* The unwinder asks this what to do with `tenon_catch`. It resumes that function after its call,
 * with the exception in the first register for exception data, which is also that of results. */
__attribute__((used)) static _Unwind_Reason_Code
catch_everything(int version, _Unwind_Action actions, _Unwind_Exception_Class kind,
                 struct _Unwind_Exception *exception, struct _Unwind_Context *context) {
    (void)version, (void)kind;
    /* The cancellation of a thread must not be stopped. */
    if (actions & _UA_FORCE_UNWIND) return _URC_CONTINUE_UNWIND;
    if (actions & _UA_SEARCH_PHASE) return _URC_HANDLER_FOUND;
    _Unwind_SetGR(context, __builtin_eh_return_data_regno(0), (uintptr_t)exception);
    return _URC_INSTALL_CONTEXT;
}

/* Calls `body`, which returns null. Returns the exception that it threw, or null. */
__attribute__((noinline)) void *tenon_catch(void *(*body)(void *), void *state) {
    /* 0x1b says that the address is a 32-bit distance from where it is stored. */
    __asm__ volatile(".cfi_personality 0x1b, catch_everything");
    void *exception = body(state);
    /* Rules out a tail call, which would take this frame off the stack. */
    __asm__ volatile("" : "+r"(exception));
    return exception;
}
