# Turns headers into two arrays for NVRTC: their names, from the last folder on, and their texts.
FNR == 1 {
  parts = split(FILENAME, path, "/")
  names = names "\"" path[parts - 1] "/" path[parts] "\", "
  printf "%s", NR == 1 ? "inline constexpr const char* header_texts[] = {" : ")text\", "
  print "R\"text("
}
{ print }
END { print ")text\"};\ninline constexpr const char* header_names[] = {" names "};" }
