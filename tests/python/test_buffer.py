import copy
import ctypes
import os
import pickle

import gpuslice
import numpy
import pytest
from gpuslice import Buffer, Stream, StreamPool, mr, residency


def live():
    return mr.default_pool(0).usage().live


def test_a_buffer_holds_its_block_until_it_is_dropped():
    buffer = Buffer("1KiB")
    assert (len(buffer), live(), buffer.resource, buffer.ptr % 256) == (1024, 1024, mr.default_pool(), 0)
    del buffer
    assert (live(), Buffer(0).ptr, Buffer(0).tobytes()) == (0, 0, b"")


def test_bytes_come_back_by_every_route():
    data = numpy.arange(6, dtype="u2").reshape(2, 3)
    buffer, out = Buffer.from_host(data, Stream()), bytearray(4)
    for other in (buffer, buffer.copy(), copy.deepcopy(buffer), pickle.loads(pickle.dumps(buffer))):
        assert (other.tobytes(), other.ptr == buffer.ptr) == (data.tobytes(), other is buffer)
    buffer.copy_from_host(b"ab", 9)
    buffer.resize("4MiB")
    buffer.copy_to_host(out, 8)
    assert out == b"\4ab\0"


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: Buffer(-1), ValueError, "size of -1"),
        (lambda: Buffer(1 << 64), ValueError, "size of 18446744073709551616"),
        (lambda: Buffer((1 << 64) - 1), MemoryError, "out of memory"),
        (lambda: Buffer("17GiB"), gpuslice.OutOfMemoryError, "17GiB was asked for.* of 16GiB"),
        (lambda: Buffer("8"), gpuslice.InvalidError, '"8" has no unit'),
        (lambda: Buffer(1.5), TypeError, "float"),
        (lambda: Buffer(1, card=2), gpuslice.NoCardError, "no card 2; this process sees 2"),
        (lambda: Buffer(1, Stream(1), card=0), ValueError, "stream is of card 1, not of card 0"),
        (lambda: Buffer(1, resource=mr.Direct(), card=1), ValueError, "of card 1, not of card 0"),
        (lambda: Buffer(1, "fast"), TypeError, "__cuda_stream__"),
        (lambda: Buffer(4).copy_from_host(b"abc", 2), ValueError, "3 bytes at offset 2"),
        (lambda: Buffer(4).copy_to_host(b"abcd"), BufferError, "cannot be written"),
        (lambda: Buffer.from_host(numpy.zeros(8)[::2]), BufferError, "contiguous"),
        (lambda: Buffer(4).__dlpack__(dl_device=(1, 0)), BufferError, r"\(2, 0\), not \(1, 0\)"),
        (lambda: residency("text"), TypeError, "no address"),
        (lambda: StreamPool(0), ValueError, "1 to 65536 streams, not 0"),
    ],
)
def test_bad_input_names_the_cause(call, error, words):
    with pytest.raises(error, match=words):
        call()
    assert len(Buffer(1)) == 1


def test_a_stream_chooses_the_card_and_is_kept_alive():
    class Foreign:
        def __init__(self):
            self.__cuda_stream__ = Stream().__cuda_stream__

    buffers = [Buffer.from_host(b"x", stream) for stream in (Stream(1), Foreign(), StreamPool(2).get())]
    assert [(it.card, it.tobytes()) for it in buffers] == [(1, b"x"), (0, b"x"), (0, b"x")]
    streams = StreamPool(2)
    assert streams.get().handle == streams.get(2).handle != streams.get().handle


def test_streams_wait_for_each_other(driver):
    first, second, third = Stream(), Stream(), Stream()
    buffer = Buffer.from_host(b"\0", first)
    driver.fill_late(buffer, 1, first)
    buffer.set_stream(second)
    assert (buffer.tobytes(), buffer.stream) == (b"\1", second)
    driver.fill_late(buffer, 2, third)
    second.wait_for(third)
    assert buffer.tobytes() == b"\2"


