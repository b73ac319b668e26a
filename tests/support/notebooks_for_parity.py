"""Small notebooks for the differential tests. A cell that begins with `#!` is profiled."""

FIT = "#!\nhistory = model.fit(x, y, batch_size=16, epochs=2, verbose=0)"
FIT_AGAIN = "later = model.fit(x, y, batch_size=16, verbose=0)"

# These run on every flavour.
EVERYWHERE = {
    "sequential": [
        "model = sequential(layers.LSTM(4, return_sequences=True), layers.GRU(3, "
        "activation='relu'))",
        "#!\nhistory = model.fit(x, y, batch_size=16, epochs=2, validation_split=0.25, verbose=0)",
        "assert history.model is model",
        FIT,
        FIT_AGAIN,
    ],
    "shared layers": [
        """
        inputs = keras.Input((6, 3))
        lstm = layers.Bidirectional(layers.LSTM(3))
        code = layers.BatchNormalization()(lstm(inputs) + lstm(inputs * 2))
        model = keras.Model(inputs, layers.Dense(1)(code))
        encoder = keras.Model(inputs, code)
        model.compile(keras.optimizers.AdamW(), "mse", metrics=["mae"])
        """,
        FIT,
        """
        encoded = encoder.predict(x, verbose=0)
        second = keras.Model(inputs, layers.Dense(2)(code))
        config_layers = [each["name"] for each in model.get_config()["layers"]]
        wiring = repr([each["inbound_nodes"] for each in model.get_config()["layers"]])
        """,
        FIT_AGAIN,
    ],
    "subclassed, unbuilt, with no get_config": [
        """
        class Scale(layers.Layer):
            def __init__(self, factor):
                super().__init__()
                self.factor = factor
            def build(self, shape):
                self.w = self.add_weight(name="w", shape=shape[-1:], initializer="random_normal")
            def call(self, inputs):
                return inputs * self.w * self.factor() * GAIN

        class Net(keras.Model):
            def __init__(self):
                super().__init__()
                self.parts = {"rnn": layers.GRU(3), "rest": [Scale(lambda: 2.0), layers.Dense(1)]}
            def call(self, inputs):
                hidden = self.parts["rnn"](inputs)
                for layer in self.parts["rest"]:
                    hidden = layer(hidden)
                return hidden

        class Decay(keras.optimizers.schedules.LearningRateSchedule):
            def __call__(self, step):
                return 0.01

        GAIN = 1.5
        model = Net()
        model.compile(keras.optimizers.SGD(Decay(), momentum=0.9), lambda a, b: (a - b) ** 2)
        """,
        FIT,
        "assert type(model) is Net",
        FIT_AGAIN,
    ],
    "stateful, in a loop": [
        """
        model = keras.Sequential([keras.Input((6, 3), batch_size=8), layers.LSTM(3, stateful=True), layers.Dense(1)])
        model.compile("rmsprop", "mse")
        """,
        """#!
losses = []
for turn in range(3):
    losses += model.fit(x, y, batch_size=8, shuffle=False, verbose=0).history["loss"]
        """,
        "predicted = model.predict(x[:8], batch_size=8, verbose=0)",
    ],
    "made inside the cell": [
        "#!\nmodel = sequential(layers.SimpleRNN(3))\nhistory = model.fit(x, y, 16, verbose=0)",
        FIT_AGAIN,
        FIT,
    ],
    "callbacks": [
        """
        model = sequential(layers.GRU(3))
        seen, calls = [], 0
        class Watch(keras.callbacks.Callback):
            def on_epoch_end(self, epoch, logs=None):
                global calls
                calls += 1
                self.last = epoch
                seen.append((float(logs["loss"]), np.random.rand(), random.random()))
        callbacks = [
            Watch(),
            keras.callbacks.EarlyStopping("loss", min_delta=100, patience=2, restore_best_weights=True),
            keras.callbacks.ReduceLROnPlateau("loss", min_delta=100, patience=1),
            keras.callbacks.ModelCheckpoint("best.weights.h5", save_weights_only=True),
            keras.callbacks.CSVLogger("log.csv"),
            keras.callbacks.TerminateOnNaN(),
        ]
        """,
        "#!\nhistory = model.fit(x, y, epochs=9, callbacks=callbacks, verbose=0)",
        "later = model.fit(x, y, epochs=2, callbacks=callbacks, verbose=0)",
        "logged = open('log.csv').read(); del callbacks[4]",
    ],
    "a sequence": [
        """
        class Batches(keras.utils.Sequence):
            def __init__(self):
                super().__init__()
                self.order, self.epochs = np.arange(48), 0
            def __len__(self):
                return 3
            def __getitem__(self, index):
                rows = self.order[16 * index : 16 * index + 16]
                return x[rows], y[rows]
            def on_epoch_end(self):
                self.epochs += 1
                self.order = np.roll(self.order, 5)
        batches = Batches()
        model = sequential(layers.Masking(), layers.GRU(3))
        """,
        "#!\nhistory = model.fit(batches, epochs=2, shuffle=False, verbose=0)",
        "later = model.fit(batches, shuffle=False, verbose=0)",
    ],
    "mixed precision": [
        """
        keras.mixed_precision.set_global_policy("mixed_float16")
        model = sequential(layers.SimpleRNN(3))
        """,
        FIT + "\npolicy = layers.Dense(1).dtype_policy.name",
        FIT_AGAIN,
        "keras.mixed_precision.set_global_policy('float32')",
    ],
}

