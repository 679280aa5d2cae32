#!/bin/sh
# Run mao-agent from this checkout, installing what it needs the first time: ./mao --demo
set -eu
root=$(dirname "$(readlink -f "$0")")
"$root/scripts/prepare" run
exec "$root/.venv/bin/mao-agent" "$@"
