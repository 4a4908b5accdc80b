#!/usr/bin/env bash
# Fills a folder with a static archive of each library that onnxc links, for link.sh. They are
# Debian's own versions, so they suit the headers that are installed on this machine.
# usage: tools/package/libraries.sh ARCHITECTURE FOLDER, where ARCHITECTURE is x86_64 or aarch64
set -euo pipefail
triple=$1-linux-gnu
folder=$(realpath -m "$2")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
mkdir -p lists/partial lib

# Package lists of our own need no root, and leave the system's architectures as they are.
debian_architecture=$(dpkg-architecture --host-type "$triple" --query DEB_HOST_ARCH 2>/dev/null)
apt=(apt-get -qq -o "Dir::State::Lists=$work/lists" -o "Dir::Cache=$work" -o Dir::State::status=/dev/null
  -o "APT::Architecture=$debian_architecture" -o "APT::Architectures=$debian_architecture"
  -o "APT::Sandbox::User=$(id -un)")
"${apt[@]}" update
"${apt[@]}" download llvm-19-dev liblld-19 libprotobuf-dev libzstd-dev zlib1g-dev python3-onnx \
  libjpeg62-turbo-dev libpng-dev
for package in *.deb; do dpkg -x "$package" root; done
mv root/usr/lib/llvm-19/lib/*.a "root/usr/lib/$triple"/*.a lib
cp "$("$triple-g++" -print-file-name=libstdc++.a)" lib

# Debian has the other three only as shared libraries, so they are built from its sources.
# shellcheck disable=SC2016 # apt fills in the fields.
"${apt[@]}" indextargets --format 'deb-src $(REPO_URI) $(RELEASE) main' 'Origin: Debian' | sort -u >sources.list
apt+=(-o "Dir::Etc::SourceList=$work/sources.list" -o Dir::Etc::SourceParts=-)
"${apt[@]}" update
"${apt[@]}" source fmtlib libzip >/dev/null

flags=(-O2 -DNDEBUG -fPIC -ffunction-sections -fdata-sections)
"$triple-g++" "${flags[@]}" -std=c++20 -c fmtlib-*/src/format.cc
"$triple-ar" rcs lib/libfmt.a format.o

# Debian's header is for protobuf's full runtime, whereas the schema asks for the lite one.
mkdir onnx
grep -v optimize_for root/usr/lib/python3/dist-packages/onnx/onnx-ml.proto >onnx/onnx-ml.proto
protoc --cpp_out=. onnx/onnx-ml.proto
rm onnx/onnx-ml.pb.h
"$triple-g++" "${flags[@]}" -DONNX_ML -include onnx/onnx_pb.h -c onnx/onnx-ml.pb.cc
"$triple-ar" rcs lib/libonnx_proto.a onnx-ml.pb.o

# numpy's archives are stored or deflated, and never encrypted.
cmake -S libzip-*/ -B zip -G Ninja --log-level=ERROR -Wno-dev -DCMAKE_SYSTEM_NAME=Linux \
  -DCMAKE_C_COMPILER="$triple-gcc" -DCMAKE_C_FLAGS="${flags[*]} -w" -DBUILD_SHARED_LIBS=OFF \
  -DZLIB_LIBRARY="$work/lib/libz.a" -DENABLE_{BZIP2,GNUTLS,LZMA,MBEDTLS,OPENSSL}=OFF \
  -DBUILD_{DOC,EXAMPLES,REGRESS,TOOLS}=OFF >/dev/null
cmake --build zip >/dev/null
mv zip/lib/libzip.a lib

mkdir -p "$(dirname "$folder")"
rm -rf "$folder"
mv lib "$folder"
