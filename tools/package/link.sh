#!/usr/bin/env bash
# Stands in for the linker, so that what CMake builds needs only glibc 2.17 to run.
#
# An object or an archive names glibc's functions without their versions, which the linker adds.
# So objects from Debian's compiler and archives from Debian's packages can be linked to the old
# glibc that zig describes. Every other library, libstdc++ included, is taken from its archive.
#
# usage: tools/package/link.sh ZIG ARCHITECTURE ARCHIVES COMPILER [ARG...], where ARCHIVES is the
# folder that libraries.sh filled, and the rest is CMake's command.
set -euo pipefail
zig=$1 architecture=$2 archives=$3
shift 4

# As with Debian's compiler, a program is loaded at a random address.
arguments=(-pie -DLINKS_A_PROGRAM)
if [[ " $* " == *" -shared "* ]]; then arguments=(); fi
for argument in "$@"; do
  case $argument in
    -ldl | -lm | -lpthread) ;;
    -l*) arguments+=("$archives/lib${argument#-l}.a") ;;
    /usr/lib/*)
      file=${argument##*/}
      arguments+=("$archives/${file%%.*}.a")
      ;;
    # These choose a linker and tell it where shared libraries are.
    -B* | -fuse-ld=* | -Wl,-rpath*) ;;
    *) arguments+=("$argument") ;;
  esac
done

# Debian's unwinder needs glibc 2.35, so zig's is used. `-z defs` finds a function that glibc 2.17
# lacks now, rather than when a library is loaded.
exec "$zig" cc -target "$architecture-linux-gnu.2.17" -Wall -Wextra -Werror "${arguments[@]}" \
  "$archives/libstdc++.a" "$(dirname "$0")/newer_glibc.c" -lunwind -s -Wl,--gc-sections,-z,defs
