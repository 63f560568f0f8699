"""Makes, fine-tunes, serves or asks a Llama with random weights. share_a_card.sh runs them side by side."""

import argparse
import json
import statistics
import time
import urllib.request
from http.server import BaseHTTPRequestHandler, HTTPServer
from typing import Any


def load(folder: str) -> Any:
    import gpuslice
    import transformers

    gpuslice.torch.install()
    gpuslice.safetensors.install()
    return transformers.LlamaForCausalLM.from_pretrained(folder, device_map="cuda")


def make(folder: str) -> None:
    import torch
    import transformers

    config = transformers.LlamaConfig(hidden_size=2048, intermediate_size=5632, num_hidden_layers=6)
    with torch.device("cuda"):
        transformers.LlamaForCausalLM(config).bfloat16().save_pretrained(folder)


def tune(folder: str) -> None:
    import torch

    model = load(folder).train()
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4, fused=True)
    while True:
        start, steps = time.monotonic(), 0
        while time.monotonic() < start + 2:
            # It learns to count.
            tokens = (torch.randint(500, (8, 1)) + torch.arange(1024)).cuda()
            loss = model(tokens, labels=tokens).loss
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            steps, last = steps + 1, loss.item()
        print(f"tune: {steps / (time.monotonic() - start):.1f} steps a second, loss {last:.2f}", flush=True)


def serve(folder: str, port: int) -> None:
    import torch

    model = load(folder)

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            prompt = torch.tensor([json.loads(self.rfile.read(int(self.headers["Content-Length"])))], device="cuda")
            tokens = model.generate(prompt, min_new_tokens=16, max_new_tokens=16, pad_token_id=0)
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps(tokens[0].tolist()).encode())

        def log_message(self, *_: Any, **__: Any) -> None:
            pass

    HTTPServer(("127.0.0.1", port), Handler).serve_forever()


def ask(port: int) -> None:
    laps = []
    for first in range(1, 8):
        time.sleep(0.8)
        start = time.monotonic()
        with urllib.request.urlopen(f"http://127.0.0.1:{port}", json.dumps([first, first + 1]).encode()) as reply:
            count = len(json.load(reply)) - 2
        laps.append(time.monotonic() - start)
    print(f"serve: {count} tokens in {statistics.median(laps) * 1000:.0f} ms, about once a second")


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("job", choices=["make", "tune", "serve", "ask"])
parser.add_argument("--model", default="model", help="its folder")
parser.add_argument("--port", type=int, default=8642)
options = parser.parse_args()
match options.job:
    case "make":
        make(options.model)
    case "tune":
        tune(options.model)
    case "serve":
        serve(options.model, options.port)
    case _:
        ask(options.port)
