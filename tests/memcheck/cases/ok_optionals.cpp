// Objects with parts that are never set, which optimisers load and test early.
// build: -std=c++17
#include <algorithm>
#include <cstdio>
#include <map>
#include <optional>
#include <sstream>
#include <string>
#include <variant>
#include <vector>

struct Padded {
    char tag;
    double weight;
    bool a : 1, b : 1;
    short count;
};

[[gnu::noinline]] static void choose(std::optional<int> &into, int n)
{
    if (n % 3 == 0)
        into = n;
}

[[gnu::noinline]] static bool find(int n, int *into)
{
    return n % 2 && (*into = n);
}

int main()
{
    std::vector<std::variant<char, Padded, std::string>> items;
    std::map<std::optional<int>, int> counts;
    std::ostringstream text;
    for (int n = 0; n < 99; n++) {
        std::optional<int> maybe, other;
        choose(maybe, n), choose(other, n / 2);
        int found;
        if (find(n, &found) && found == 7)
            text << "seven";
        if (maybe == 42 || (maybe && *maybe > 90) || maybe == other)
            text << n << ' ' << n / 7.0L;
        counts[maybe]++;
        Padded padded;
        padded.tag = n, padded.b = n & 1;
        if (n % 2)
            items.insert(items.begin(), padded);
        else
            items.emplace_back(std::to_string(n));
    }
    std::stable_sort(items.begin(), items.end(), [](auto &a, auto &b) { return a.index() < b.index(); });
    auto odd = std::count_if(items.begin(), items.end(), [](auto &it) { return it.index() == 1 && std::get<1>(it).b; });
    std::printf("%zu %ld %s\n", counts.size(), odd, text.str().c_str());
}
