import gc
import json
import shutil
import subprocess
import threading
import weakref
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from gpuslice import Buffer, File, Graph, InvalidError, Module, OutOfMemoryError, Runner, Stream, TaskError, read

KERNELS = Path(__file__).parents[2] / "crates/driver/src/cuda/kernels.ptx"
NAME = 'a "b" \\N <c> &amp; é'


def test_a_graph_on_any_vendor_streams_files_with_new_arguments(tmp_path):
    graph, mix, seen = Graph(), Module.load(KERNELS.read_bytes())["mix"], []
    source, target, salt = graph.file_parameter("in"), graph.file_parameter("out"), graph.scalar_parameter("salt")
    with graph.scope("work"):
        words, out = graph.temporary(8), graph.temporary("8B")
        graph.copy(words, source[2:10])
        graph.fill(out)
        task = graph.launch(mix, 2, (1, 1), out, read(words), read(words), salt)
        graph.copy(target[:8], out)
        graph.host(lambda *given: seen.append(given), 0.5, np.int64(4), after=[read(target)])
    assert (len(graph), sorted(graph.predecessors(task))) == (5, [0, 1])
    (tmp_path / "in").write_bytes(b".." + np.uint32([1, 2]).tobytes())
    with Runner(depth=3) as runner:
        for at in range(5):
            run = runner.submit(graph, {"in": File(tmp_path / "in"), "out": File(tmp_path / str(at), "w"), "salt": at})
    assert (run.done(), list(run.wait()), sorted(seen)) == (
        True,
        ["prepare", "launch", "drain"],
        [(0.5, 4)] * 5,
    )
    assert [np.fromfile(tmp_path / str(at), np.uint32).tolist() for at in range(5)] == [
        [12 + at, 24 + at] for at in range(5)
    ]


def test_a_run_waits_for_its_buffers_streams_and_keeps_its_arguments(driver):
    stream, graph, gate, runner, out = Stream(), Graph(), threading.Event(), Runner(), bytearray(4)
    buffer, given = Buffer(4, stream), np.zeros(4, np.uint8)
    graph.copy(out, buffer)
    graph.host(lambda _: gate.wait(), graph.parameter("x", 4))
    driver.fill_late(buffer, 7, stream)
    run, alive = runner.submit(graph, {"x": given}), weakref.ref(given)
    del given
    gc.collect()
    with pytest.raises(TimeoutError):
        run.wait(0.01)
    with pytest.raises(InvalidError, match="while a run has it"):
        graph.fill(buffer)
    assert alive() is not None
    gate.set()
    run.wait()
    assert (alive(), out, graph.fill(buffer)) == (None, b"\7" * 4, 2)


def test_failures_and_wrong_input_name_their_cause():
    def divide():
        return 1 / 0

    graph, runner, array = Graph(), Runner(), np.zeros(4)
    graph.host(divide)
    with pytest.raises(TaskError, match='"divide" failed') as caught:
        runner.submit(graph).wait()
    assert (caught.value.task, type(caught.value.__cause__)) == ("divide", ZeroDivisionError)
    with pytest.raises(InvalidError, match='timeline level "full" is none of'):
        runner.submit(graph, timeline="full")
    with pytest.raises(InvalidError, match="read-only"):
        graph.fill(b"abc")
    with pytest.raises(InvalidError, match="do not fit"):
        graph.region(array)[30:33]
    graph = Graph()
    graph.fill(graph.temporary("1TiB"), name="huge")
    with pytest.raises(OutOfMemoryError, match='"huge"'):
        runner.submit(graph).wait()
    graph.fill(buffer := Buffer(8))
    buffer.resize(4)
    with pytest.raises(InvalidError, match="moved or shrunk"):
        runner.submit(graph)


def test_runs_end_before_python_does(program):
    text = """
        import gpuslice, time
        graph, runner = gpuslice.Graph(), gpuslice.Runner()
        graph.host(lambda: (time.sleep(0.2), print("ran")))
        runner.submit(graph)
    """
    assert program(text) == "ran"


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder, graph, array = tmp_path_factory.mktemp("run"), Graph(), np.zeros((2, 3), np.float32)
    with graph.scope(NAME):
        graph.host(lambda it: it.fill(1.5), array, name=NAME, mark=True)
        graph.copy(graph.temporary(24), array)
    settings = {"timeline": " Phases", "dump": "marked", "dependencies": True, "scopes": True}
    Runner().submit(graph, prefix=f"{folder}/", **settings).wait()
    return folder


def test_numpy_opens_the_dump(files):
    entries = json.loads((files / "dump/manifest.json").read_text())
    arrays = {it["when"]: np.load(files / "dump" / it["file"]) for it in entries if it["name"] == NAME}
    assert (arrays["before"].tolist(), arrays["after"].tolist()) == ([[0] * 3] * 2, [[1.5] * 3] * 2)


@pytest.mark.parametrize(("name", "count"), [("graph.dot", 2), ("graph.scopes.dot", 1)])
def test_graphviz_draws_the_names_as_they_are(files, name, count):
    picture = ElementTree.fromstring(subprocess.check_output(["dot", "-Tsvg", files / name]))
    assert [it.text for it in picture.iterfind(".//{*}text")].count(NAME) == count


@pytest.mark.skipif(not shutil.which("trace_processor_shell"), reason="Perfetto's trace processor is not installed")
def test_perfetto_loads_the_timeline(files):
    (files / "query").write_text("select count(*) from slice where category in ('task', 'stage')")
    output = subprocess.check_output(
        ["trace_processor_shell", "-q", files / "query", files / "timeline.json"], text=True
    )
    assert output.split()[-1] == "6"


def test_a_graph_that_calls_its_owners_method_is_collected():
    class Owner:
        def __init__(self):
            self.graph = Graph()
            self.graph.host(self.step)

        def step(self):
            pass

    owner = Owner()
    run, seen = Runner().submit(owner.graph), weakref.ref(owner)
    run.wait()
    del owner
    gc.collect()
    assert seen() is None


def test_a_refused_argument_leaves_the_graph_fit_to_run():
    graph, out = Graph(), bytearray(2)
    with pytest.raises(InvalidError, match="no scalar parameter"):
        graph.host(print, graph.scalar_parameter("rate"))
    for _ in range(2):
        with pytest.raises(TypeError, match="bare address"):
            graph.fill(7)
    with pytest.raises(TypeError, match="Python objects"):
        graph.fill(np.zeros(2, [("number", "i8"), ("object", "O")]))
    graph.host(lambda value: out.__setitem__(0, value), 7, after=[np.zeros(1, [("O", "i8")])])
    Runner().submit(graph, {"rate": 1}).wait()
    assert out == b"\7\0"
