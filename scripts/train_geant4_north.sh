#!/usr/bin/env bash
# train_geant4_north.sh SAMPLE GEANT4 OUT: trains a model for the whole northern sky, and measures it.
# SAMPLE has the simulator's parts train, test and robust; GEANT4 has the manual's Geant4 sample.
# Finished steps are kept, and an interrupted training resumes.
set -euo pipefail
sample=$1 geant4=$2 out=$3 benchmarks=$(dirname "$0")/../benchmarks
model=$out/geant4-north.safetensors
gammas=("$sample"/train/gamma_*.h5 "$geant4"/gamma_train_*.h5)
protons=("$sample"/train/proton_*.h5 "$geant4"/proton_train_*.h5)

measure() { # NAME BENCHMARK OPTIONS...
  [ -e "$out/$1.md" ] && return
  python "$benchmarks/stereo_$2.py" "${@:3}" --model "$model" > "$out/$1.part"
  mv "$out/$1.part" "$out/$1.md"
}

python "$benchmarks/simulator/vary.py" "$sample"/train/*.h5 --night-sky 1 3 --blur 1 1.3 --out "$out/varied"
[ -e "$model" ] || rayknit stereo train --out "$model" \
  --gammas "${gammas[@]}" "$out"/varied/gamma_*.h5 --protons "${protons[@]}" "$out"/varied/proton_*.h5

measure guards tolerances "$sample"/train/*.h5 "$sample"/test/*.h5
measure nights whole_sky --nights "$sample"/test/gamma_zd27_*.h5 "$sample"/robust/*.h5
measure pointings whole_sky --gammas "$sample"/test/gamma_*.h5 --protons "$sample"/test/proton_*.h5 \
  --train-gammas "${gammas[@]}" --train-protons "${protons[@]}"
