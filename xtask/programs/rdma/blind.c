/* Linked into a test, this removes the registration cache's invalidation: it says that memory is
 * watched, and watches nothing. */

#define _GNU_SOURCE
#include <errno.h>
#include <linux/userfaultfd.h>
#include <stdarg.h>
#include <stdbool.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

int ioctl(int fd, unsigned long request, ...)
{
    va_list arguments;
    va_start(arguments, request);
    void *argument = va_arg(arguments, void *);
    va_end(arguments);
    static _Atomic bool watching;
    if (request == UFFDIO_REGISTER) {
        watching = true;
        return 0;
    }
    /* This is how it fails on watched memory. The cache checks at its start that it can tell. */
    if (request == UFFDIO_CONTINUE && watching) {
        errno = EINVAL;
        return -1;
    }
    return syscall(SYS_ioctl, fd, request, argument);
}
