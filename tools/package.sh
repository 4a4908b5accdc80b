#!/usr/bin/env bash
# Makes the wheel and the tarball in dist/, from one build. `./dev package` installs what this needs.
set -euo pipefail
cd "$(dirname "$0")/.."
PATH=$PWD/build/venv/bin:$PATH
staging=$(mktemp -d)
trap 'rm -rf "$staging"' EXIT

# With the same compiler and flags as in build/, ccache has most objects already.
CCACHE_BASEDIR=$PWD CXX=${CXX:-c++} CMAKE_CXX_COMPILER_LAUNCHER=$(command -v ccache || true) \
  pip wheel . --no-build-isolation --no-deps --wheel-dir "$staging" \
  --config-settings cmake.define.ONNXC_WERROR=ON
# The wheel has these libraries. auditwheel misses that the program's RPATH finds them for
# libonnx_proto and libzip.
auditwheel repair "$staging"/*.whl --wheel-dir "$staging/dist" \
  --exclude 'libprotobuf.so.*' --exclude 'libbz2.so.*' --exclude 'libcrypto.so.*'

# The tarball holds the same programs, so it takes the wheel's version and platform as its name.
wheel=$(basename "$staging"/dist/*.whl .whl)
name=${wheel/-py3-none/}
for component in runtime self-contained boards python; do
  cmake --install build-wheel --component $component --prefix "$staging/$name" --strip >/dev/null
done
tar -C "$staging" --owner=0 --group=0 --numeric-owner --sort=name -czf "$staging/dist/$name.tar.gz" "$name"

mkdir -p dist
mv "$staging"/dist/* dist
du -h "dist/$wheel.whl" "dist/$name.tar.gz"
