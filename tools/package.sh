#!/usr/bin/env bash
# Makes the wheel and the tarball in dist/, from one build. `./dev package` installs what this
# needs, and builds build/bin/onnxc and the boards' runners.
# usage: tools/package.sh ARCHITECTURE, which is x86_64 or aarch64
set -euo pipefail
cd "$(dirname "$0")/.."
PATH=$PWD/build/venv/bin:$PATH
architecture=$1
platform=manylinux_2_17_$architecture
# As deep as build/, so that ccache serves one from the other.
tree=build-wheel-$architecture
staging=$(mktemp -d)
trap 'rm -rf "$staging"' EXIT

# Runs a command, and prints its messages only if it fails.
quietly() {
  "$@" &>"$staging/log" || { cat "$staging/log" >&2 && false; }
}

archives=$PWD/build/package/$architecture
if [[ tools/package/libraries.sh -nt $archives ]]; then
  echo "package: preparing the libraries for $architecture" >&2
  tools/package/libraries.sh "$architecture" "$archives"
fi
zig=$(python -c 'import ziglang; print(ziglang.__path__[0])')/zig
definitions=(ONNXC_WERROR=ON CMAKE_CXX_COMPILER_LAUNCHER=ccache
  "CMAKE_CXX_LINKER_LAUNCHER=$PWD/tools/package/link.sh;$zig;$architecture;$archives")

export CC=cc CXX=c++
emulator=()
if [[ $architecture != "$(uname -m)" ]]; then
  export CC=$architecture-linux-gnu-gcc CXX=$architecture-linux-gnu-g++
  emulator=("qemu-$architecture" -L "/usr/$architecture-linux-gnu")
  # CMake finds this machine's libraries. Their headers suit both architectures, and link.sh puts
  # the right archives in their place.
  libraries=/usr/lib/$(uname -m)-linux-gnu
  definitions+=(CMAKE_SYSTEM_NAME=Linux "CMAKE_SYSTEM_PROCESSOR=$architecture"
    "CMAKE_PREFIX_PATH=$libraries/cmake" "CMAKE_LIBRARY_PATH=$libraries")
  # libjpeg keeps one header beside this machine's C library's, which a cross-compiler must not see.
  export CPLUS_INCLUDE_PATH=$PWD/$tree/host-headers
  install -D -p -t "$CPLUS_INCLUDE_PATH" "/usr/include/$(uname -m)-linux-gnu/jconfig.h"
fi

# Ninja does not know what link.sh reads, so everything is linked anew.
rm -rf "${tree:?}"/{bin,lib/*.so*,self-contained,boards}
mkdir -p "$tree"
cp -a build/boards "$tree"
CCACHE_BASEDIR=$PWD _PYTHON_HOST_PLATFORM=linux-$architecture \
  pip wheel . --no-build-isolation --no-deps --wheel-dir "$staging" --config-settings "build-dir=$tree" \
  --config-settings "build.targets=self-contained;onnxc-runner;onnxc_runtime;onnxc_runtime_static" \
  "${definitions[@]/#/--config-settings=cmake.define.}"
# auditwheel tags the wheel with the oldest glibc that all its programs and libraries run on.
auditwheel repair "$staging"/*.whl --wheel-dir "$staging/dist"
wheel=$(basename "$staging"/dist/*.whl)
if [[ $wheel != *"$platform"* ]]; then
  echo "package: $wheel is not $platform, so something in it was not linked by tools/package/link.sh" >&2
  exit 1
fi

name=${wheel%%-py3-*}-$platform
for component in runtime self-contained boards python; do
  cmake --install "$tree" --component $component --prefix "$staging/$name" >/dev/null
done

# The packaged compiler must write the same artifacts as the one that the tests run.
model=models/tiny/inverted_op20.onnx
packaged=("${emulator[@]}" "$staging/$name/bin/onnxc")
for target in x86-64 aarch64 armv7 cuda opencl; do
  quietly build/bin/onnxc $model --target $target -o "$staging/tested.tar"
  quietly "${packaged[@]}" $model --target $target -o "$staging/$target.tar"
  cmp "$staging/tested.tar" "$staging/$target.tar"
done
# The packaged runner must get the right answer. A variable names it, which shows that the compiler
# hands on its environment, as a GPU's driver needs.
# shellcheck disable=SC2016 # The shell that onnxc starts expands it.
RUNNER="${emulator[*]} $staging/$name/bin/onnxc-runner" \
  quietly "${packaged[@]}" verify $model "$staging/${architecture/_/-}.tar" --device 'exec:$RUNNER'

tar -C "$staging" --owner=0 --group=0 --numeric-owner --sort=name -czf "$staging/dist/$name.tar.gz" "$name"

mkdir -p dist
mv "$staging"/dist/* dist
du -h "dist/$wheel" "dist/$name.tar.gz"
