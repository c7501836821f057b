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
    /* The cache first tries the kernel's answers on a page of its own, and then unregisters that. */
    static _Atomic bool blind;
    if (request == UFFDIO_UNREGISTER) blind = true;
    if (request == UFFDIO_REGISTER && blind) return 0;
    /* This is how it fails on watched memory. */
    if (request == UFFDIO_CONTINUE && blind) {
        errno = EINVAL;
        return -1;
    }
    return syscall(SYS_ioctl, fd, request, argument);
}
