#include "cli/program.h"

int main(int argc, char** argv) { return static_cast<int>(tensorblame::cli::run_program(argc, argv)); }
