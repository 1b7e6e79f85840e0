// Threads may share the standard streams and the locale, although libstdc++ updates both with no lock.
// build: -O2 -pthread
#include <iostream>
#include <locale>
#include <sstream>
#include <thread>

static void work()
{
    std::ostringstream own;
    own << 2.5 << std::endl;
    std::cout << "narrowed " << std::use_facet<std::ctype<char>>(std::locale()).narrow('a', '?') << std::endl;
    std::cerr << 1 << own.str();
}

int main()
{
    std::thread one(work), other(work);
    one.join();
    other.join();
}
