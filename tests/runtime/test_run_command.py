import os

import numpy as np
import pytest

import carina
from carina.cli.main import main
from carina.runtime import batch
from carina.runtime.quantisation import dequantise
from carina.runtime.samples import sample
from tests.runtime import models

COUNT = 12


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def prepared(make):
    """Saves the model as m.tflite. Gives a stack of samples for each input, and one of results for the first output."""
    with open("m.tflite", "wb") as file:
        file.write(make())
    interpreter = carina.Interpreter("m.tflite")
    samples = [sample(interpreter.inputs, seed=seed) for seed in range(COUNT)]
    return [np.array(column) for column in zip(*samples)], np.array([interpreter.run(each)[0] for each in samples])


def run(*arguments):
    assert main(["run", "m.tflite", *arguments]) == 0
    return np.load("output/m_output0.npy")


def save_folder(x, folder="in"):
    os.makedirs(folder)
    for number, each in enumerate(x):
        np.save(f"{folder}/clip{number}.npy", each)
    for stray in ("._clip0.npy", "notes.txt"):
        open(f"{folder}/{stray}", "w").close()


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("x.npy", np.save),
        ("x.npy", lambda name, x: np.save(name, x[:, 0])),
        ("x.npy", lambda name, x: np.save(name, np.asfortranarray(x))),
        ("x.npz", np.savez),
        ("x.npz", lambda name, x: np.savez_compressed(name, labels=np.arange(COUNT), data=x)),
        ("x.npz", lambda name, x: np.savez(name, other=0, image=x)),
        ("X.BIN", lambda name, x: x.tofile(name)),
        ("in", lambda name, x: save_folder(x)),
    ],
)
def test_every_form_of_input_gives_the_same_outputs(name, save):
    (x,), expected = prepared(models.classifier)
    save(name, x)
    assert np.array_equal(run(name), expected)


def test_one_sample_keeps_its_shape_and_real_numbers_convert(capsys):
    (x,), expected = prepared(models.classifier)
    interpreter = carina.Interpreter("m.tflite")
    np.save("x.npy", dequantise(x[0], interpreter.inputs[0]).astype(">f8"))
    found = run("x.npy", "--quantise", "--dequantise", "--tensor", "image", "--profile")
    assert np.array_equal(found, dequantise(expected[0], interpreter.outputs[0]))
    assert np.allclose(np.load("output/m_tensor0.npy"), np.load("x.npy"))
    assert "cpu       operator 7, SOFTMAX" in capsys.readouterr().out
    assert run().shape == (1, 5)


def test_several_inputs_come_from_files_folders_or_one_archive():
    (a, b), expected = prepared(models.two_inputs)
    np.save("a.npy", a), b.tofile("b.bin"), np.savez("named.npz", b=b, a=a), np.savez("ordered.npz", a, b)
    save_folder(a, "as"), save_folder(b, "bs")
    for arguments in (["a.npy", "b.bin"], ["named.npz"], ["ordered.npz"], ["as", "bs"]):
        assert np.array_equal(run(*arguments), expected)


def test_state_carries_over_unless_reset(capsys):
    (x,), expected = prepared(models.recurrent)
    np.save("x.npy", x)
    assert np.array_equal(run("x.npy"), expected)
    assert "--reset" in capsys.readouterr().out
    assert np.array_equal(run("x.npy", "--reset"), [carina.Interpreter("m.tflite").run(each)[0] for each in x])


def test_worker_processes_keep_the_order(monkeypatch):
    (x,), expected = prepared(models.classifier)
    np.save("x.npy", x)
    monkeypatch.setattr(batch, "_WORTH_PROCESSES_SECONDS", 0)
    monkeypatch.setattr(batch, "_CHUNK_SECONDS", 0)
    assert np.array_equal(run("x.npy", "--jobs", "2"), expected)


def write_text(text):
    with open("labels.txt", "w", encoding="utf-8", newline="") as file:
        file.write(text)
    return "labels.txt"


@pytest.mark.parametrize(
    "save",
    [
        lambda labels: write_text("".join(f"{label}\n" for label in labels)),
        lambda labels: write_text("\ufefflabel\r\n" + "".join(f"{label}\r\n\r\n" for label in labels)),
        lambda labels: np.savetxt("labels.txt", labels) or "labels.txt",
        lambda labels: write_text("file,class\n" + "".join(f"d/clip{n}.wav,{labels[n]}\n" for n in range(COUNT)[::-1])),
        lambda labels: write_text("".join(f'"clip{n}";{label};\n' for n, label in enumerate(labels))),
        lambda labels: write_text("".join(f"{label:.1E}\tclip{n}.npy\n" for n, label in enumerate(labels))),
        lambda labels: np.save("in/labels.npy", labels) or "in/labels.npy",
        lambda labels: np.savez("l.npz", x=0, labels=np.eye(5)[labels]) or "l.npz",
    ],
)
def test_labels_give_the_accuracy(save, capsys):
    (x,), expected = prepared(models.classifier)
    save_folder(x)
    labels = expected.argmax(-1).ravel()
    labels[:3] = (labels[:3] + 1) % 5
    run("in", "--labels", save(labels))
    assert "Accuracy: 75.00% (9 of 12)" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("prepare", "arguments", "message"),
    [
        (lambda x: np.save("y.npy", x[..., :2]), ["y.npy"], "must be int8[1, 12, 12, 3]"),
        (lambda x: np.save("y.npy", x.astype("uint8")), ["y.npy"], "y.npy holds uint8[12, 1, 12, 12, 3]"),
        (lambda x: np.save("y.npy", x.astype("float32")), ["y.npy"], "add --quantise"),
        (lambda x: np.save("y.npy", np.array([{}])), ["y.npy"], "holds object[1]"),
        (lambda x: x.ravel()[:-1].tofile("y.bin"), ["y.bin"], "takes 432 for each sample"),
        (lambda x: x.tofile("y.npy"), ["y.npy"], "y.npy is not a valid .npy file"),
        (lambda x: os.truncate("x.npy", 999), ["x.npy"], "cut short"),
        (lambda x: np.savez("y.npz", p=x, q=x), ["y.npz"], "holds 'p', 'q', but the model takes 'image'"),
        (lambda x: os.mkdir("empty"), ["empty"], "has no .npy"),
        (lambda x: None, ["absent.npy"], "cannot read absent.npy"),
        (lambda x: None, ["m.tflite"], "is not a .npy"),
        (lambda x: write_text("1\n2\n"), ["x.npy", "--labels", "labels.txt"], "2 labels, but there are 12"),
        (lambda x: write_text("7\n" * COUNT), ["x.npy", "--labels", "labels.txt"], "classes are 0 to 4"),
        (lambda x: write_text("cat\ndog\n"), ["x.npy", "--labels", "labels.txt"], "line 2 of labels.txt"),
        (lambda x: None, ["x.npy", "--tensor", "nothing"], "no tensor 'nothing'"),
        (lambda x: None, ["x.npy", "--output-dir", "x.npy"], "cannot write to x.npy"),
        (lambda x: np.save("m_output0.npy", x), ["m_output0.npy", "-o", "."], "would be overwritten"),
    ],
)
def test_bad_input_is_refused_and_nothing_is_written(prepare, arguments, message, capsys):
    (x,), _ = prepared(models.classifier)
    np.save("x.npy", x)
    prepare(x)
    assert main(["run", "m.tflite", *arguments]) == 1
    assert message in capsys.readouterr().err
    assert not os.path.isdir("output") or not os.listdir("output")
