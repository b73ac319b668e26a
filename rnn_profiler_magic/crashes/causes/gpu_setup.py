"""Causes that keep a framework from starting on the GPU, such as a driver or a missing library."""

from rnn_profiler_magic.crashes.causes.cause import (
    JAX,
    KERAS,
    TENSORFLOW,
    TORCH,
    Cause,
    Rank,
    Tip,
    phrases,
)
from rnn_profiler_magic.crashes.causes.shared_steps import (
    GENERIC_KERNELS,
    MATCHED_LIBRARIES,
    STRAY_LIBRARIES,
    USE_CPU,
    WENT_ON_CPU,
)
from rnn_profiler_magic.crashes.situation import Fact


def _cards_of(*capabilities: str) -> tuple[str, ...]:
    """Return the phrases with which a log gives a card one of these compute capabilities.

    The bare number would not do, because logs also list the capabilities that a build supports.
    """
    forms = ((x, f"(CC) {x}", f"sm_{x.replace('.', '')}") for x in capabilities)
    return tuple(f"capability {form}" for each in forms for form in each)


_BLACKWELL = (*_cards_of("12.", "10."), "RTX 50")
_MAXWELL_TO_VOLTA = _cards_of("5.", "6.", "7.0")
_TOO_OLD = ("too old", "with SM <", "minimum required", *_cards_of("3."), *_MAXWELL_TO_VOLTA)
_CPU_BUILD = ("not compiled with CUDA", "CUDA-enabled jaxlib is not installed", "No GPU/TPU found")
_NATIVE_WINDOWS = "not available on native Windows"
_HELD = ("busy or unavailable", "DEVICE_UNAVAILABLE")
_REBOOT = Tip("If the driver was updated since the last boot, reboot.")
_CUDA_BUILD = Tip(
    "Install a build of the framework that has CUDA support.",
    {
        **MATCHED_LIBRARIES.how,
        TORCH: "Uninstall `torch`, and take a CUDA command from pytorch.org.",
    },
)
_LIBRARIES = ("cudnn", "cublas", "cufft", "curand", "cusolver", "cusparse")

