#!/usr/bin/env bash
# Shares an NVIDIA card between a fine-tuning job and a text-generation server, resizes the job, and kills it.
# It needs 24 GiB on the card, and gpuslice's wheel, PyTorch, Transformers and Accelerate.
set -euo pipefail
llama=$(realpath "$(dirname "$0")/llama.py") scratch=$(mktemp -d)
trap 'kill $(jobs -p) 2>/dev/null || true; rm -rf "$scratch"' EXIT
cd "$scratch"
export HF_HUB_DISABLE_PROGRESS_BARS=1
python3 "$llama" make

gpuslice run --device 0 --name serve --memory 4GiB --compute 30% --priority high -- python3 "$llama" serve &
server=$!
gpuslice run --device 0 --name tune --memory 16GiB --compute 20% -- python3 "$llama" tune >tune.log &
tuner=$!
until [[ -s tune.log ]] && python3 "$llama" ask >/dev/null 2>&1; do
  kill -0 $server && kill -0 $tuner && sleep 1 || exit
done

look() {
  printf '\n== %s\n' "$1"
  python3 "$llama" ask &
  sleep 5
  gpuslice top --once
  wait $!
  tail -1 tune.log
}
look "The job has 20%"
gpuslice set tune --memory 20GiB --compute 70%
look "The job has 70%"
{ kill -KILL $tuner && wait $tuner; } 2>/dev/null || echo "tune: killed" >>tune.log
look "The server is alone"
