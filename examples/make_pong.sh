#!/usr/bin/env bash
# Makes the Pong histories, their curriculum, and pong.zip, in a folder outside the repository.
# usage: examples/make_pong.sh FOLDER
set -euo pipefail
root=$1
tutelage record --env pong --root "$root" --teachers 2
tutelage score --env pong --root "$root" --teachers 2
tutelage pack "$root/pong/curricula/$(cat "$root/pong/curricula/latest.txt")" "$root/pong.zip" --no-weights --max-size 9.8MB
