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

status=0
for target in "$@"; do
  echo "cases on $target" >&2
  tools/on_stand_in.sh "$target" build/venv/bin/python "$folder/tools/check_cases.py" "${cases[@]}" || status=1
done
exit $status
