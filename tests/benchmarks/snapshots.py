"""What the snapshots between a loop's turns cost, on their usual schedule."""

from measure import interleaved, ready_kernel, show

SETUP = """
import time, torch
torch.set_num_threads(1)
tokens = torch.randint(1000, (8, 20))
def build(words):
    model = torch.nn.Sequential(torch.nn.Embedding(words, 64), torch.nn.LSTM(64, 64, 2))
    return model, torch.optim.Adam(model.parameters())
"""
# All that lies between two turns counts, and so does the reading of the state before the first.
LOOP = """
model, adam = build({words})
losses, inside_s, began = [], 0.0, time.perf_counter()
for epoch in range(10**6):
    turn_began = time.perf_counter()
    while time.perf_counter() - turn_began < 0.5:
        adam.zero_grad(); loss = model(tokens)[0].square().mean(); loss.backward(); adam.step()
    losses.append(loss.item())
    inside_s += time.perf_counter() - turn_began
    total_s = time.perf_counter() - began
    if total_s > 75: break
"""


def between_turns(folder):
    with ready_kernel(folder, SETUP) as kernel:

        def share(words):
            kernel.run(f"%%rnnprofile --trace-steps 0{LOOP.format(words=words)}")
            return kernel.eval("100 * (1 - inside_s / total_s)")

        found = interleaved(2, small=lambda: share(1000), large=lambda: share(160_000))
    show("a run of 75 s, with 130,000 parameters", found["small"], 1, "% of the run")
    show("a run of 75 s, with 10 million", found["large"], 1, "% of the run")
