"""Causes in what is installed: the driver, the libraries and the framework's build."""

from rnn_profiler_magic.crashes.causes.advice import (
    GENERIC_KERNELS,
    JAX,
    MATCHED_LIBRARIES,
    STRAY_LIBRARIES,
    TENSORFLOW,
    TORCH,
    USE_CPU,
    WENT_ON_CPU,
    Advice,
    Cause,
)
from rnn_profiler_magic.crashes.situation import Fact


def _cards_of(*capabilities: str) -> tuple[str, ...]:
    """How logs name a card's own capability. They also list those that the build supports."""
    forms = ((x, f"(CC) {x}", f"sm_{x.replace('.', '')}") for x in capabilities)
    return tuple(f"capability {form}" for each in forms for form in each)


_BLACKWELL = (*_cards_of("12.", "10."), "RTX 50")
_MAXWELL_TO_VOLTA = _cards_of("5.", "6.", "7.0")
_TOO_OLD = ("too old", "with SM <", "minimum required", *_cards_of("3."), *_MAXWELL_TO_VOLTA)
_CPU_BUILD = ("not compiled with CUDA", "CUDA-enabled jaxlib is not installed", "No GPU/TPU found")
_NATIVE_WINDOWS = "not available on native Windows"
_HELD = ("busy or unavailable", "DEVICE_UNAVAILABLE")
_REBOOT = Advice("If the driver was updated since the last boot, reboot.")
_CUDA_BUILD = Advice(
    "Install a build of the framework that has CUDA support.",
    {
        **MATCHED_LIBRARIES.how,
        TORCH: "Uninstall `torch`, and take a CUDA command from pytorch.org.",
    },
)

