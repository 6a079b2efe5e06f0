#include <cstdio>

static int (*launches[2])();
static int count;

void enrol(int (*launch)()) { launches[count++] = launch; }

int main() {
  int first = launches[0]();
  std::printf("%d %d\n", first, launches[1]());
}
