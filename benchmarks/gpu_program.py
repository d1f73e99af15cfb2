"""Compiling for an NVIDIA GPU, present or not, and counting what the compiled program does.

Import this before JAX. Without a GPU, XLA compiles for the description of an H100 below.
"""

import importlib.util
import math
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

# The driver makes this file.
HAS_GPU = Path("/dev/nvidiactl").exists()
if not HAS_GPU:
    # With no CUDA runtime to ask, XLA has to be told where the assembler is.
    (nvcc,) = importlib.util.find_spec("nvidia.cuda_nvcc").submodule_search_locations
    os.environ["JAX_PLATFORMS"] = "cpu"
    os.environ["XLA_FLAGS"] = f"{os.environ.get('XLA_FLAGS', '')} --xla_gpu_cuda_data_dir={nvcc}"

import jax  # noqa: E402
from jax.experimental.topologies import get_topology_desc  # noqa: E402

# The SXM5 model, in the fields of XLA's `GpuDeviceInfoProto`.
H100 = {
    "core_count": 132,
    "fpus_per_core": 128,
    "clock_rate_ghz": 1.98,
    "memory_bandwidth": 3_352_320_000_000,
    "device_memory_size": 84_942_979_072,
    "l2_cache_size": 50 * 2**20,
    "threads_per_warp": 32,
    "threads_per_block_limit": 1024,
    "threads_per_core_limit": 2048,
    "registers_per_block_limit": 2**16,
    "registers_per_core_limit": 2**16,
    "shared_memory_per_block": 48 * 2**10,
    "shared_memory_per_block_optin": 227 * 2**10,
    "shared_memory_per_core": 228 * 2**10,
    "block_dim_limit_x": 2**31 - 1,
    "block_dim_limit_y": 2**16 - 1,
    "block_dim_limit_z": 2**16 - 1,
}
# These only give a buffer a name.
NOT_KERNELS = ("parameter", "constant", "tuple", "get-tuple-element", "bitcast")


class Counts(NamedTuple):
    """What a compiled program does.

    Attributes:
        kernels: How many are launched.
        traffic: The bytes of each kernel's inputs and outputs, over those of the whole program's.
        intensity: XLA's count of arithmetic operations, recomputation included, for each such byte.
        loops: How many `while` loops there are, whose kernels the other counts would miss.
    """

    kernels: int
    traffic: float
    intensity: float
    loops: int


class Instruction(NamedTuple):
    size: int
    opcode: str
    operands: set[str]


def gpu() -> Any:
    if HAS_GPU:
        return jax.devices("cuda")[0]
    fields = " ".join(f"{name}: {value}" for name, value in H100.items())
    config = (
        f"gpu_device_info {{ {fields} cuda_compute_capability {{ major: 9 }} }} "
        'platform_name: "CUDA" device_description_str: "H100" dnn_version_info { major: 9 }'
    )
    return get_topology_desc(platform="cuda", target_config=config, topology="1x1x1").devices[0]


def compile_for(device: Any, fn: Callable[..., Any], *arguments: Any) -> jax.stages.Compiled:
    place = jax.sharding.SingleDeviceSharding(device)
    types = jax.tree.map(
        lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=place), arguments
    )
    return jax.jit(fn).lower(*types).compile()


def count(compiled: jax.stages.Compiled) -> Counts:
    text, memory = compiled.as_text(), compiled.memory_analysis()
    program = parse(text.split("\nENTRY ")[1])
    kernels = [x for x in program.values() if x.opcode not in NOT_KERNELS]
    moved = sum(x.size + sum(program[name].size for name in x.operands) for x in kernels)
    least = memory.argument_size_in_bytes + memory.output_size_in_bytes
    operations = compiled.cost_analysis().get("flops", 0)
    return Counts(len(kernels), moved / least, operations / moved, text.count(" while("))


def parse(computation: str) -> dict[str, Instruction]:
    """The instructions of one computation in XLA's text, by name."""
    lines = re.finditer(r"(%[\w.-]+) = (.+?) ([a-z][a-z-]*)\(([^)]*)\)", computation)
    return {
        name: Instruction(size_of(shape), opcode, set(re.findall(r"%[\w.-]+", operands)))
        for name, shape, opcode, operands in (line.groups() for line in lines)
    }


def size_of(shape: str) -> int:
    """The bytes of a shape such as `f32[8,3]{1,0}`, or of a tuple of them. A `pred` takes one."""
    arrays = re.findall(r"\b[a-z]+(\d*)\[([\d,]*)\]", shape)
    return sum(
        int(bits or 8) // 8 * math.prod(map(int, re.findall(r"\d+", dims))) for bits, dims in arrays
    )
