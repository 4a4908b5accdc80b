#!/usr/bin/env bash
# Compiles, tunes and runs the bundled SqueezeNet. `./dev demo` builds onnxc and then calls this.
set -euo pipefail
export LC_ALL=C
root=$(cd "$(dirname "$0")/.." && pwd)
PATH=$root/build/bin:$PATH

rm -rf "$root/build/demo"
mkdir -p "$root/build/demo"
cd "$root/build/demo"
cp "$root"/models/squeezenet1_1.* "$root/examples/run_model.c" .

show() {
  printf '\n$ %s\n' "$*"
  "$@"
}

# The data of a .npy file of version 1, whose header's length is at byte 8.
npy_data() { tail -c +$((11 + $(od -An -tu2 -j8 -N2 "$1"))) "$1"; }
floats() { npy_data "$1" | od -An -v -tf4 -w4; }
median_ms() { onnxc bench "$1" --seconds 0.5 --json | sed -E 's/.*"median_ms": ([^,]+),.*/\1/'; }

show onnxc squeezenet1_1.onnx -o untuned.tar
show onnxc squeezenet1_1.onnx -o tuned.tar --tune --tune-time 20s
show onnxc run tuned.tar --input squeezenet1_1.input.npy --output-dir .
paste <(floats output_0.npy) <(floats squeezenet1_1.output.npy) | awk '
  NR == 1 || $1 > best { best = $1; top = NR - 1 }
  NR == 1 || $2 > high { high = $2; expected = NR - 1 }
  NR == 1 || $2 < low { low = $2 }
  $1 ~ /nan|inf/ { broken = 1 }
  { difference = $1 > $2 ? $1 - $2 : $2 - $1; if (difference > worst) worst = difference }
  END {
    printf "top class %d (PyTorch: %d); largest difference from PyTorch: %.1e of the range\n", top, expected, worst / (high - low)
    exit broken || worst > 1e-3 * (high - low)
  }'

cc run_model.c -I"$root/runtime/include" -L"$root/build/lib" -Wl,-rpath,"$root/build/lib" -lonnxc_runtime -o run_model
npy_data squeezenet1_1.input.npy >input.raw
show ./run_model tuned.tar input.raw

# In turns, since a machine's speed drifts.
for _ in 1 2 3 4 5; do
  median_ms untuned.tar >>before.txt
  median_ms tuned.tar >>after.txt
done
printf '\nbefore tuning: %.2f ms\nafter tuning:  %.2f ms\n' "$(sort -g before.txt | sed -n 3p)" "$(sort -g after.txt | sed -n 3p)"