@pytest.mark.parametrize("told_by", ["record_use", "dlpack"])
def test_a_block_is_not_reused_under_another_stream(driver, told_by):
    other, buffer = Stream(), Buffer(256)
    buffer.record_use(other) if told_by == "record_use" else buffer.__dlpack__(stream=other.handle)
    driver.fill_late(buffer, 1, other)
    del buffer
    later = Buffer.from_host(bytes(256))
    other.synchronize()
    assert later.tobytes() == bytes(256)


@pytest.mark.parametrize(
    ("max_version", "name", "start"), [(None, b"dltensor", 0), ((1, 2), b"dltensor_versioned", 32)]
)
def test_a_capsule_orders_its_consumer_and_owns_the_buffer(driver, max_version, name, start):
    own, consumer = Stream(), Stream()
    buffer = Buffer.from_host(bytes(5), own)
    driver.fill_late(buffer, 7, own)
    capsule = buffer.__dlpack__(stream=consumer.handle, max_version=max_version)
    del buffer
    opened = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    tensor = opened(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, name) + start
    data, device, _, shape = (ctypes.c_uint64 * 4).from_address(tensor)
    assert (device, ctypes.c_int64.from_address(shape).value, live()) == (2, 5, 5)
    assert driver.read(data, 5, consumer) == b"\7" * 5
    del capsule
    assert live() == 0


def test_numpy_takes_pinned_memory_by_dlpack(driver):
    stream, counting = Stream(), mr.Statistics(mr.Direct("pinned"))
    buffer = Buffer.from_host(bytes(3), stream, counting)
    driver.fill_late(buffer, 9, stream)
    array = numpy.from_dlpack(buffer)
    assert array.tolist() == [9, 9, 9]
    assert array.ctypes.data == buffer.ptr != numpy.from_dlpack(buffer, copy=True).ctypes.data
    del buffer
    assert counting.counters().current_bytes == 3
    del array
    assert counting.counters().current_bytes == 0


def test_the_array_interface_names_the_stream_and_pins_the_block():
    stream = Stream()
    buffer = Buffer(3, stream)
    expected = {"version": 3, "shape": (3,), "typestr": "|u1", "strides": None, "data": (buffer.ptr, False)}
    assert buffer.__cuda_array_interface__ == expected | {"stream": stream.handle}
    assert Buffer(3).__cuda_array_interface__["stream"] == 1
    with pytest.raises(BufferError, match="lent"):
        buffer.resize(4)


def test_residency_takes_addresses_and_objects():
    def facts(memory):
        found = residency(memory)
        return found.kind, found.card, found.on_host, found.on_device

    device, managed = Buffer(8, card=1), Buffer(8, resource=mr.Direct("managed"))
    assert facts(device) == facts(device.ptr + 7) == ("device", 1, False, True)
    assert facts(managed) == ("managed", 0, True, True)
    assert facts(numpy.zeros(8)) == facts(bytearray(8)) == ("pageable", None, True, False)


def test_only_managed_memory_is_prefetched(program):
    text = """
        from gpuslice import *
        Buffer(8).prefetch()
        Buffer(8, resource=mr.Prefetching(mr.Direct()))
        try:
            Buffer(8, resource=mr.Direct("managed")).prefetch()
        except DriverError as error:
            print(error)
    """
    assert "cuMemPrefetchAsync_v2" in program(text, GPUSLICE_SIM_FAULTS="cuMemPrefetchAsync_v2=999")


def test_a_buffer_on_any_vendor():
    buffer = Buffer.from_host(b"abc", Stream(1))
    assert (buffer.tobytes(), residency(buffer).card, mr.default_pool(1).usage().live) == (b"abc", 1, 3)
    if (vendor := os.environ["GPUSLICE_SIM_VENDOR"]) == "cann":
        with pytest.raises(BufferError, match="no device type"):
            buffer.__dlpack__()
    else:
        assert buffer.__dlpack_device__() == ({"cuda": 2, "hip": 10}[vendor], 1)
