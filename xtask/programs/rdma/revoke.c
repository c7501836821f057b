/* Linked into a test, this makes rank 0 give its peers keys that have been revoked. */

#define _GNU_SOURCE
#include <dlfcn.h>
#include <infiniband/verbs.h>
#include <stdlib.h>
#include <string.h>

/* What ibv_reg_mr calls. The lookup is by name, since libibverbs is loaded at run time. */
struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *pd, void *addr, size_t length, uint64_t iova,
                                unsigned access)
{
    void *library = dlopen("libibverbs.so.1", RTLD_LAZY);
    typeof(ibv_reg_mr_iova2) *reg = dlsym(library, "ibv_reg_mr_iova2");
    typeof(ibv_dereg_mr) *dereg = dlsym(library, "ibv_dereg_mr");

    struct ibv_mr *region = reg(pd, addr, length, iova, access);
    if (region && strcmp(getenv("PMI_RANK"), "0") == 0) {
        struct ibv_mr *twin = reg(pd, addr, length, iova, access);
        region->rkey = twin->rkey;
        dereg(twin);
    }
    return region;
}
