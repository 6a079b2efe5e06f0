template <class T> void launch();

int main() { launch<int>(); }
