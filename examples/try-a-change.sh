#!/bin/sh
# Lets an untrusted script loose on a small project, looks at the result, and applies it.
# Needs `sandweir` on PATH.
set -eu
project=$(mktemp -d)
trap 'rm -rf "$project"' EXIT
cd "$project"
echo 'print("helo")' >greet.py
echo 'API_KEY=secret' >.env

echo "-- The script edits a file, and finds no secret."
sandweir run -w . -- sh -c 'sed -i s/helo/hello/ greet.py; ls -A'

echo "-- The host's copy is as it was."
cat greet.py

echo "-- A second sandbox starts from the first one's changes."
sandweir run --from last -- python3 greet.py

echo "-- Only now does the change reach the host."
sandweir diff last
sandweir apply last
cat greet.py
