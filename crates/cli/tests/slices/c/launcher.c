// Becomes the program that its arguments name.
#include <unistd.h>

int main(int count, char** arguments) { return execv(arguments[1], arguments + 1); }
