// same_model REFERENCE CANDIDATE: prints the first node of each finding, and exits with 1 unless the report passes.
#include <tensorblame/tensorblame.h>

#include <iostream>

int main(int argc, char** argv) {
  if (argc != 3) {
    std::cerr << "usage: same_model REFERENCE CANDIDATE\n";
    return 2;
  }
  try {
    const tensorblame::Report report = tensorblame::diff(argv[1], argv[2]);
    for (const tensorblame::Finding& finding : report.findings)
      std::cout << finding.place.nodes.front() << ": " << finding.summary << '\n';
    return tensorblame::passes(report) ? 0 : 1;
  } catch (const tensorblame::Error& error) {
    std::cerr << error.what() << '\n';
    return 2;
  }
}
