#!/bin/bash
# recovery.sh BUILD-DIR: the cost of a commit, and the time from a kill until all are back at work.
# The daemon stores its state on the disk under BUILD-DIR, as a real one would.
set -euo pipefail
build=$(realpath "$1")
rm -rf "$build/recovery"
mkdir "$build/recovery"
cd "$build/recovery"
"$build/bin/coordinatord" --config /dev/null --listen off --vw-listen off --socket ./sock --state-dir state 2>log &
trap 'kill $!' EXIT
until grep -q ready: log; do
    kill -0 $!
    sleep 0.01
done
seq 100000 >input

run() {
    "$build/bin/coordctl" run --address ./sock --input input "${@:2}" -- "$build/tests/bench/recovery" "$1" 2>>log |
        cut -d' ' -f2-
}

for ranks in 2 8; do
    run commit -n $ranks
done
for policy in shrink replace; do
    for _ in {1..21}; do
        run kill -n 8 --on-failure $policy
    done | sort -n | xargs | awk -v p=$policy '{ print "kill to work, 8 ranks, " p ": median " $11 " ms, worst " $21 " ms" }'
done
