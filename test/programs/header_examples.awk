# Turns each example in the comments of headers into a function, to be compiled but not run.
BEGIN { print "#include \"programs/example_names.hpp\"" }

/^ *\/\/\/     / {
  if (!inside) printf "void example%d() {\n#line %d \"%s\"\n", ++count, FNR, FILENAME
  inside = 1
  sub(/^ *\/\/\/     /, "")
  print
  next
}

inside { print "}"; inside = 0 }
