# Turns the C++ blocks of Markdown files into one program that runs each. A block is the body of a
# function, unless it has a main() of its own.
BEGIN { print "#include <iostream>\n#include <reel/reel.hpp>\nusing namespace reel;" }

/^```cpp$/ { inside = 1; block = sprintf("#line %d \"%s\"\n", FNR + 1, FILENAME); next }

inside && /^```$/ {
  inside = 0
  ++count
  if (!sub(/int main\(\)/, "void snippet" count "()", block)) block = "void snippet" count "() {\n" block "}"
  print block
}

inside { block = block $0 "\n" }

END {
  print "int main() {"
  for (i = 1; i <= count; ++i) print "  { auto scope = Store().as_default(); snippet" i "(); }"
  print "}"
}
