#!/usr/bin/env bash
# Runs a command with the flags and the environment that let a target's code run on this machine:
# on the CUDA simulator, on PoCL or under qemu.
# usage: tools/on_stand_in.sh TARGET COMMAND [ARG...]
set -euo pipefail
cd "$(dirname "$0")/.."
target=$1
shift

export ONNXC_OPENCL_CACHE=off OCL_ICD_VENDORS=pocl.icd POCL_CACHE_DIR=$PWD/build/pocl-cache
export LD_LIBRARY_PATH=$PWD/build/cuda-sim
boards=$(printf %q "$PWD/build/boards")
case $target in
  aarch64*) device=(--device "exec:qemu-aarch64 -L /usr/aarch64-linux-gnu $boards/aarch64/onnxc-runner") ;;
  armv7*) device=(--device "exec:qemu-arm -L /usr/arm-linux-gnueabihf $boards/armv7/onnxc-runner") ;;
  *) device=() ;;
esac
exec "$@" --target "$target" "${device[@]}"
