"""Times Carina's weight encoder beside Vela's `mlw_codec`, on one core, and compares their sizes.

    python benchmarks/weight_encoder.py MODEL.tflite...

Both order and compress every convolution and fully connected layer, whole, for an Ethos-U55-128.
"""

import sys
import time
from collections.abc import Callable
from pathlib import Path
from statistics import geometric_mean

import numpy as np
from ethosu import mlw_codec

from carina.formats.tflite import read_model
from carina.numerics.types import INT8, Array
from carina.numerics.window import Axis, Window
from carina.program.arithmetic import Arithmetic, Operation
from carina.program.commands import Block, FeatureMap, Job, Layout
from carina.targets.u55.config import CONFIGS
from carina.targets.u55.streams import encode_weights
from carina.weights.estimate import estimated_bytes

CONFIG = CONFIGS["ethos-u55-128"]
BLOCK_CHANNELS = 32


def layers(path: Path) -> list[tuple[Job, Array]]:
    found = []
    for subgraph in read_model(path.read_bytes()).subgraphs:
        for operator in subgraph.operators:
            if operator.kind not in ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED"):
                continue
            tensor = subgraph.tensors[operator.inputs[1]]
            if tensor.data is None or tensor.quantisation is None:
                continue
            weights = tensor.data.astype(np.int16) - int(tensor.quantisation.zero_points[0])
            depthwise = operator.kind == "DEPTHWISE_CONV_2D"
            if weights.ndim == 2:
                weights = weights[:, None, None, :]
            weights = np.ascontiguousarray(weights.transpose(3, 1, 2, 0) if depthwise else weights)
            outputs, rows, columns, inputs = weights.shape
            source, target = (FeatureMap(1, 0, (1, 1, c), INT8, Layout.NHWC, 0, 0, 0) for c in (inputs, outputs))
            block = Block(2, 2, BLOCK_CHANNELS, part_kernel=not depthwise and inputs <= 16 and rows * columns > 1)
            operation = Operation.DEPTHWISE if depthwise else Operation.CONV
            job = Job(operation, source, target, Arithmetic(-128, 127), block, window=Window(Axis(rows), Axis(columns)))
            found.append((job, weights))
    return found


def vela_bytes(job: Job, weights: Array) -> float:
    depthwise = job.operation is Operation.DEPTHWISE
    return len(mlw_codec.reorder_encode(8, 8, weights, BLOCK_CHANNELS, depthwise, job.block.part_kernel, 8, 8, 8)[0])


ENCODERS: dict[str, Callable[[Job, Array], float]] = {
    "Vela": vela_bytes,
    "effort 0": lambda job, weights: len(encode_weights(job, weights, CONFIG, 0)[0]),
    "effort 1": lambda job, weights: len(encode_weights(job, weights, CONFIG, 1)[0]),
    "estimate": lambda job, weights: estimated_bytes(weights),
}


def main(paths: list[Path]) -> None:
    print(f"{'bytes, M weights/s':32}", *(f"{name:>16}" for name in ENCODERS))
    seconds, ratios, total = dict.fromkeys(ENCODERS, 0.0), {name: list[float]() for name in ENCODERS}, 0
    for path in paths:
        if not (model := layers(path)):
            continue
        count = sum(weights.size for _, weights in model)
        total += count
        sizes, cells = {}, []
        for name, encoder in ENCODERS.items():
            started = time.process_time()
            sizes[name] = sum(encoder(job, weights) for job, weights in model)
            taken = time.process_time() - started
            seconds[name] += taken
            ratios[name].append(sizes["Vela"] / sizes[name])
            cells.append(f"{sizes[name]:>10,.0f}{count / taken / 1e6:>6.0f}")
        print(f"{path.stem[:32]:32}", *cells)
    summary = (f"{geometric_mean(ratios[name]):>9.3f}x{total / seconds[name] / 1e6:>6.0f}" for name in ENCODERS)
    print(f"{'smaller by (geomean), overall':32}", *summary)


if __name__ == "__main__":
    main([Path(argument) for argument in sys.argv[1:]])
