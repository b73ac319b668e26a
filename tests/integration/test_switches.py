"""A framework's global switches hold on both sides of the guard, or the cell runs in the kernel."""

import pytest
from kernels import flavour_environ

from rnn_profiler_magic.exactness.obstacle import known_names
from rnn_profiler_magic.exactness.switch_calls import SETTER

pytestmark = pytest.mark.slow
# Each change, with an expression that is false before it and true after it.
TORCH = {
    "torch.set_num_threads(3)": "torch.get_num_threads() == 3",
    "torch.set_num_interop_threads(5)": "torch.get_num_interop_threads() == 5",
    "torch.set_warn_always(True)": "torch.is_warn_always_enabled()",
    "torch.autograd.set_multithreading_enabled(False)": "not torch.autograd.is_multithreading_enabled()",
    "torch.multiprocessing.set_start_method('spawn', True)": "torch.multiprocessing.get_start_method(True) == 'spawn'",
    "torch.multiprocessing.set_sharing_strategy('file_system')": "torch.multiprocessing.get_sharing_strategy() == 'file_system'",
    "torch.backends.mha.set_fastpath_enabled(False)": "not torch.backends.mha.get_fastpath_enabled()",
    "torch.set_float32_matmul_precision('medium')": "torch.get_float32_matmul_precision() == 'medium'",
    "torch.set_default_dtype(torch.float64)": "torch.ones(1).dtype == torch.float64",
    "torch.set_default_device('meta')": "torch.ones(1).is_meta",
    "torch.set_grad_enabled(False)": "not torch.is_grad_enabled()",
    "torch.use_deterministic_algorithms(True); torch.set_deterministic_debug_mode('warn')": "torch.get_deterministic_debug_mode() == 1",
    "torch.set_anomaly_enabled(True); torch.autograd.set_detect_anomaly(True, False)": "not torch.is_anomaly_check_nan_enabled()",
    "torch.set_flush_denormal(True)": "float('1e-323') * 1 == 0",
    "torch.set_printoptions(precision=2)": "'0.33,' in str(torch.tensor([1 / 3, 1], device='cpu'))",
    "torch.hub.set_dir('models')": "torch.hub.get_dir() == 'models'",
    "torch.set_autocast_enabled('cpu', True)": "torch.is_autocast_enabled('cpu')",
    "torch.set_autocast_dtype('cpu', torch.float16)": "torch.get_autocast_dtype('cpu') == torch.float16",
    "torch.set_autocast_cache_enabled(False)": "not torch.is_autocast_cache_enabled()",
    "torch.distributions.Distribution.set_default_validate_args(False)": "not torch.distributions.Normal._validate_args",
    "torch.set_rng_state(torch.Generator().manual_seed(7).get_state()); torch.cuda.set_rng_state_all([])": "torch.initial_seed() == 7",
    "torch.backends.mkldnn.enabled = False": "not torch.backends.mkldnn.enabled",
    "torch.backends.cudnn.benchmark = True": "torch.backends.cudnn.benchmark",
    "torch.backends.cudnn.allow_tf32 = False": "not torch.backends.cudnn.allow_tf32",
    "torch.backends.cuda.enable_flash_sdp(False)": "not torch.backends.cuda.flash_sdp_enabled()",
    "torch.backends.cuda.enable_math_sdp(False)": "not torch.backends.cuda.math_sdp_enabled()",
    "torch.backends.cuda.enable_cudnn_sdp(False)": "not torch.backends.cuda.cudnn_sdp_enabled()",
    "torch.backends.cuda.enable_mem_efficient_sdp(False)": "not torch.backends.cuda.mem_efficient_sdp_enabled()",
}
CPU = "tf.config.list_physical_devices('CPU')[0]"
TENSORFLOW = {
    "tf.config.threading.set_intra_op_parallelism_threads(3)": "tf.config.threading.get_intra_op_parallelism_threads() == 3",
    "tf.config.threading.set_inter_op_parallelism_threads(3)": "tf.config.threading.get_inter_op_parallelism_threads() == 3",
    "tf.config.experimental.enable_op_determinism()": "config.is_op_determinism_enabled()",
    "tf.config.experimental.enable_tensor_float_32_execution(False)": "not tf.config.experimental.tensor_float_32_execution_enabled()",
    "tf.config.optimizer.set_experimental_options({'remapping': False})": "'remapping' in tf.config.optimizer.get_experimental_options()",
    "tf.config.optimizer.set_jit(True)": "tf.config.optimizer.get_jit()",
    "tf.config.set_soft_device_placement(False)": "not tf.config.get_soft_device_placement()",
    "tf.debugging.set_log_device_placement(True)": "tf.debugging.get_log_device_placement()",
    "tf.debugging.enable_traceback_filtering(); tf.debugging.disable_traceback_filtering()": "not tf.debugging.is_traceback_filtering_enabled()",
    "tf.data.experimental.enable_debug_mode()": "debug_mode.DEBUG_MODE",
    "tf.autograph.set_verbosity(1)": "ag_logging.get_verbosity() == 1",
    f"tf.config.set_visible_devices([{CPU}]); tf.config.experimental.set_virtual_device_configuration({CPU}, [half]); tf.config.set_logical_device_configuration({CPU}, [half] * 2)": f"tf.config.get_logical_device_configuration({CPU}) == [half] * 2",
    "keras.utils.set_random_seed(1); tf.random.set_seed(7)": "tf.compat.v1.get_seed(1)[0] == 7",
    "tf.random.set_global_generator(tf.random.Generator.from_seed(7))": "getattr(stateful_random_ops.global_generator, 'state', [0])[0] == 7",
    "tf.summary.experimental.set_step(7)": "tf.summary.experimental.get_step() == 7",
    "keras.config.enable_unsafe_deserialization()": "serialization_lib.in_safe_mode() is False",
    "keras.utils.enable_interactive_logging(); keras.utils.disable_interactive_logging()": "not keras.utils.is_interactive_logging_enabled()",
    "keras.config.set_dtype_policy('float16'); keras.mixed_precision.set_global_policy('mixed_float16')": "keras.config.dtype_policy().name == 'mixed_float16'",
    "keras.config.set_floatx('float64')": "keras.config.floatx() == 'float64'",
    "keras.config.set_epsilon(0.5)": "keras.config.epsilon() == 0.5",
    "keras.config.set_image_data_format('channels_first')": "keras.config.image_data_format() == 'channels_first'",
}
IMPORTS = {
    "torch": "import torch",
    "tensorflow": """
import keras, tensorflow as tf
from keras.src.saving import serialization_lib
from tensorflow.python.autograph.utils import ag_logging
from tensorflow.python.data.ops import debug_mode
from tensorflow.python.framework import config
from tensorflow.python.ops import stateful_random_ops
half = tf.config.LogicalDeviceConfiguration()
""",
}


