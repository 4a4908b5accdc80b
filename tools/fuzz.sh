#!/usr/bin/env bash
# Fuzzes parsers, one on each core. What they learn stays in FOLDER for the next time, as do their
# logs and the inputs that went wrong.
# usage: tools/fuzz.sh FUZZER FOLDER SECONDS [PARSER...]
set -euo pipefail
export fuzzer=$1 folder=$2 seconds=$3
shift 3
(($#)) || set -- onnx log graph_json protocol tar elf npy npz picture flags

fuzz() {
  local parser=$1 status=0
  local corpus=$folder/$parser log=$folder/$parser.log
  mkdir -p "$corpus"
  "$fuzzer" --target="$parser" --write-seeds="$corpus" -max_total_time="$seconds" -timeout=30 \
    -artifact_prefix="$folder/$parser-" "$corpus" &>"$log" || status=1
  if ((status)); then
    echo "$parser: FAILED; see $log"
  else
    echo "$parser: $(grep '^Done' "$log")"
  fi
  return $status
}
export -f fuzz
# shellcheck disable=SC2016
printf '%s\n' "$@" | xargs -P "$(nproc)" -n 1 bash -c 'fuzz "$1"' fuzz
