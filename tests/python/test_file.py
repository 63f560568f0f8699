import os

import gpuslice
import numpy as np
import pytest
from gpuslice import Buffer, File, InvalidError, Stream


@pytest.fixture
def path(tmp_path):
    (tmp_path / "data").write_bytes(b"0123456789")
    return tmp_path / "data"


def test_a_file_on_any_vendor_in_every_form(path):
    buffer, stream, before = Buffer.from_host(b"......"), Stream(), gpuslice.file_traffic()["page_cache"]
    with File(path, "r+") as file:
        assert (file.read(buffer, file_offset=8), file.read(buffer.ptr + 1, 1, 3, 1)) == (2, 1)
        assert file.read_many([(buffer, 1, 4, 3), (buffer, None, 5, 5)]) == [1, 1]
        assert file.write_later(buffer, file_offset=10).result() == 6
        host = np.zeros(4, np.uint8)
        queued = [file.write_on(stream, buffer, 2, 16), file.read_on(stream, host, file_offset=15)]
        assert file.write_many([(b"ab", None, 0)]) == [2]
    assert ([it.result() for it in queued], host.tobytes()) == ([2, 3], b"589\0")
    assert (path.read_bytes(), gpuslice.file_traffic()["page_cache"] - before) == (b"ab234567898934.589", 18)


def test_io_waits_for_the_buffers_stream_and_holds_the_buffer(path, driver):
    stream = Stream()
    buffer, file = Buffer(4, stream), File(path, "w")
    driver.fill_late(buffer, ord("a"), stream)
    future = file.write_later(buffer)
    assert not future.done()
    with pytest.raises(TimeoutError):
        future.result(0.001)
    with pytest.raises(BufferError, match="cannot move"):
        buffer.resize(1000)
    del future
    buffer.resize(1000)
    assert path.read_bytes() == b"aaaa"


def test_bad_requests_name_their_cause_and_touch_nothing(path):
    buffer, file = Buffer.from_host(b"...."), File(path, " RB")
    for arguments, kind, words in [
        ((buffer, 5), InvalidError, "has 4"),
        ((buffer, 1, 0, 4), InvalidError, "has 4"),
        ((buffer, 1, -1), InvalidError, "-1"),
        ((buffer, "10%"), InvalidError, "part of a card"),
        ((buffer.ptr,), InvalidError, "needs a size"),
        ((b"abc",), BufferError, "read-only"),
        ((np.zeros((2, 2))[:, 0],), BufferError, "contiguous"),
        ((np.array([None]),), TypeError, "objects"),
        (([1],), TypeError, "no address"),
    ]:
        with pytest.raises(kind, match=words):
            file.read(*arguments)
    with pytest.raises(InvalidError, match="in request 1"):
        file.read_many([(buffer, 0, 0), (buffer, 9, 0)])
    with pytest.raises(OSError, match="read-only file"):
        file.write(buffer)
    with pytest.raises(FileNotFoundError):
        File(path.with_name("absent"))
    with pytest.raises(InvalidError, match="mode"):
        File(path, "a")
    file.close()
    with pytest.raises(InvalidError, match="closed"):
        file.read(buffer)
    assert (buffer.tobytes(), path.read_bytes()) == (b"....", b"0123456789")


def test_a_descriptor_keeps_its_position_and_a_closed_one_is_named(path):
    descriptor = os.open(path, os.O_RDWR | os.O_APPEND)
    os.lseek(descriptor, 3, os.SEEK_SET)
    File(descriptor).write(b"x")
    assert (os.lseek(descriptor, 0, os.SEEK_CUR), path.read_bytes()) == (3, b"x123456789")
    os.close(descriptor)
    with pytest.raises(OSError, match="Bad file descriptor"):
        File(descriptor)


def test_a_process_exits_cleanly_with_files_open_and_io_under_way(path, program):
    text = f"""
        import gpuslice
        file, buffer, stream = gpuslice.File({str(path)!r}, "w+"), gpuslice.Buffer("32MiB"), gpuslice.Stream()
        print(file.write(buffer))
        kept = [file.read_later(buffer), file.read_on(stream, buffer), file.write_later(buffer, file_offset="32MiB")]
    """
    assert {(program(text), path.stat().st_size) for _ in range(5)} == {(str(32 << 20), 64 << 20)}


def test_a_forked_child_reads_to_host_memory(path, program):
    text = f"""
        import gpuslice, os, warnings
        warnings.simplefilter("ignore")
        file, data = gpuslice.File({str(path)!r}), bytearray(4)
        file.read_later(gpuslice.Buffer(4)).result()
        os._exit(file.read_later(data).result(10)) if os.fork() == 0 else print(os.waitstatus_to_exitcode(os.wait()[1]))
    """
    assert program(text) == "4"


def test_a_forked_child_does_not_wait_for_its_parents_io(path, program):
    text = f"""
        import gpuslice, os, warnings
        warnings.simplefilter("ignore")
        file, buffer = gpuslice.File({str(path)!r}, "r+"), gpuslice.Buffer("32MiB")
        file.write(buffer)
        futures = [file.read_later(buffer) for _ in range(50)]
        if os.fork() == 0:
            try:
                futures[-1].result(10)
            except gpuslice.Error as error:
                print(error, flush=True)
            os._exit(0)
        os.wait()
    """
    assert "its parent started" in program(text)
