#!/usr/bin/env bash
# Runs an outside folder of test cases through the command line, on every back end.
# usage: tools/check_cases.sh FOLDER [TARGET...]
# FOLDER has tools/check_cases.py, and the cases in the subfolders below.
set -euo pipefail
cd "$(dirname "$0")/.."
folder=$1
shift
(($#)) || set -- host aarch64 aarch64:cortex-a76 armv7 cuda opencl mali
cases=("$folder/cases" "$folder"/wanted/{defaults,shapes,published})

export ONNXC_OPENCL_CACHE=off OCL_ICD_VENDORS=pocl.icd POCL_CACHE_DIR=$PWD/build/pocl-cache
export LD_LIBRARY_PATH=$PWD/build/cuda-sim
boards=$(printf %q "$PWD/build/boards")
status=0
for target in "$@"; do
  case $target in
    aarch64*) device=(--device "exec:qemu-aarch64 -L /usr/aarch64-linux-gnu $boards/aarch64/onnxc-runner") ;;
    armv7*) device=(--device "exec:qemu-arm -L /usr/arm-linux-gnueabihf $boards/armv7/onnxc-runner") ;;
    *) device=() ;;
  esac
  echo "cases on $target" >&2
  build/venv/bin/python "$folder/tools/check_cases.py" --target "$target" "${device[@]}" "${cases[@]}" || status=1
done
exit $status
