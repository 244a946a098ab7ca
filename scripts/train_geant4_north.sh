#!/usr/bin/env bash
# train_geant4_north.sh SAMPLE GEANT4 OUT [NAME...]: trains geant4-north, or the models named.
# SAMPLE has the simulator's part train; GEANT4 has the manual's Geant4 sample, which has no pixels.
# NAME.toml, beside this script, has the settings. Finished steps are kept, and a training resumes.
set -euo pipefail
sample=$1 geant4=$2 out=$3 here=$(dirname "$0")
shift 3
[ $# -gt 0 ] || set -- geant4-north

vary() { python "$here/../benchmarks/simulator/vary.py" "$sample"/train/*.h5 "$@"; }
vary --night-sky 1 2 --blur 1 1.3 --seed 0 --out "$out/blurred"
vary --night-sky 1.5 4.5 --blur 1 1.2 --seed 1 --out "$out/bright"

for name in "$@"; do
  gammas=("$sample"/train/gamma_*.h5 "$out"/{blurred,bright}/gamma_*.h5)
  protons=("$sample"/train/proton_*.h5 "$out"/{blurred,bright}/proton_*.h5)
  [ "$name" = geant4-north ] && gammas+=("$geant4"/gamma_train_*.h5) protons+=("$geant4"/proton_train_*.h5)
  [ -e "$out/$name.safetensors" ] || rayknit stereo train --gammas "${gammas[@]}" --protons "${protons[@]}" \
    --settings "$here/$name.toml" --out "$out/$name.safetensors"
done
