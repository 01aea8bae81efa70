import numpy as np
import pytest

import carina
from carina.cli.main import main
from carina.errors import InvalidModel, VerificationFailed
from carina.formats.compiled import OFFSETS_METADATA, read_compiled
from carina.formats.payload import write_payload
from carina.formats.tflite import read_model
from carina.formats.tflite_writer import write_model
from carina.program.commands import Job, Wait
from carina.runtime.samples import sample
from carina.targets.family import npu_for
from tests.runtime import models
from tests.support.tflite_builder import Net


def with_tensor(file, number, **changes):
    model = read_model(file)
    tensors = list(model.subgraphs[0].tensors)
    tensors[number] = tensors[number]._replace(**changes)
    return write_model(model._replace(subgraphs=(model.subgraphs[0]._replace(tensors=tuple(tensors)),)))


def with_commands(compiled, change):
    file = read_compiled(compiled.data)
    payload = file.calls[0, 0].payload
    npu = npu_for(payload.accelerator)
    stream = write_payload(payload._replace(words=npu.encode(change(list(npu.decode(payload.words).commands)))[0]))
    number = file.model.subgraphs[0].operators[0].inputs[0]
    return with_tensor(compiled.data, number, stored=memoryview(stream), data=None, shape=(len(stream),))


def changing_job(which, change):
    def apply(commands):
        index = [i for i, command in enumerate(commands) if isinstance(command, Job)][which]
        return [*commands[:index], change(commands[index]), *commands[index + 1 :]]

    return apply


@pytest.fixture(scope="module")
def pair():
    source = models.classifier()
    return source, carina.compile(source, "ethos-u55-128")


@pytest.mark.parametrize("make", models.ALL)
def test_our_files_pass(make):
    result = carina.verify(make(), carina.compile(make()))
    assert result.runs >= 5 and result.tensors >= 1 and result.streams >= 1 and not result.unproven


def test_raw_files_and_integer_edges_pass():
    net = Net()
    source = net.build(net.dequantize(net.conv(net.quantize(net.input((1, 5, 5, 2), "float32"), "int8"), 4)))
    assert carina.verify(source, carina.compile(source, integer_io=True, output_format="raw")).streams == 1


def test_reencoding_a_stream_does_no_damage(pair):
    assert carina.verify(pair[0], with_commands(pair[1], lambda commands: commands)).streams == 1


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda commands: [each for each in commands if not isinstance(each, Wait)], "needs DMA_WAIT"),
        (lambda commands: [c._replace(blockdep=3) if isinstance(c, Job) else c for c in commands], "BLOCKDEP is 3"),
        (
            changing_job(1, lambda job: job._replace(input=job.input._replace(address=job.input.address + 16))),
            "differs",
        ),
        (changing_job(0, lambda job: job._replace(output=job.output._replace(address=1 << 24))), "hazard"),
        (changing_job(0, lambda job: job._replace(block=job.block._replace(rows=32, columns=64))), "hazard"),
        (changing_job(0, lambda job: job._replace(arithmetic=job.arithmetic._replace(output_zero=9))), "differs"),
    ],
    ids=["dropped wait", "raised BLOCKDEP", "moved address", "outside", "oversized block", "changed zero point"],
)
def test_a_damaged_stream_fails(pair, change, message):
    with pytest.raises(VerificationFailed, match=message):
        carina.verify(pair[0], with_commands(pair[1], change))


def test_a_changed_scale_fails(pair):
    file = read_compiled(pair[1].data)
    call = file.calls[0, 0]
    first = next(
        each for each in npu_for(file.accelerator).decode(call.payload.words).commands if not isinstance(each, Wait)
    )
    constants = bytearray(call.constants)
    start = first.scales[0].start if isinstance(first, Job) else first.source.start
    constants[start + 8] ^= 0x10  # A record is five bytes of bias, then four of multiplier.
    number = file.model.subgraphs[0].operators[0].inputs[1]
    with pytest.raises(VerificationFailed, match="first source operator that differs is operator 0, CONV_2D"):
        carina.verify(pair[0], with_tensor(pair[1].data, number, stored=memoryview(constants), data=None))


@pytest.mark.parametrize("optimise", ["Performance", "Size"])
@pytest.mark.parametrize("position", [0, 1, 2, 4, 6])
def test_the_first_differing_operator_is_named(position, optimise):
    source = models.classifier()
    subgraph = read_model(source).subgraphs[0]
    operator = subgraph.operators[position]
    bias = subgraph.tensors[operator.inputs[2]]
    other = with_tensor(source, operator.inputs[2], data=bias.data + np.int32(900), stored=None)
    with pytest.raises(VerificationFailed, match=f"that differs is operator {position}, {operator.kind} "):
        carina.verify(source, carina.compile(other, optimise=optimise))


def test_a_plan_that_overwrites_a_live_tensor_fails():
    source = models.with_float_middle()
    file = read_compiled(carina.compile(source).data)
    operators, offsets = file.model.subgraphs[0].operators, list(file.offsets[0])
    offsets[operators[2].outputs[0]] = offsets[operators[0].outputs[0]]
    plan = np.array([0, 1, len(offsets), *offsets], "<i4").tobytes()
    metadata = tuple(m._replace(data=plan) if m.name == OFFSETS_METADATA else m for m in file.model.metadata)
    with pytest.raises(VerificationFailed, match="differs"):
        carina.verify(source, write_model(file.model._replace(metadata=metadata)))


def test_generated_indices_stay_in_range():
    net = Net()
    table = net.random_constant((5, 8), net.like(net.tensor((1,), "int8", 0.1)))
    source = net.build(net.dense(net.op("GATHER", [table, net.input((3,), "int32")], (3, 8)), 4))
    assert carina.verify(source, carina.compile(source)).runs >= 5


def test_noise_stands_in_for_a_custom_operator():
    def make(seed):
        net = Net(seed)
        x = net.dense(net.input((1, 4), scale=0.1, zero=0), 4)
        return net.build(net.dense(net.emit("CUSTOM", [x], [net.like(x)], custom="secret")[0], 4))

    assert "operator 1, secret" in carina.verify(make(0), carina.compile(make(0))).stand_ins[0]
    with pytest.raises(VerificationFailed, match="differs is operator 0"):
        carina.verify(make(0), carina.compile(make(1)))


def test_the_wrong_pair_of_files_is_explained(pair):
    source, compiled = pair
    with pytest.raises(InvalidModel, match="give the source first"):
        carina.verify(compiled, source)
    with pytest.raises(InvalidModel, match="has not been compiled"):
        carina.verify(source, source)
    with pytest.raises(VerificationFailed, match="not made from this source"):
        carina.verify(models.two_inputs(), compiled)


def test_the_command_takes_inputs_and_sets_the_status(pair, tmp_path, capsys):
    inputs = [sample(carina.Interpreter(pair[0]).inputs, seed=seed)[0] for seed in range(3)]
    assert carina.verify(*pair, inputs).runs == 3
    assert carina.verify(*pair, inputs[0]).runs == 1
    source, good, bad, stack = (str(tmp_path / name) for name in ("a.tflite", "b.tflite", "c.tflite", "x.npy"))
    (tmp_path / "a.tflite").write_bytes(pair[0])
    pair[1].save(good)
    carina.compile(models.classifier(seed=1)).save(bad)
    np.save(stack, inputs)
    assert main(["verify", source, good, stack]) == 0
    assert "exact on 3 inputs; no hazards in 1 stream" in capsys.readouterr().out
    assert main(["verify", source, bad, stack]) == 1
    assert "error[verify]: the compiled model differs from its source on input 0" in capsys.readouterr().err
