# Shows Doxygen the headers' plain comments, which describe a whole file or one of its sections.
s@^ *// (NOLINT|clang-format).*@@
1s@^#pragma once$@/// \\file@
2s@^$@///@
s@^ *// ---- (.*) ----$@/// \\name \1@
s@^ *//( |$)@/// @
