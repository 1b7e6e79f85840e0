// 50,000 small mappings, with code generated in the last and a library loaded among them.
// build: -O1 -ldl
#include <dlfcn.h>
#include <stdio.h>
#include <sys/mman.h>

int main(void)
{
    unsigned char *page = NULL;
    for (int index = 0; index < 50000; index++)
        page = mmap(NULL, 4096, index % 2 ? PROT_READ | PROT_WRITE : PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS,
                    -1, 0);
    *page = 0xc3;
    mprotect(page, 4096, PROT_READ | PROT_EXEC);
    ((void (*)(void))page)();
    mmap(NULL, 1ul << 40, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    void *library = dlopen("libm.so.6", RTLD_NOW);
    printf("%.3f\n", ((double (*)(double))dlsym(library, "cos"))(1));
    dlclose(library);
}
