// One section hands a value to another through an atomic flag.
// build: -fopenmp
int main(void)
{
    int flag = 0, data = 0, result = 0;
#pragma omp parallel sections num_threads(2)
    {
#pragma omp section
        {
            data = 1;
#pragma omp atomic write release
            flag = 1;
        }
#pragma omp section
        {
            for (int seen = 0; !seen;) {
#pragma omp atomic read acquire
                seen = flag;
            }
            result = data;
        }
    }
    return !result;
}
