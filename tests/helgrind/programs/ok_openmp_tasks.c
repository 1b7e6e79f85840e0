// Tasks, dependences, critical sections, single and barriers in libgomp.
// build: -O1 -fopenmp
static int fibonacci(int n)
{
    int a, b;
    if (n < 2)
        return n;
#pragma omp task shared(a)
    a = fibonacci(n - 1);
#pragma omp task shared(b)
    b = fibonacci(n - 2);
#pragma omp taskwait
    return a + b;
}

int main(void)
{
    int result = 0, total = 0, chain = 0, cells[64], seen = 0;
#pragma omp parallel num_threads(3)
    {
#pragma omp single
        {
            result = fibonacci(10);
            for (int i = 0; i < 8; i++) {
#pragma omp task depend(inout : chain)
                chain++;
            }
        }
#pragma omp for schedule(dynamic)
        for (int i = 0; i < 64; i++)
            cells[i] = result + chain;
#pragma omp critical
        total += cells[63];
#pragma omp barrier
#pragma omp atomic
        seen += total;
    }
    return seen != 9 * 63;
}