KERAS_3 = {
    "dropout": [
        "model = sequential(layers.LSTM(4, dropout=0.3, recurrent_dropout=0.2), "
        "layers.Dropout(0.5))",
        FIT,
        FIT,
        FIT_AGAIN,
    ],
}

TF = "import tensorflow as tf\n"
ON_TENSORFLOW = {
    "frozen and recompiled": [
        "model = sequential(layers.GRU(3))\n" + FIT_AGAIN,
        "#!\nmodel.layers[0].trainable = False\nmodel.compile('sgd', 'mse')\n" + FIT,
        FIT_AGAIN,
    ],
    "loaded from a file": [
        "sequential(layers.GRU(3)).save('saved.keras')\nmodel = "
        "keras.models.load_model('saved.keras')",
        FIT,
        "model.save('saved.keras'); again = keras.models.load_model('saved.keras'); del again",
    ],
    "lookup layers": [
        TF
        + """
words = tf.constant(["a b c", "b c", "c d a", "d"] * 12)
vectorise = layers.TextVectorization(output_sequence_length=3)
vectorise.adapt(words)
lookup = layers.StringLookup(vocabulary=["p", "q"])
model = keras.Sequential([keras.Input((), dtype="string"), vectorise, layers.Embedding(9, 2, mask_zero=True), layers.GRU(2), layers.Dense(1)])
model.compile("adam", "mse")
        """,
        """#!
history = model.fit(words, y, verbose=0)
inside = layers.IntegerLookup()
inside.adapt([7, 7, 9])
found = lookup(["q", "z"])
        """,
        "results = [inside([9, 7, 1]), vectorise(['d a']), vectorise.get_vocabulary()]",
    ],
    "a custom cell, loss, metric and train_step": [
        TF
        + """
class Cell(layers.Layer):
    state_size = output_size = 3
    def build(self, shape):
        self.kernel = self.add_weight(name="kernel", shape=(shape[-1], 3))
    def call(self, inputs, states):
        output = tf.tanh(inputs @ self.kernel + states[0])
        return output, [output]

class Huberish(keras.losses.Loss):
    def call(self, truth, guess):
        return tf.abs(truth - guess) ** 1.5

class Steps(keras.metrics.Metric):
    def __init__(self):
        super().__init__(name="steps")
        self.total = self.add_weight(name="total", shape=(), initializer="zeros")
    def update_state(self, *args, **options):
        self.total.assign_add(1.0)
    def result(self):
        return self.total

class Trainer(keras.Model):
    def train_step(self, data):
        return super().train_step((data[0] * 0.5, data[1]))

inputs = keras.Input((6, 3))
model = Trainer(inputs, layers.Dense(1)(layers.RNN(Cell())(inputs)))
model.compile("adam", Huberish(), metrics=[Steps()])
        """,
        FIT,
        FIT_AGAIN,
    ],
    "a hand-written loop": [
        TF
        + """
model = sequential(layers.GRU(3))
optimizer, mean, counter = keras.optimizers.Adam(), keras.metrics.Mean(), tf.Variable(0)
generator = tf.random.Generator.from_seed(1)

@tf.function
def step(inputs, targets):
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean((model(inputs + generator.normal(())) - targets) ** 2)
    optimizer.apply_gradients(zip(tape.gradient(loss, model.trainable_variables), model.trainable_variables))
    if loss > 0:  # needs AutoGraph, which needs the source
        counter.assign_add(1)
    mean(loss)
    return loss

        """,
        "#!\nlosses = [step(x, y) for _ in range(3)]",
        "last = [step(x, y), mean.result(), list(optimizer.variables)]",
        "#! in the kernel\ntraced = step(x, y)",
    ],
    "a shuffled dataset, already iterated": [
        TF
        + """
model = sequential(layers.SimpleRNN(2))
base = tf.data.Dataset.from_tensor_slices((x, y)).cache().shuffle(48)
data = base.map(lambda a, b: (a + tf.random.normal(()), b)).batch(16).prefetch(1)
peeked = next(iter(data))
        """,
        "#!\nhistory = model.fit(data, epochs=2, verbose=0)",
        "#!\nmade = base.batch(8)\nsecond = model.fit(made, validation_data=data, verbose=0)",
        "later = model.fit(data, verbose=0); orders = [next(iter(made)), next(iter(data))]",
    ],
    "datasets that call Python": [
        TF
        + """
model = sequential(layers.SimpleRNN(2))
reads = 0
def rows():
    global reads
    reads += 1
    yield from zip(x, y)
spec = (tf.TensorSpec((6, 3)), tf.TensorSpec((1,)))
decoy = tf.data.Dataset.from_generator(lambda: zip(0 * x, y), output_signature=spec)
data = tf.data.Dataset.from_generator(rows, output_signature=spec).batch(16)
        """,
        """#!
def double(a, b):
    return tf.ensure_shape(tf.py_function(lambda t: 2 * t, [a], tf.float32), a.shape), b
doubled = data.map(double).apply(tf.data.experimental.assert_cardinality(3))
history = model.fit(doubled, epochs=2, verbose=0)
        """,
        "batches = list(doubled.as_numpy_iterator())",
    ],
    "a dataset that caches its shuffle": [
        TF
        + """
model = sequential(layers.SimpleRNN(2))
data = tf.data.Dataset.from_tensor_slices(({"a": x}, y)).shuffle(48).cache().shuffle(48).batch(16)
data = data.map(lambda inputs, targets: (inputs["a"], targets))
filled = list(data)
        """,
        "#! in the kernel\nhistory = model.fit(data, epochs=2, verbose=0)\nfirst = data.take(1)\nlength = "
        "len(data)",
        "#! in the kernel\nsecond = model.fit(data, verbose=0)",
        "later = model.fit(data, verbose=0); batch = list(first)",
    ],
    "a live generator": [
        """
model = sequential(layers.SimpleRNN(2))
def batches():
    for start in range(0, 48, 8):
        yield x[start : start + 8] + np.random.rand(), y[start : start + 8]
source = batches()
skipped = next(source)
        """,
        "#!\nhistory = model.fit(source, steps_per_epoch=5, verbose=0)",
        "rest = list(source)",
    ],
    "frames, dicts, tensors and views": [
        TF
        + """
import pandas as pd
frame = pd.DataFrame(x[:, 0], columns=list("abc"))
series = np.arange(200, dtype="float32") / 200
windows = np.lib.stride_tricks.sliding_window_view(series, 6)[:48, :, None]
np.save("mapped.npy", x)
mapped = np.load("mapped.npy", mmap_mode="r")
inputs = {"frame": keras.Input((3,)), "windows": keras.Input((6, 1)), "mapped": keras.Input((6, 3))}
parts = [inputs["frame"], layers.GRU(2)(inputs["windows"]), layers.Flatten()(inputs["mapped"])]
model = keras.Model(inputs, layers.Dense(1)(layers.Concatenate()(parts)))
model.compile("adam", "mse")
targets = tf.constant(y)
        """,
        """#!
series *= 2
frame["a"] += 1
history = model.fit({"frame": frame, "windows": windows, "mapped": mapped[::-1]}, targets, verbose=0)
        """,
    ],
    "a sequence with side effects": [
        """
class Careless(keras.utils.Sequence):
    def __init__(self):
        super().__init__()
        self.order = np.arange(48)
    def __len__(self):
        return 3
    def __getitem__(self, index):
        rows = x[16 * index : 16 * index + 16]
        rows -= 0.01
        self.order[:] = np.roll(self.order, 1)
        return rows + next(offsets), y[self.order[:16]]
offsets = (n / 100 for n in range(1000))
batches, model = Careless(), sequential(layers.Masking(), layers.GRU(2))
        """,
        "#!\nhistory = model.fit(batches, shuffle=False, verbose=0)",
    ],
    "checkpoints and summary writers": [
        TF
        + """
import glob, shutil; shutil.rmtree("kept", ignore_errors=True)
model = sequential(layers.SimpleRNN(2))
checkpoint = tf.train.Checkpoint(model=model, optimizer=model.optimizer, step=tf.Variable(0))
manager = tf.train.CheckpointManager(checkpoint, "kept", 2)
writer = tf.summary.create_file_writer("kept")
data = tf.data.Dataset.range(2); data.class_names = ["a"]
        """,
        """#!
model.fit(x, y, verbose=0); checkpoint.step.assign_add(1); first = manager.save()
with writer.as_default():
    tf.summary.scalar("inside", 1.0, step=0)
names = data.class_names
        """,
        """
second = manager.save()
tags = [v.tag for f in glob.glob("kept/events*") for e in tf.compat.v1.train.summary_iterator(f) for v in e.summary.value]
model = sequential(layers.SimpleRNN(2))
checkpoint = tf.train.Checkpoint(model=model, optimizer=model.optimizer, step=tf.Variable(0))
checkpoint.restore(second).expect_partial();
        """,
        "#!\nhistory = model.fit(x, y, verbose=0); step = checkpoint.step",
    ],
    "TensorBoard": [
        """
model = sequential(layers.SimpleRNN(2))
import shutil; shutil.rmtree("logs", ignore_errors=True)
board = [keras.callbacks.TensorBoard("logs", histogram_freq=1)]
first = model.fit(x, y, callbacks=board, verbose=0)
        """,
        "#!\nhistory = model.fit(x, y, validation_split=0.25, callbacks=board, verbose=0)",
        """
later = model.fit(x, y, callbacks=board, verbose=0)
import glob, tensorflow as tf
read = tf.compat.v1.train.summary_iterator
tags = sorted(v.tag for f in glob.glob("logs/*/events*") for e in read(f) for v in e.summary.value)
del board
        """,
    ],
}

WITH_WORKERS = [
    """
    class Batches(keras.utils.PyDataset):
        def __len__(self):
            return 3
        def __getitem__(self, index):
            return x[16 * index : 16 * index + 16], y[16 * index : 16 * index + 16]
    threads, processes = Batches(workers=2), Batches(workers=2, use_multiprocessing=True)
    model = sequential(layers.SimpleRNN(2))
    """,
    "#!\nhistory = model.fit(threads, validation_data=processes, shuffle=False, verbose=0)",
    FIT_AGAIN,
]

MIRRORED = [
    """
    import tensorflow as tf
    strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
    with strategy.scope():
        model = sequential(layers.GRU(3), layers.BatchNormalization())
    spread = strategy.experimental_distribute_dataset(tf.data.Dataset.from_tensor_slices(x).batch(8))
    """,
    FIT + "\nparts = [len(batch.values) for batch in spread]",
    FIT,
    FIT_AGAIN,
    """#!
with strategy.scope():
    second = sequential(layers.SimpleRNN(2))
second.fit(x, y, verbose=0)
    """,
    "last = second.fit(x, y, verbose=0)",
]
