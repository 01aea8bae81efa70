import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import carina
from carina.formats.tflite import read_model
from tests.support import small_models
from tests.support.oracle import Oracle
from tests.support.shared import model_paths, needs_shared
from tests.support.tflm_npu import least_arena, loads, needs_tflm

STRICT = ["-std=c99", "-Wall", "-Wextra", "-pedantic", "-Werror"]
STUBS = Path(__file__).with_name("firmware_stubs")
MODELS = {
    "hostile names": lambda: small_models.classifier(small_models.HOSTILE_NAME),
    "float edges": small_models.float_edges,
    "two segments": small_models.two_segments,
    "state": small_models.recurrent,
}


def exported(folder, data, section=None, **options):
    compiled = carina.compile(data, verify=False, **options)
    firmware = carina.export(compiled, name="net", section=section)
    firmware.save(folder)
    return compiled, firmware


def run(folder, *command):
    done = subprocess.run(command, cwd=folder, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout


def c_program(folder, body, *sources):
    (folder / "main.c").write_text(f'#include <stdio.h>\n#include "net.h"\n{body}\n')
    run(folder, "gcc", "-std=c99", f"-I{STUBS}", "main.c", *sources, "-o", "main")
    return run(folder, "./main")


@pytest.mark.parametrize(
    "compiler", [["gcc"], ["arm-none-eabi-gcc", "-mcpu=cortex-m55", "-mthumb"]], ids=["gcc", "arm"]
)
@pytest.mark.parametrize("model", ["hostile names", "float edges"])
def test_each_c_file_compiles_alone(tmp_path, model, compiler):
    if not shutil.which(compiler[0]):
        pytest.skip(f"{compiler[0]} is not installed")
    exported(tmp_path, MODELS[model](), section="nn_model")
    assert sorted(path.name for path in tmp_path.glob("*.c")) == ["net_model.c", "net_test.c"]
    run(tmp_path, *compiler, *STRICT, "-c", "net_model.c", "net_test.c")
    assert b"nn_model\0" in (tmp_path / "net_model.o").read_bytes()


def test_the_array_equals_the_file_and_the_header_describes_it(tmp_path):
    compiled, _ = exported(tmp_path, MODELS["hostile names"]())
    body = """int main(void) {
        int shape[NET_INPUT0_RANK] = NET_INPUT0_SHAPE;
        printf("%d %d %.9g %d|%s|", (int)((uintptr_t)net_model % 16), shape[3], NET_INPUT0_SCALE, NET_INPUT0_ZERO_POINT,
               NET_INPUT0_NAME);
        return fwrite(net_model, 1, NET_MODEL_BYTES, stdout) == 0;
    }"""
    image = compiled.report.inputs[0]
    expected = f"0 3 {image.scales[0]:.9g} {image.zero_points[0]}|{small_models.HOSTILE_NAME}|".encode()
    assert c_program(tmp_path, body, "net_model.c") == expected + compiled.data


@pytest.mark.parametrize("model", MODELS)
def test_the_test_vector_is_the_oracles(tmp_path, model):
    oracle = Oracle(MODELS[model]())
    exported(tmp_path, oracle.data)
    body = "char x[NET_INPUT0_BYTES]; int main(void) { net_test_fill_input(0, x); fwrite(x, 1, sizeof x, stdout); }"
    (output,) = oracle.run([np.frombuffer(c_program(tmp_path, body, "net_test.c"), oracle.inputs[0].dtype)])
    assert len(np.unique(output)) > 2
    body = f"""NET_OUTPUT0_TYPE y[] = {{{", ".join(map(repr, output.ravel().tolist()))}}};
    void count(void) {{ printf("%zu", net_test_count_errors(0, y)); }}
    int main(void) {{ count(); y[1] += 1; count(); }}"""
    assert c_program(tmp_path, body, "net_test.c") == b"01"


@pytest.mark.parametrize("separate", [False, True])
def test_the_raw_driver_call_passes_the_regions(tmp_path, separate):
    compiled, _ = exported(tmp_path, small_models.recurrent(), output_format="raw", separate_io_regions=separate)
    run(tmp_path, "gcc", *STRICT, f"-I{STUBS}", "-c", "net_model.c", "net_test.c", "net_driver.c")
    body = """#include "ethosu_driver.h"
    static uint8_t arena[NET_ARENA_BYTES], inputs[4096], outputs[4096];
    struct ethosu_driver *ethosu_reserve_driver(void) { return (struct ethosu_driver *)arena; }
    void ethosu_release_driver(struct ethosu_driver *driver) {}
    int ethosu_invoke_v3(struct ethosu_driver *driver, const void *payload, const int size, uint64_t *const bases,
                         const size_t *sizes, const int count, void *user) {
        printf("%d", count);
        fwrite(payload, 1, size, stdout);
        for (int i = 0; i < count; i++) fwrite((void *)(uintptr_t)bases[i], 1, sizes[i], stdout);
        return 0;
    }
    int main(void) { struct net_memory memory = {arena, NULL, inputs, outputs}; return net_self_test(&memory) != 1; }"""
    seen = c_program(tmp_path, body, "net_model.o", "net_test.o", "net_driver.o")
    compiled.save(tmp_path / "m.npz")
    arrays = np.load(tmp_path / "m.npz")
    start = b"%d" % (5 if separate else 3) + arrays["cmd_data"].tobytes() + arrays["weight_data"].tobytes()
    assert seen.startswith(start)
    regions = seen[len(start) + (arrays["scratch_size"] if separate else 0) :]
    test_input = re.search(r"test_input0\[\] = \{([^}]*)", (tmp_path / "net_test.c").read_text())[1]
    assert regions[arrays["input_offset"][0] :].startswith(bytes.fromhex(re.sub("0x|,", "", test_input)))


def methods(firmware):
    return re.findall(r"resolver\.(Add\w+)\(\)", firmware.files["net_tflm.cc"])


def test_the_resolver_lists_exactly_the_operators_used(tmp_path):
    _, firmware = exported(tmp_path, small_models.two_segments())
    assert methods(firmware) == ["AddDequantize", "AddL2Normalization", "AddQuantize", "AddEthosU"]
    assert (
        "MicroMutableOpResolver<4>" in firmware.files["net_tflm.h"] and "Resource" not in firmware.files["net_tflm.cc"]
    )


def test_an_operator_that_tflm_lacks_is_left_to_the_user(tmp_path):
    _, firmware = exported(tmp_path, small_models.with_custom_operator("*/ Mine\\"))
    assert "no kernel for */ Mine" in firmware.warnings[0] and "no self-test" in firmware.warnings[1]
    assert "net_add_own_operators" in firmware.files["net_tflm.cc"] and "*/ Mine" not in firmware.files["net_tflm.h"]


def test_resource_variables_on_the_cpu_are_set_up(tmp_path):
    _, firmware = exported(tmp_path, small_models.streaming(), ignore_ops="READ_VARIABLE")
    assert "MicroResourceVariables::Create(allocator, 1)" in firmware.files["net_tflm.cc"]


@pytest.mark.skipif(not shutil.which("g++"), reason="g++ is not installed")
@pytest.mark.parametrize("ignored", ["", "READ_VARIABLE"])
def test_the_set_up_is_valid_cpp(tmp_path, ignored):
    exported(tmp_path, small_models.streaming(), ignore_ops=ignored)
    run(tmp_path, "g++", "-std=c++11", "-Wall", "-Wextra", "-Werror", f"-I{STUBS}", "-c", "net_tflm.cc")
    assert b"net_self_test" in (tmp_path / "net_tflm.o").read_bytes()


@pytest.mark.skipif(not shutil.which("cmake"), reason="cmake is not installed")
def test_the_cmake_file_builds(tmp_path):
    exported(tmp_path / "a b", small_models.classifier(), output_format="raw")
    (tmp_path / "main.c").write_text('#include "net.h"\nint size = NET_ARENA_BYTES;\n')
    (tmp_path / "CMakeLists.txt").write_text(
        'cmake_minimum_required(VERSION 3.15)\nproject(f C)\ninclude("a b/net.cmake")\nadd_library(f main.c)\n'
        f'target_include_directories(f PRIVATE "{STUBS}")\ntarget_link_libraries(f PRIVATE net)\n'
    )
    run(tmp_path, "cmake", "-B", "build")
    run(tmp_path, "cmake", "--build", "build")
    assert len(list(tmp_path.glob("build/**/net_*.o"))) == 3


def test_names_come_from_the_file(tmp_path):
    carina.compile(small_models.classifier()).save(tmp_path / "3 Wake-Word_vela.tflite")
    assert "model_3_wake_word.h" in carina.export(tmp_path / "3 Wake-Word_vela.tflite").files
    with pytest.raises(carina.CarinaError, match="cannot start a C name"):
        carina.export(tmp_path / "3 Wake-Word_vela.tflite", name="../x")


def check_arena(compiled):
    firmware = carina.export(compiled, name="net")
    stated = firmware.arena_bytes
    if any("no kernel" in warning for warning in firmware.warnings) or not loads(compiled.data, 4 * stated + 2**20):
        pytest.skip("TFLite Micro cannot load the model")
    least = least_arena(compiled.data, stated)
    assert least is not None and stated - least <= max(4096, least / 10)
    kinds = {operator.kind for each in read_model(compiled.data).subgraphs for operator in each.operators}
    assert len(methods(firmware)) == len(kinds)


@needs_tflm
@pytest.mark.parametrize("ignored", ["", "CONV_2D,UNIDIRECTIONAL_SEQUENCE_LSTM"])
@pytest.mark.parametrize("model", MODELS)
def test_the_stated_arena_is_enough_and_close(model, ignored):
    check_arena(carina.compile(MODELS[model](), verify=False, ignore_ops=ignored))


@needs_tflm
@needs_shared
@pytest.mark.exhaustive
@pytest.mark.parametrize("accelerator", ["ethos-u55-128", "ethos-u65-256"])
@pytest.mark.parametrize("path", model_paths("real") + model_paths("made"), ids=lambda path: path.stem)
def test_the_stated_arena_on_the_corpus(path, accelerator):
    check_arena(carina.compile(path, accelerator, verify=False))
