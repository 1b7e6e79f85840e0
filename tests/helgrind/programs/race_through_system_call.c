// The kernel fills a buffer that another thread reads.
// build: -pthread
#include <fcntl.h>
#include <pthread.h>
#include <unistd.h>

static char buffer[64];

static void *fill(void *unused)
{
    read(open("/dev/zero", O_RDONLY), buffer, sizeof buffer); // expect: Race
    return unused;
}

int main(void)
{
    pthread_t thread;
    pthread_create(&thread, NULL, fill, NULL);
    int seen = buffer[40]; // expect: Race
    pthread_join(thread, NULL);
    return seen;
}
