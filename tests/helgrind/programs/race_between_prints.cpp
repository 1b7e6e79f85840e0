// Printing to a standard stream orders nothing.
// build: -pthread
#include <chrono>
#include <iostream>
#include <thread>

static int count;

static void work(int delay)
{
    std::this_thread::sleep_for(std::chrono::milliseconds(delay));
    std::cout << "before\n";
    count++; // expect: Race
    std::cout << "after\n";
}

int main()
{
    std::thread one(work, 0), other(work, 200);
    one.join();
    other.join();
}
