"""Training cells that fail at a chosen place, and are then resumed.

`here(epoch, step)` fails once, if a file asks for it. So the cell and its variables are the same in
a broken run and in an unbroken one.
"""

FAILING = """
import os, random, signal, time
import numpy as np
from rnn_profiler_magic import last_run
__vsc_ipynb_file__ = "resumed.ipynb"
os.environ["RNNPROFILE_SNAPSHOT_SECONDS"] = "0"
random.seed(0); np.random.seed(0)
x = np.random.rand(24, 4, 3).astype("float32"); y = x.sum((1, 2))[:, None]

def here(epoch, step):
    with open("../places", "a") as places:
        print(epoch, step, file=places)
    for way in ("abort", "error", "interrupt"):
        if os.path.exists(order := f"../{way} {epoch} {step}"):
            os.remove(order)
            os.abort() if way == "abort" else 1 / 0 if way == "error" else signal.raise_signal(signal.SIGINT)
"""
TORCH = f"""{FAILING}
import copy, torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset
torch.set_num_threads(1); torch.manual_seed(0)
loader = DataLoader(TensorDataset(torch.tensor(x), torch.tensor(y)), 8, shuffle=True)

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.rnn, self.norm = nn.LSTM(3, 4, batch_first=True), nn.BatchNorm1d(4)
        self.drop, self.head = nn.Dropout(0.2), nn.Linear(4, 1)
    def forward(self, x):
        return self.head(self.drop(self.norm(self.rnn(x)[0][:, -1])))

model = Net(); adam = torch.optim.Adam(model.parameters(), 0.1)
schedule = torch.optim.lr_scheduler.CosineAnnealingLR(adam, 5)

def train_epoch(epoch):
    for step, (a, b) in enumerate(loader):
        adam.zero_grad(); loss = (model(a) - b).square().mean(); loss.backward(); adam.step()
        here(epoch, step)
    schedule.step()
    return loss.item()
"""
KERAS = f"""{FAILING}
import keras
from keras import layers
keras.backend.clear_session(); keras.utils.set_random_seed(0)

def build(rate=0.1):
    model = keras.Sequential([layers.Flatten(), layers.Dropout(0.2 * hasattr(keras, "ops")), layers.Dense(1)])
    model.compile(keras.optimizers.Adam(rate), "mse")
    return model

class Failing(keras.callbacks.Callback):
    def __init__(self, offset=0):
        super().__init__()
        self.offset = offset
    def on_epoch_begin(self, epoch, logs=None):
        self.epoch = epoch + self.offset
    def on_train_batch_end(self, batch, logs=None):
        here(self.epoch, batch)

model = build()
"""
LIGHTNING = f"""{TORCH}
import lightning as L, logging, warnings
logging.getLogger("lightning.pytorch").setLevel("ERROR"); warnings.simplefilter("ignore")
class Lit(L.LightningModule):
    def __init__(self, rate=0.1):
        super().__init__()
        self.save_hyperparameters()
        self.net = Net()
    def training_step(self, batch, step):
        here(self.current_epoch, step)
        return (self.net(batch[0]) - batch[1]).square().mean()
    def validation_step(self, batch, _):
        self.log("error", (self.net(batch[0]) - batch[1]).abs().mean())
    def configure_optimizers(self):
        adam = torch.optim.Adam(self.parameters(), self.hparams.rate)
        plateau = torch.optim.lr_scheduler.ReduceLROnPlateau(adam, "max", patience=0)
        return dict(optimizer=adam, lr_scheduler=dict(scheduler=plateau, monitor="error"))
_lit = Lit(); random.seed(0)
"""
# Each has five epochs of three steps.
CELLS = {
    "torch": (
        TORCH
        + """
class Stopper:
    def __init__(self): self.best, self.waited = float("inf"), 0
    def see(self, loss): self.best, self.waited = min(loss, self.best), (self.waited + 1) * (loss >= self.best)
stopper, scaler, noise = Stopper(), torch.amp.GradScaler("cpu", growth_interval=2), np.random.default_rng(0)
pairs = [(n, str(n)) for n in range(2000)]
""",
        """
losses, best, by_epoch = [], float("inf"), np.zeros(5)
with open("log.csv", "w") as _log:
    print("epoch,loss", file=_log)
    for epoch in range(5):
        model.train(); random.shuffle(pairs)
        for step, (a, b) in enumerate(loader):
            adam.zero_grad()
            loss = (model(a + noise.random() + pairs[0][0] / 2000) - b).square().mean()
            scaler.scale(loss).backward(); scaler.step(adam); scaler.update()
            here(epoch, step)
        model.eval(); schedule.step(); stopper.see(loss.item())
        losses.append(loss.item()); by_epoch[epoch] = np.random.rand()
        if epoch == 1:
            best, best_model, best_state, alias = loss.item(), copy.deepcopy(model), copy.deepcopy(model.state_dict()), model.state_dict()
        print(epoch, loss.item(), sep=",", file=_log)
        np.save(f"epoch{epoch}.npy", model.head.weight.detach().numpy())
""",
    ),
    "torch, in folds": (
        TORCH,
        """
scores = {}
for fold, rate in enumerate((0.1, 0.01, 0.001)):
    model = Net(); adam = torch.optim.Adam(model.parameters(), rate)
    schedule = torch.optim.lr_scheduler.LambdaLR(adam, lambda epoch: 0.5**epoch)
    for epoch in range(2):
        scores.setdefault(fold, []).append(train_epoch(2 * fold + epoch))
""",
    ),
    "torch, in two loops": (
        TORCH + "model.rnn.requires_grad_(False)",
        """
first = []
for epoch in range(9):
    first.append(train_epoch(epoch))
    if epoch == 1: break
model.rnn.requires_grad_(True); np.save("between.npy", model.head.weight.detach().numpy())
for epoch in range(2, 5):
    last = train_epoch(epoch)
""",
    ),
    "keras, in one fit": (
        KERAS,
        """
_log = keras.callbacks.CSVLogger("log.csv")
history = model.fit(x, y, 8, epochs=5, callbacks=[Failing(), _log], verbose=0, shuffle=hasattr(keras, "ops")).history
del model.history
""",
    ),
    "keras, in a loop": (
        KERAS,
        """
curve, histories = [], []
for epoch in range(5):
    histories.append(model.fit(x, y, 8, callbacks=[Failing(epoch)], verbose=0))
    model.optimizer.learning_rate = 0.1 / (2 + epoch)
    curve.append(model.get_weights()[0].sum()); np.save(f"epoch{epoch}.npy", model.get_weights()[0])
""",
    ),
    "lightning": (
        LIGHTNING,
        """
_best = L.pytorch.callbacks.ModelCheckpoint("best", "{epoch}", "error", save_top_k=2)
_trainer = L.Trainer(max_epochs=5, callbacks=[_best], logger=False, enable_progress_bar=False, enable_model_summary=False)
_trainer.fit(_lit, loader, loader)
state = _lit.state_dict(), repr(_trainer.optimizers[0].state_dict()), _trainer.global_step, _best.best_model_score
""",
    ),
}
