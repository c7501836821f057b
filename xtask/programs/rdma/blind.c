/* Linked into a test, this removes the registration cache's invalidation: it says that memory is
 * watched, and watches nothing. */

#define _GNU_SOURCE
#include <errno.h>
#include <linux/userfaultfd.h>
#include <stdarg.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

int ioctl(int fd, unsigned long request, ...)
{
    va_list arguments;
    va_start(arguments, request);
    void *argument = va_arg(arguments, void *);
    va_end(arguments);
    switch (request) {
    case UFFDIO_REGISTER:
        return 0;
    case UFFDIO_CONTINUE: /* Fails thus on memory that is watched. */
        errno = EINVAL;
        return -1;
    default:
        return syscall(SYS_ioctl, fd, request, argument);
    }
}