CAUSES = {
    "cudnn-version-mismatch": Cause(
        summary="The cuDNN that was loaded is not a version that the framework can use.",
        remarks=(WENT_ON_CPU,),
        example="cuDNN version incompatibility",
        signatures=(
            *phrases(
                "Loaded runtime CuDNN library ... compiled with",
                "cuDNN version incompatibility",
                "cuDNN version mismatch",
                "Outdated cuDNN installation found",
                "CUDNN_STATUS_VERSION_MISMATCH",
                "CUDNN_STATUS_SUBLIBRARY_VERSION_MISMATCH",
                "Sequence lengths for RNN are required from CUDNN 9",
                "libcudnn ... undefined symbol",
                "libcudnn ... : symbol _Z",
                "undefined symbol: cudnn",
                "Could not load symbol cudnn",
            ),
            *phrases("Outdated cuDNN installation found", rank=Rank.ON_CPU, vagueness=1),
        ),
        next_steps=(
            Tip(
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
        suspects_cudnn=True,
    ),
    "driver-mismatch": Cause(
        summary="The NVIDIA driver does not match the CUDA libraries in use.",
        remarks=(WENT_ON_CPU,),
        example="CUDA driver version is insufficient",
        signatures=(
            *phrases(
                "CUDA driver version is insufficient",
                "cudaErrorInsufficientDriver",
                "CUDA_ERROR_UNSUPPORTED_PTX_VERSION",
                "PTX was compiled with an unsupported toolchain",
                "The NVIDIA driver on your system is too old",
                "CUDNN_STATUS_NOT_SUPPORTED_INCOMPATIBLE_CUDA",
                "forward compatibility was attempted on non supported HW",
                "unsupported display driver / cuda driver combination",
            ),
            *phrases("Driver/library version mismatch", rank=Rank.WARNING),
            *phrases(
                "does not match DSO version",
                "CUDA_ERROR_SYSTEM_DRIVER_MISMATCH",
                "CUDA_ERROR_COMPAT_NOT_SUPPORTED_ON_DEVICE",
                "The NVIDIA driver on your system is too old",
                "forward compatibility was attempted on non supported HW",
                "unsupported display driver / cuda driver combination",
                rank=Rank.ON_CPU,
            ),
        ),
        next_steps=(
            _REBOOT.but_not("too old", "insufficient", "unsupported toolchain", "PTX_VERSION"),
            "Update the driver, or install a build of the framework for an older CUDA: "
            "`nvidia-smi` shows the newest CUDA version that the driver supports.",
            Tip(
                "In a container, take CUDA's `compat` folder off the library path.",
                when=("forward compatibility", "COMPAT_NOT_SUPPORTED", "driver combination"),
            ),
            _REBOOT,
            USE_CPU,
        ),
    ),
    "gpu-unsupported": Cause(
        summary="This build of the framework or of cuDNN has no code that runs on this GPU.",
        remarks=(WENT_ON_CPU.but_not("PyTorch", "Found GPU"),),
        example="no kernel image is available",
        signatures=(
            *phrases(
                "no kernel image is available",
                "CUDA_ERROR_NO_BINARY_FOR_GPU",
                "CUDA_ERROR_INVALID_PTX",
                "device kernel image is invalid",
                "CUDNN_STATUS_ARCH_MISMATCH",
                "CUDNN_STATUS_NOT_SUPPORTED_ARCH_MISMATCH",
                "CUBLAS_STATUS_ARCH_MISMATCH",
                "not compatible with devices with SM <",
                "error: invalid device function",
                "hipErrorNoBinaryForGpu",
                "is not defined for option 'gpu-name'",
                "ptxas does not support CC",
                "invalid value for --gpu-architecture",
            ),
            # TensorFlow launches a kernel even when its module could not be loaded for this GPU.
            *phrases(
                "cuLaunchKernel ... failed with 'CUDA_ERROR_INVALID_HANDLE'",
                rank=Rank.SYMPTOM,
            ),
            *phrases("not built with CUDA kernel binaries compatible with", rank=Rank.HINT),
            *phrases("Ignoring visible gpu device ... minimum required", rank=Rank.ON_CPU),
            *phrases(
                "is not compatible with the current PyTorch installation",
                "Found GPU ... which is of cuda capability",
                "Found GPU ... which is of compute capability",
                rank=Rank.NOTICE,
                explains=("cudnn-execution-failed", "cudnn-init-failed", "cublas-failed"),
            ),
        ),
        next_steps=(
            Tip(
                how={
                    TORCH: "Install the build for CUDA 12.6, which still runs on a V100, a P100 or "
                    "a GTX 10: `pip install --force-reinstall torch "
                    "--index-url https://download.pytorch.org/whl/cu126`."
                },
                when=_MAXWELL_TO_VOLTA,
                unless=_BLACKWELL,
            ),
            Tip(
                "The GPU is older than this build supports. Install an earlier release of the "
                "framework, or its build for an older CUDA.",
                when=_TOO_OLD,
                unless=_BLACKWELL,
            ),
            Tip(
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
        suspects_cudnn=None,
    ),
    "cuda-after-fork": Cause(
        summary="CUDA could not start. Usually the process was forked from one that had already "
        "used it.",
        example="Cannot re-initialize CUDA in forked subprocess",
        signatures=(
            *phrases("Cannot re-initialize CUDA in forked subprocess"),
            *phrases(
                "CUDA error: initialization error",
                "CUDA_ERROR_NOT_INITIALIZED: initialization error",
                rank=Rank.SYMPTOM,
            ),
        ),
        next_steps=(
            Tip(
                "Keep the GPU out of worker processes.",
                {
                    KERAS: "Pass `use_multiprocessing=False`, and import the framework only "
                    "after any fork.",
                    TORCH: "Let the dataset return CPU tensors, or pass `num_workers=0`.",
                },
            ),
            "Start workers with `spawn`, as in `multiprocessing.set_start_method('spawn')`.",
        ),
    ),
    "gpu-unavailable": Cause(
        summary="The framework could not open a GPU.",
        remarks=(WENT_ON_CPU,),
        example="No CUDA GPUs are available",
        signatures=(
            *phrases(
                "busy or unavailable",
                "CUDA_ERROR_DEVICE_UNAVAILABLE",
                "No CUDA GPUs are available",
                "No HIP GPUs are available",
                "Found no NVIDIA driver on your system",
                "Torch not compiled with CUDA enabled",
                "CUDA error: invalid device ordinal",
                "CUDA unknown error - this may be due to",
                "CUDA driver initialization failed",
                "Attempting to deserialize object on a CUDA device",
                "no platforms that are instances of gpu are present",
                "RuntimeError: Unknown backend gpu",
                "Unknown backend: 'gpu' requested",
                "Backend 'cuda' failed to initialize",
                "Backend 'cuda' is not in the list of known backends",
            ),
            *phrases(
                "RuntimeError: Unable to initialize backend 'cuda'",
                "Error: ... no CUDA-capable device is detected",
                "Unexpected error from cudaGetDeviceCount",
                rank=Rank.SYMPTOM,
            ),
            *phrases(
                "GPU support is not available on native Windows",
                "failed call to cuInit",
                "cuInit(0) failed",
                "CUDA initialization:",
                rank=Rank.ON_CPU,
                vagueness=1,
            ),
            *phrases(
                "CUDA-enabled jaxlib is not installed",
                "Falling back to cpu",
                "CUDA backend failed to initialize",
                "Jax plugin configuration error",
                "Could not find cuda drivers",
                "kernel driver does not appear to be running",
                "GPU available but not used",
                rank=Rank.ON_CPU,
                vagueness=2,
            ),
        ),
        next_steps=(
            Tip(
                "Run TensorFlow under WSL2: from 2.11 on, it has no GPU support on native "
                "Windows. Otherwise stay on `tensorflow<2.11`.",
                when=(_NATIVE_WINDOWS,),
            ),
            Tip(
                "Load the file with `torch.load(path, map_location='cpu')`.",
                when=("Attempting to deserialize",),
            ),
            Tip(
                "Ask for a GPU that exists: they are numbered from 0, among those in "
                "`CUDA_VISIBLE_DEVICES`.",
                when=("invalid device ordinal",),
            ),
            Tip(
                "Give the Lightning `Trainer` `accelerator='gpu'`.",
                when=("GPU available but not used",),
            ),
            _CUDA_BUILD.only(*_CPU_BUILD),
            Tip(
                "Reboot, or reload the driver with `sudo rmmod nvidia_uvm && sudo modprobe "
                "nvidia_uvm`. It is often left broken by a suspend or an update.",
                when=("CUDA unknown error", "CUDA_ERROR_UNKNOWN", "driver initialization failed"),
                unless=(Fact.NO_GPU,),
            ),
            Tip(
                "Check that `nvidia-smi` lists a GPU, and that `CUDA_VISIBLE_DEVICES` does not "
                "hide it. If it lists none, install the NVIDIA driver, start Docker with `--gpus "
                "all`, or choose a GPU runtime.",
                unless=_HELD,
            ),
            Tip(
                "Look in `nvidia-smi` for a process that holds the GPU in exclusive mode. If it "
                "is the notebook's own kernel, use `%%rnnprofile --in-process`.",
                when=_HELD,
            ),
            Tip(
                how={
                    TORCH: "To run with or without a GPU, choose the device with `'cuda' if "
                    "torch.cuda.is_available() else 'cpu'`."
                },
                unless=(*_HELD, Fact.WENT_ON),
            ),
            _CUDA_BUILD.but_not(*_HELD, _NATIVE_WINDOWS),
            Tip(
                "If the machine is not meant to have a GPU, ignore the warning.",
                when=(Fact.WENT_ON,),
            ),
            USE_CPU.but_not("not compiled with CUDA"),
        ),
    ),
    "missing-library": Cause(
        summary="A native library or tool that the framework needs could not be loaded.",
        remarks=(WENT_ON_CPU,),
        example="Could not locate zlibwapi.dll",
        signatures=(
            *phrases(
                "Please make sure ... is in your library path",
                "Unable to load cuDNN",
                "Unable to load cu ... Is it installed?",
                "Could not locate ... .dll",
                "Could not load library libcu",
                "Could not load library cudnn",
                "Unable to load any of {",
                "Invalid handle. Cannot load symbol",
                "CUDNN_STATUS_SUBLIBRARY_LOADING_FAILED",
                "CUDNN_STATUS_NOT_SUPPORTED_SUBLIBRARY_UNAVAILABLE",
                "RUNTIME_PREREQUISITE_MISSING",
                "libdevice is required by this HLO module",
                "libdevice not found at",
                "No PTX compilation provider is available",
                "cudaGetErrorString symbol not found",
                "Couldn't find a suitable version of ptxas",
                "nvrtc: error: failed to open",
                "ImportError: ... cannot open shared object file",
                "OSError: ... cannot open shared object file",
                "RuntimeError: Library libcu ... is not found",
                "ImportError: ... libcu ... undefined symbol",
                "ImportError: ... undefined symbol: nccl",
                "[WinError 126] ... Error loading",
                "error while loading shared libraries",
                "DLL load failed",
            ),
            *phrases("Failed to launch ptxas", "Couldn't invoke ptxas", rank=Rank.WARNING),
            *phrases(
                "not load dynamic library 'libcudnn",
                "not load dynamic library 'cudnn",
                rank=Rank.HINT,
                explains=("cudnn-init-failed",),
            ),
            *phrases("Can't find libdevice directory", rank=Rank.HINT),
            *phrases(
                "Cannot dlopen some",
                "Skipping registering GPU devices",
                "Unable to load cu ... Is it installed?",
                # cudart is left out, as TensorFlow looks for it on machines without a GPU too.
                *(
                    f"not load dynamic library '{prefix}{name}"
                    for prefix in ("lib", "")
                    for name in _LIBRARIES
                ),
                rank=Rank.ON_CPU,
                vagueness=1,
            ),
        ),
        next_steps=(
            Tip(
                "Copy the 64-bit `zlibwapi.dll` into CUDA's `bin` folder: cuDNN 8 for Windows "
                "needs it.",
                when=("zlibwapi",),
            ),
            Tip(
                "Set `XLA_FLAGS=--xla_gpu_cuda_data_dir=DIR`, where DIR holds `nvvm/libdevice`. "
                "The package `nvidia-cuda-nvcc-cu12` brings it.",
                when=("libdevice",),
            ),
            Tip(
                "Install `ptxas`, from the package `nvidia-cuda-nvcc-cu12`, and put it on `PATH`.",
                when=("ptxas", "PTX compilation provider"),
            ),
            Tip(
                "Install Microsoft's Visual C++ Redistributable, and check that Python is 64-bit.",
                when=("DLL load failed", "WinError 126"),
            ),
            STRAY_LIBRARIES.only("undefined symbol", "Is it installed?"),
            Tip(
                "Put the folders of the CUDA and cuDNN libraries on `LD_LIBRARY_PATH` before "
                "Jupyter starts. pip puts them in `site-packages/nvidia/*/lib`.",
                when=("libcu", "dlopen", "Skipping registering GPU"),
                unless=(Fact.WINDOWS, "undefined symbol"),
            ),
            Tip(
                "Install the file that the log names, and put its folder on `PATH` (Linux: "
                "`LD_LIBRARY_PATH`) before Jupyter starts.",
                when=(Fact.WINDOWS,),
            ),
            Tip(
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
        suspects_cudnn=None,
    ),
}
