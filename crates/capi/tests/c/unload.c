#include <dlfcn.h>

int main(void) { return dlclose(dlopen(LIBRARY, RTLD_NOW)) || !dlopen(LIBRARY, RTLD_NOW | RTLD_NOLOAD); }
