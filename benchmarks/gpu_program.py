"""Compiling for an H100 that is not there, and counting what the compiled program does.

Import this before JAX.
"""

import importlib.util
import math
import operator
import os
import re
from collections.abc import Callable
from typing import Any, NamedTuple

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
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
# These only choose which element of an operand is read.
SAME_ELEMENT = (*NOT_KERNELS, "broadcast", "reshape", "transpose", "copy", "iota")
OTHER_ELEMENT = ("gather", "slice", "dynamic-slice", "concatenate", "pad", "reverse", "reduce")


class Counts(NamedTuple):
    """What a compiled program does.

    Attributes:
        kernels: How many are launched.
        traffic: The bytes of each kernel's inputs and outputs, over those of the whole program's.
        intensity: An estimate of the arithmetic operations, recomputation included, for each such
            byte. An H100 can do about ten in the time that it takes to move one.
        loops: How many `while` loops there are, whose kernels the other counts would miss.
    """

    kernels: int
    traffic: float
    intensity: float
    loops: int


class Instruction(NamedTuple):
    size: int
    elements: int
    opcode: str
    operands: list[str]
    attributes: str


def gpu() -> Any:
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
    bodies = dict(re.findall(r"^(ENTRY|%\S+) .*?\{\n(.*?)^\}", text, re.MULTILINE | re.DOTALL))
    program = parse(bodies["ENTRY"])
    kernels = [x for x in program.values() if x.opcode not in NOT_KERNELS]
    moved = sum(x.size + sum(program[name].size for name in set(x.operands)) for x in kernels)
    least = memory.argument_size_in_bytes + memory.output_size_in_bytes
    fused = (re.search(r"calls=(%[\w.-]+)", x.attributes) for x in kernels)
    work = sum(operations(parse(bodies[name[1]])) for name in fused if name)
    return Counts(len(kernels), moved / least, work / moved, text.count(" while("))


def operations(kernel: dict[str, Instruction]) -> float:
    """A thread computes a value once for each different element of it that the thread reads."""
    *_, (root, last) = kernel.items()
    evaluations, pending = {}, [(root, (), last.elements)]
    while pending:
        name, route, times = pending.pop()
        if (name, route) in evaluations:
            continue
        own = kernel[name]
        evaluations[name, route] = 0 if own.opcode in SAME_ELEMENT + OTHER_ELEMENT else times
        if own.opcode in OTHER_ELEMENT:
            route = (*route, own.attributes.split(", metadata")[0], *own.operands[1:])
        for operand in own.operands:
            reads_each_once = own.opcode in ("concatenate", "reduce", "tuple")
            share = kernel[operand].elements / max(own.elements, 1) if reads_each_once else 1
            pending.append((operand, route, times * share))
    return sum(evaluations.values())


def parse(computation: str) -> dict[str, Instruction]:
    """The instructions of one computation in XLA's text, by name. The last is its result."""
    lines = re.findall(r"(%[\w.-]+) = (.+?) ([a-z][a-z0-9-]*)\(([^)]*)\)(.*)", computation)
    return {
        name: Instruction(*measure(shape), opcode, re.findall(r"%[\w.-]+", operands), attributes)
        for name, shape, opcode, operands, attributes in lines
    }


def measure(shape: str) -> tuple[int, int]:
    """The bytes of a shape such as `f32[8,3]{1,0}`, or of a tuple; and the most elements in one."""
    arrays = re.findall(r"\b[a-z]+(\d*)\[([\d,]*)\]", shape)
    counts = [math.prod(map(int, re.findall(r"\d+", dims))) for _, dims in arrays]
    widths = [int(bits or 8) // 8 for bits, _ in arrays]
    return sum(map(operator.mul, widths, counts)), max(counts, default=0)
