// Futures, a shared mutex, call_once and an atomic flag hand data over; mutexes on the stack come and go.
// build: -O2 -pthread
#include <atomic>
#include <future>
#include <mutex>
#include <shared_mutex>
#include <vector>

__attribute__((noinline)) static void nest(bool forwards)
{
    std::mutex locks[2];
    std::lock_guard<std::mutex> outer(locks[forwards]), inner(locks[!forwards]);
}

int main()
{
    std::shared_mutex lock;
    std::once_flag once;
    std::atomic<bool> ready{false};
    int total = 0, step = 0, late = 0;
    std::vector<std::future<std::vector<int>>> results;
    for (int i = 0; i < 3; i++)
        results.push_back(std::async(std::launch::async, [&] {
            std::call_once(once, [&] { step = 2; });
            nest(true), nest(false);
            while (!ready.load(std::memory_order_acquire))
                std::this_thread::yield();
            {
                std::unique_lock<std::shared_mutex> writing(lock);
                total += step * late;
            }
            std::shared_lock<std::shared_mutex> reading(lock);
            return std::vector<int>(10, total);
        }));
    late = 5;
    ready.store(true, std::memory_order_release);
    size_t count = 0;
    for (auto &each : results)
        count += each.get().size();
    return count != 30 || total != 30;
}
