"""Small uses of libraries that have not earned the guard: train, predict, save, load, train again.

A cell that begins with `#!` is profiled. Only what is read from their objects is compared.
"""

QUICK_STARTS = {
    "darts": [
        """
import pandas as pd
from darts import TimeSeries
from darts.models import BlockRNNModel
_series = TimeSeries.from_series(pd.Series(np.sin(np.arange(80) / 6), pd.date_range("2020", periods=80)))
_model = BlockRNNModel(12, 4, model="GRU", n_epochs=2, random_state=0, save_checkpoints=True, model_name="m", work_dir=os.getcwd())
        """,
        "#!\n_model.fit(_series, verbose=False);",
        """
first = _model.predict(4).values()
_model.save("model.pt"); _loaded = BlockRNNModel.load("model.pt")
again = _loaded.predict(4).values()
        """,
        "#!\n_model.fit(_series, epochs=3, verbose=False); last = _model.predict(4).values()",
    ],
    "neuralforecast": [
        """
import pandas as pd
from neuralforecast import NeuralForecast
from neuralforecast.models import LSTM
frame = pd.DataFrame({"unique_id": 1, "ds": pd.date_range("2020", periods=60), "y": np.sin(np.arange(60) / 6)})
_lstm = LSTM(4, input_size=8, encoder_hidden_size=4, decoder_hidden_size=4, max_steps=6, enable_progress_bar=False)
_forecast = NeuralForecast([_lstm], "D")
        """,
        "#!\n_forecast.fit(frame)",
        """
first = _forecast.predict()
_forecast.save("saved"); _loaded = NeuralForecast.load("saved")
again = _loaded.predict()
        """,
        "#!\n_loaded.fit(frame); last = _loaded.predict()",
    ],
    "skorch": [
        """
import torch
from skorch import NeuralNetRegressor
class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.rnn = torch.nn.GRU(3, 1, batch_first=True)
    def forward(self, x):
        return self.rnn(x)[1][-1]
torch.manual_seed(0)
_net = NeuralNetRegressor(Net, max_epochs=3, batch_size=8, verbose=0)
        """,
        "#!\n_net.fit(x, y);",
        """
import pickle
first = _net.predict(x)
again = pickle.loads(pickle.dumps(_net)).predict(x)
        """,
        "#!\n_net.partial_fit(x, y); last = _net.predict(x), _net.history[:, 'train_loss']",
    ],
    "sb3_contrib": [
        """
from sb3_contrib import RecurrentPPO
_options = {"n_steps": 16, "batch_size": 16, "n_epochs": 2, "policy_kwargs": {"lstm_hidden_size": 4}}
_agent = RecurrentPPO("MlpLstmPolicy", "CartPole-v1", seed=0, **_options)
        """,
        "#!\n_agent.learn(32);",
        """
first = _agent.predict(x[0, :4, 0])
_agent.save("agent"); _loaded = RecurrentPPO.load("agent")
again = _loaded.predict(x[0, :4, 0])
        """,
        "#!\n_agent.learn(16, reset_num_timesteps=False); last = _agent.policy.state_dict()",
    ],
    "flax": [
        """
import jax, optax
from flax import nnx, serialization
def build(seed):
    return nnx.RNN(nnx.GRUCell(3, 1, rngs=nnx.Rngs(seed)))
_model = build(0)
_optimizer = nnx.Optimizer(_model, optax.adam(0.1), wrt=nnx.Param)
        """,
        """#!
@nnx.jit
def _step(model, optimizer):
    loss, slopes = nnx.value_and_grad(lambda model: ((model(x)[:, -1] - y) ** 2).mean())(model)
    optimizer.update(model, slopes)
    return loss
losses = [_step(_model, _optimizer) for _ in range(3)]
        """,
        """
first = _model(x), _step(_model, _optimizer)
saved = serialization.msgpack_serialize([*map(np.asarray, jax.tree.leaves(nnx.state(_model, nnx.Param)))])
_loaded = build(1)
nnx.update(_loaded, jax.tree.structure(nnx.state(_loaded, nnx.Param)).unflatten(serialization.msgpack_restore(saved)))
again = _loaded(x)
        """,
        "#!\nlast = _step(_model, _optimizer)",
    ],
}
