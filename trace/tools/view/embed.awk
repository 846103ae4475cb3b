# Turns the page into a C++ string.
BEGIN { printf "inline constexpr char page_template[] = R\"page(" }
{ print }
END { print ")page\";" }
