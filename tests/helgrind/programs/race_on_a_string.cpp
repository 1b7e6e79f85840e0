// Every access is made in libstdc++, which has no debug information.
// build: -pthread
#include <chrono>
#include <string>
#include <thread>

static std::string name = "abc";

static void rename_after(int delay)
{
    std::this_thread::sleep_for(std::chrono::milliseconds(delay));
    name.assign("xyz"); // expect: Race
}

int main()
{
    std::thread one(rename_after, 0), other(rename_after, 50);
    one.join();
    other.join();
}
