"""First cells for the tests that run on a GPU."""

TORCH = """
import os, torch
from torch import nn
from rnn_profiler_magic import last_run

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.rnn, self.out = nn.LSTM(3, 8, batch_first=True), nn.Linear(8, 1)

    def forward(self, x):
        return self.out(self.rnn(x)[0][:, -1])

def train(model, steps=8, device="cuda"):
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    for _ in range(steps):
        optimizer.zero_grad()
        model(x.to(device)).sum().backward()
        optimizer.step()

def take(mib):
    return torch.empty(mib << 20, dtype=torch.uint8, device="cuda")

x = torch.randn(4, 10, 3)
"""

KERAS = """
import os, keras, numpy as np, tensorflow as tf
from keras import layers
from rnn_profiler_magic import last_run

def build(*hidden, **options):
    model = keras.Sequential([keras.Input((10, 3)), *hidden, layers.Dense(1)])
    model.compile("adam", "mse", **options)
    return model

def train(model, **options):
    model.fit(x, x[:, 0, :1], 4, verbose=0, **options)

x = np.ones((48, 10, 3), "float32")
"""
