#!/bin/sh
# An agent's proposal waits for a reviewer, and then runs exactly once.
# Needs `sandweir` on PATH, and python3.
set -eu
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT
cd "$folder"
export SANDWEIR_POLICY="$folder/policy.toml"
(umask 022 && cat >"$SANDWEIR_POLICY") <<'POLICY'
version = 1
name = "example"

[[commands]]
match = ["rm"]
decision = "ask"
reason = "a person looks at every deletion"
POLICY
cat >proposal.json <<'PROPOSAL'
{"intent": "tidy up", "action": {"op": "shell", "command": "touch a && env rm a && echo tidied"}}
PROPOSAL

# Prints one field of the result. With standard error in a file, Sandweir asks on no terminal.
propose() {
    sandweir run --proposal proposal.json 2>>messages |
        python3 -c 'import json, sys; print(json.load(sys.stdin)[sys.argv[1]])' "$1"
}

echo "-- Nothing runs. This is what the reviewer sees."
approval=$(propose approval_id)
sandweir approvals "$approval"

echo "-- Once it is approved, the same proposal runs."
sandweir approve "$approval"
propose stdout

echo "-- The approval is spent."
propose outcome
