"""`carina.inspect`: what a source or compiled file is, and what it needs."""

from collections import Counter
from collections.abc import Sequence
from typing import Final, NamedTuple

from carina.errors import InvalidConfig, Unsupported
from carina.formats.compiled import CompiledFile, recorded_system
from carina.formats.disk import FilePath, ModelSource, model_bytes, model_name, naming
from carina.formats.sniff import model_format
from carina.report.build import decode_calls, report_of_file, tensor_info, uses_fast_scratch
from carina.report.json_format import from_json, to_json
from carina.report.model import Report, TensorInfo
from carina.runtime.loading import load
from carina.targets.accelerators import DEFAULT_ACCELERATOR, Accelerator, accelerator_named
from carina.targets.configs import load_target
from carina.targets.configs_arm import built_in_sections

_FORMAT: Final = "carina-inspection"
_VERSION: Final = 1


class OperatorCount(NamedTuple):
    kind: str
    uses: int


class Inspection(NamedTuple):
    name: str
    container: str  # tflite, tosa or npz
    file_bytes: int
    producer: str
    accelerator: str | None  # What it was compiled for; None for a source.
    inputs: tuple[TensorInfo, ...]
    outputs: tuple[TensorInfo, ...]
    variables: tuple[TensorInfo, ...]
    subgraphs: int
    operator_counts: tuple[OperatorCount, ...]  # The commonest first.
    signatures: tuple[str, ...]
    metadata: tuple[str, ...]
    report: Report | None  # A source's is that of a trial compile.
    refusal: str | None = None  # Why that compile failed.

    def to_json(self) -> str:
        return to_json(self, _FORMAT, _VERSION)

    @staticmethod
    def from_json(text: str | bytes) -> "Inspection":
        return from_json(Inspection, text, _FORMAT, _VERSION)


def inspect(
    model: ModelSource,
    accelerator: str | None = None,
    *,
    system_config: str | None = None,
    memory_mode: str | None = None,
    config: FilePath | Sequence[FilePath] = (),
) -> Inspection:
    """A compiled file names its own accelerator. A source is compiled for `accelerator`, unchecked, for its figures."""
    name, report, refusal = model_name(model), None, None
    with naming(model):
        data = model_bytes(model)
        file = load(data)
        if file.accelerator is not None:
            if accelerator and accelerator_named(accelerator) != file.accelerator:
                raise InvalidConfig(f"the model was compiled for {file.accelerator.name}, not for {accelerator}")
            report = _compiled_report(name, file, file.accelerator, len(data), system_config, memory_mode, config)
        else:
            from carina.api import compile  # A compiled file needs no compiler.

            try:
                report = compile(
                    data,
                    accelerator or DEFAULT_ACCELERATOR,
                    system_config=system_config,
                    memory_mode=memory_mode,
                    config=config,
                    verify=False,
                ).report._replace(name=name)
            except Unsupported as error:
                refusal = str(error)
    subgraphs = file.model.subgraphs
    main = subgraphs[0]
    kinds = Counter(operator.kind for subgraph in subgraphs for operator in subgraph.operators)
    # Vela lists a variable again for each write to it.
    variables = {tensor.name: tensor for subgraph in subgraphs for tensor in subgraph.tensors if tensor.is_variable}
    return Inspection(
        name,
        model_format(data),
        len(data),
        file.model.description,
        file.accelerator.name if file.accelerator else None,
        tuple(tensor_info(main.tensors[number]) for number in main.inputs),
        tuple(tensor_info(main.tensors[number]) for number in main.outputs),
        tuple(map(tensor_info, variables.values())),
        len(subgraphs),
        tuple(OperatorCount(*entry) for entry in kinds.most_common()),
        tuple(signature.key for signature in file.model.signatures),
        tuple(entry.name for entry in file.model.metadata),
        report,
        refusal,
    )


def _compiled_report(
    name: str,
    file: CompiledFile,
    accelerator: Accelerator,
    file_bytes: int,
    system_config: str | None,
    memory_mode: str | None,
    config: FilePath | Sequence[FilePath],
) -> Report:
    streams = decode_calls(file)
    assumed = not (system_config or config)
    if not config:
        known = built_in_sections()
        recorded_config, recorded_mode = recorded_system(file.model)
        if assumed and f"System_Config.{recorded_config}" in known:
            system_config, assumed = recorded_config, False
        if memory_mode is None and f"Memory_Mode.{recorded_mode}" in known:
            memory_mode = recorded_mode
        elif memory_mode is None:
            memory_mode = "Dedicated_Sram" if uses_fast_scratch(list(streams.values())) else "Shared_Sram"
        if assumed and accelerator.product == "u55" and memory_mode.lower().startswith("dedicated"):
            system_config = "Ethos_U65_Mid_End"  # None of Arm's for the U55 has DRAM.
    target = load_target(accelerator.name, system_config, memory_mode, config)
    report = report_of_file(name, file, file_bytes, streams, target)
    if not assumed:
        return report
    warning = f"the file does not describe its board, so the latency assumes {report.system_config}"
    return report._replace(warnings=(f"{warning}; --config and --system-config choose another",))