def test_each_switch_that_is_said_to_cross_is_tried():
    tried = set(SETTER.findall(" ".join([*TORCH, *TENSORFLOW])))
    # These need a GPU, so gpu/test_placement.py tries them.
    untried = set(known_names("carried_switches")) - tried
    assert untried == {"set_memory_growth", "set_device", "set_per_process_memory_fraction"}


@pytest.mark.parametrize(("package", "switches"), [("torch", TORCH), ("tensorflow", TENSORFLOW)])
def test_switches_come_back_from_one_cell_and_go_to_the_next(new_kernel, package, switches):
    kernel = new_kernel(**flavour_environ(f"keras3-{package}"))
    kernel.run(
        f"%load_ext rnn_profiler_magic\nfrom rnn_profiler_magic import last_run\n{IMPORTS[package]}"
    )
    holding = (
        "[" + ", ".join(f"*[{change!r}] * bool({test})" for change, test in switches.items()) + "]"
    )
    assert kernel.eval(holding) == []
    for cell in ("\n".join(switches), f"inside = {holding}"):
        reply = kernel.run(f"%%rnnprofile\n{cell}")
        assert kernel.eval("last_run().is_guarded, last_run().notes") == (True, []), reply.stderr
    assert kernel.eval(f"{holding}, inside") == (list(switches), list(switches))

    unknown = {
        "torch": "torch.jit.set_fusion_strategy([])",
        "tensorflow": "tf.debugging.enable_check_numerics()",
    }[package]
    assert "which must run in the kernel" in kernel.run(f"%%rnnprofile\n{unknown}").stderr
    assert "Not guarded" in kernel.run(f"%%rnnprofile\n{unknown.partition('.')[0]}.__name__").stderr
