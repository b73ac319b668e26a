"""The ways in which people train torch models on a GPU all work under the guard."""

import pytest
from gpu_notebooks import TORCH
from kernels import require

SETUP = """
import lightning
from torch.utils.data import DataLoader, TensorDataset

class Module(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = Net()

    def training_step(self, batch, number):
        return self.net(batch[0]).sum()

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters())

data = TensorDataset(torch.randn(48, 10, 3))
loader = DataLoader(data, 4, num_workers=2, pin_memory=True)
model = Net().cuda()
"""
FOUND = """(
    last_run().is_guarded,
    len(last_run().steps),
    [(x.kernel, x.evidence) for x in last_run().layers],
    last_run().notes,
)"""
AS_EXPECTED = (True, 12, [("cudnn", "observed")], [])


@pytest.fixture(scope="module")
def kernel(module_gpu_kernel):
    require("lightning")
    kernel = module_gpu_kernel("torch")
    kernel.run(TORCH + SETUP)
    return kernel


def test_lightning_with_mixed_precision_and_workers(kernel):
    kernel.run("""
        %%rnnprofile
        trainer = lightning.Trainer(
            precision="16-mixed", devices=1, max_epochs=1, logger=False, enable_progress_bar=False
        )
        trainer.fit(Module(), loader)
    """)
    assert kernel.eval(FOUND) == AS_EXPECTED
    assert kernel.eval("trainer.global_step") == 12


def test_autocast_with_a_scaler_and_pinned_batches(kernel):
    kernel.run("""
        %%rnnprofile
        optimizer, scaler = torch.optim.Adam(model.parameters(), fused=True), torch.amp.GradScaler()
        for (batch,) in loader:
            with torch.autocast("cuda"):
                loss = model(batch.cuda(non_blocking=True)).sum()
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()
    """)
    assert kernel.eval(FOUND) == AS_EXPECTED
    assert kernel.eval("batch.is_pinned(), scaler._scale.is_cuda") == (True, True)


def test_data_parallel_on_one_card(kernel):
    kernel.run("%%rnnprofile\ntrain(nn.DataParallel(model, [0]), 12)")
    assert kernel.eval(FOUND) == AS_EXPECTED


def test_a_loop_resumes_on_the_gpu_after_a_crash(kernel):
    kernel.run("os.environ['RNNPROFILE_SNAPSHOT_SECONDS'] = '0'; __vsc_ipynb_file__ = 'a.ipynb'")
    kernel.run("optimizer, epochs = torch.optim.Adam(model.parameters()), []")
    cell = """
        for epoch in range(4):
            if epoch == 3 and not os.path.exists("crashed"):
                open("crashed", "w").close(); __import__("time").sleep(0.5); os.abort()
            model(x.cuda()).sum().backward(); optimizer.step()
            epochs.append(epoch)
    """
    assert kernel.attempt(f"        %%rnnprofile{cell}").error == "CellCrashed"
    kernel.run(f"        %%rnnprofile --resume{cell}")
    kernel.run("del os.environ['RNNPROFILE_SNAPSHOT_SECONDS']")
    assert kernel.eval("epochs, len(last_run().steps) < 4") == ([0, 1, 2, 3], True)
    assert kernel.eval("all(x['exp_avg'].is_cuda for x in optimizer.state.values())")


def test_bfloat16_weights_are_not_told_to_be_flattened(kernel):
    kernel.run("%%rnnprofile\ntrain(Net().cuda().bfloat16(), device=x.cuda().bfloat16())")
    assert "scattered-weights" not in kernel.eval("[x.id for x in last_run().layers[0].reasons]")
