const char* label(void) { return "gain"; }
