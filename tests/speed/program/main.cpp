#include <cstdio>

extern "C" int plain(), first(), second(), libraries();
extern "C" int across_sources() __attribute__((weak));

static int failures = 0;

static void expect(const char *name, int found, int wanted) {
    std::printf(" %s=%d", name, found);
    failures += found != wanted;
}

int main() {
    expect("plain", plain(), 14);
    expect("first", first(), 7);
    expect("second", second(), 700);
    expect("libraries", libraries(), 5050);
    if (across_sources) expect("across_sources", across_sources(), 101);
    std::puts(failures ? " WRONG" : " right");
    return failures != 0;
}