CAUSES = {
    "cudnn-version-mismatch": Cause(
        "The cuDNN that was loaded is not a version that the framework can use.",
        (
            Advice(
                "Upgrade Keras or tf_keras, or go back to a build with cuDNN 8: cuDNN 9 needs "
                "sequence lengths, which this layer did not pass.",
                when=("Sequence lengths for RNN",),
            ),
            GENERIC_KERNELS.only("Sequence lengths for RNN"),
            STRAY_LIBRARIES.only("symbol", "LD_LIBRARY_PATH"),
            MATCHED_LIBRARIES,
            STRAY_LIBRARIES,
            GENERIC_KERNELS,
        ),
        True,
        (WENT_ON_CPU,),
    ),
    "missing-library": Cause(
        "A native library or tool that the framework needs could not be loaded.",
        (
            Advice(
                "Copy the 64-bit `zlibwapi.dll` into CUDA's `bin` folder: cuDNN 8 for Windows "
                "needs it.",
                when=("zlibwapi",),
            ),
            Advice(
                "Set `XLA_FLAGS=--xla_gpu_cuda_data_dir=DIR`, where DIR holds `nvvm/libdevice`. "
                "The package `nvidia-cuda-nvcc-cu12` brings it.",
                when=("libdevice",),
            ),
            Advice(
                "Install `ptxas`, from the package `nvidia-cuda-nvcc-cu12`, and put it on `PATH`.",
                when=("ptxas", "PTX compilation provider"),
            ),
            Advice(
                "Install Microsoft's Visual C++ Redistributable, and check that Python is 64-bit.",
                when=("DLL load failed", "WinError 126"),
            ),
            STRAY_LIBRARIES.only("undefined symbol", "Is it installed?"),
            Advice(
                "Put the folders of the CUDA and cuDNN libraries on `LD_LIBRARY_PATH` before "
                "Jupyter starts. pip puts them in `site-packages/nvidia/*/lib`.",
                when=("libcu", "dlopen", "Skipping registering GPU"),
                unless=(Fact.WINDOWS, "undefined symbol"),
            ),
            Advice(
                "Install the file that the log names, and put its folder on `PATH` (Linux: "
                "`LD_LIBRARY_PATH`) before Jupyter starts.",
                when=(Fact.WINDOWS,),
            ),
            Advice(
                "Install the file that the log names, and put its folder on `LD_LIBRARY_PATH` "
                "(Windows: `PATH`) before Jupyter starts.",
                unless=(
                    Fact.WINDOWS,
                    "libcu",
                    "dlopen",
                    "Skipping registering GPU",
                    "Is it installed?",
                ),
            ),
            MATCHED_LIBRARIES,
            GENERIC_KERNELS,
            USE_CPU,
        ),
        None,
        (WENT_ON_CPU,),
    ),
    "driver-mismatch": Cause(
        "The NVIDIA driver does not match the CUDA libraries in use.",
        (
            _REBOOT.but_not("too old", "insufficient", "unsupported toolchain", "PTX_VERSION"),
            "Update the driver, or install a build of the framework for an older CUDA: "
            "`nvidia-smi` shows the newest CUDA version that the driver supports.",
            Advice(
                "In a container, take CUDA's `compat` folder off the library path.",
                when=("forward compatibility", "COMPAT_NOT_SUPPORTED", "driver combination"),
            ),
            _REBOOT,
            USE_CPU,
        ),
        remarks=(WENT_ON_CPU,),
    ),
    "gpu-unsupported": Cause(
        "This build of the framework or of cuDNN has no code that runs on this GPU.",
        (
            Advice(
                how={
                    TORCH: "Install the build for CUDA 12.6, which still runs on a V100, a P100 or "
                    "a GTX 10: `pip install --force-reinstall torch "
                    "--index-url https://download.pytorch.org/whl/cu126`."
                },
                when=_MAXWELL_TO_VOLTA,
                unless=_BLACKWELL,
            ),
            Advice(
                "The GPU is older than this build supports. Install an earlier release of the "
                "framework, or its build for an older CUDA.",
                when=_TOO_OLD,
                unless=_BLACKWELL,
            ),
            Advice(
                "Install a build that supports the GPU. The RTX 50 series (compute capability "
                "12.0) needs one for CUDA 12.8 or later.",
                {
                    TENSORFLOW: "NVIDIA's NGC container, `nvcr.io/nvidia/tensorflow`, has been "
                    "reported to run on it where the pip wheels fail.",
                    JAX: "Run `pip install -U 'jax[cuda12]'`.",
                    TORCH: "Run `pip install -U torch --index-url "
                    "https://download.pytorch.org/whl/cu128`.",
                },
                unless=(*_TOO_OLD, "HIP", "hipError"),
            ),
            "Compare the GPU's compute capability, from `nvidia-smi --query-gpu=compute_cap "
            "--format=csv`, with those that the build lists. An old GPU needs an older build.",
            GENERIC_KERNELS,
            USE_CPU,
        ),
        None,
        (WENT_ON_CPU.but_not("PyTorch", "Found GPU"),),
    ),
    "gpu-unavailable": Cause(
        "The framework could not open a GPU.",
        (
            Advice(
                "Run TensorFlow under WSL2: from 2.11 on, it has no GPU support on native "
                "Windows. Otherwise stay on `tensorflow<2.11`.",
                when=(_NATIVE_WINDOWS,),
            ),
            Advice(
                "Load the file with `torch.load(path, map_location='cpu')`.",
                when=("Attempting to deserialize",),
            ),
            Advice(
                "Ask for a GPU that exists: they are numbered from 0, among those in "
                "`CUDA_VISIBLE_DEVICES`.",
                when=("invalid device ordinal",),
            ),
            Advice(
                "Give the Lightning `Trainer` `accelerator='gpu'`.",
                when=("GPU available but not used",),
            ),
            _CUDA_BUILD.only(*_CPU_BUILD),
            Advice(
                "Reboot, or reload the driver with `sudo rmmod nvidia_uvm && sudo modprobe "
                "nvidia_uvm`. It is often left broken by a suspend or an update.",
                when=("CUDA unknown error", "CUDA_ERROR_UNKNOWN", "driver initialization failed"),
                unless=(Fact.NO_GPU,),
            ),
            Advice(
                "Check that `nvidia-smi` lists a GPU, and that `CUDA_VISIBLE_DEVICES` does not "
                "hide it. If it lists none, install the NVIDIA driver, start Docker with `--gpus "
                "all`, or choose a GPU runtime.",
                unless=_HELD,
            ),
            Advice(
                "Look in `nvidia-smi` for a process that holds the GPU in exclusive mode. If it "
                "is the notebook's own kernel, use `%%rnnprofile --in-process`.",
                when=_HELD,
            ),
            Advice(
                how={
                    TORCH: "To run with or without a GPU, choose the device with `'cuda' if "
                    "torch.cuda.is_available() else 'cpu'`."
                },
                unless=(*_HELD, Fact.WENT_ON),
            ),
            _CUDA_BUILD.but_not(*_HELD, _NATIVE_WINDOWS),
            Advice(
                "If the machine is not meant to have a GPU, ignore the warning.",
                when=(Fact.WENT_ON,),
            ),
            USE_CPU.but_not("not compiled with CUDA"),
        ),
        remarks=(WENT_ON_CPU,),
    ),
}
