"""The programs of test_library.py for file IO. Each runs in a process of its own, in an empty folder."""

import ctypes
import gc
import json
import os
import sys
from pathlib import Path

import gpuslice
import torch
from gpuslice.safetensors import load_file, safe_open, save_file
from library_programs import CYCLES, GIB, MIB, raises, same
from safetensors import torch as reference

CARD = "cuda" if torch.cuda.is_available() else "cpu"


def bits(tensor):
    return tensor.reshape(-1).view(torch.uint8)


def noise(*shape, dtype=torch.uint8):
    return torch.randint(256, (*shape[:-1], shape[-1] * dtype.itemsize), dtype=torch.uint8, device=CARD).view(dtype)


def check_equal(ours, theirs):
    same(sorted(ours), sorted(theirs))
    for name, it in theirs.items():
        same((name, ours[name].dtype, ours[name].shape, ours[name].device), (name, it.dtype, it.shape, it.device))
        assert torch.equal(bits(ours[name]), bits(it)), name


def pad_header(path, remainder, modulus):
    """Writes the file again, with its data at that offset."""
    with open(path, "rb") as file, open("padded", "wb") as out:
        text = file.read(int.from_bytes(file.read(8), "little"))
        text += b" " * ((remainder - 8 - len(text)) % modulus)
        out.write(len(text).to_bytes(8, "little") + text)
        out.write(file.read())
    os.replace("padded", path)


def every_type_equals_the_reference():
    names = "uint8 int8 uint16 int16 uint32 int32 uint64 int64 float16 bfloat16 float32 float64 complex64 float8_e5m2"
    names += " float8_e4m3fn float8_e8m0fnu float8_e4m3fnuz float8_e5m2fnuz float4_e2m1fn_x2"
    tensors = {name: noise(5, 600, dtype=getattr(torch, name)) for name in names.split()}
    tensors |= {
        "bool": noise(9) > 127,
        "scalar": torch.tensor(2.0, device=CARD),
        "empty": torch.ones(0, 3, device=CARD),
    }
    save_file(tensors | {"on the host": torch.arange(3)}, "a")
    same(Path("a").read_bytes() == reference.save(tensors | {"on the host": torch.arange(3)}), True)
    for device in [CARD, "cpu"]:
        check_equal(load_file("a", device), reference.load_file("a", device))
    with safe_open("a", "pt", CARD) as file:
        for index in [1, -1, (..., slice(300, 600)), (slice(3, 1),), (slice(None, None, 2), 7), (None, [0, 2])]:
            wanted = [name for name in names.split() if not isinstance(index, tuple) or name in ("float32", "int8")]
            check_equal(
                {it: file.get_slice(it)[index] for it in wanted}, {it: tensors[it][index].contiguous() for it in wanted}
            )
        with raises(IndexError, "out of bounds"):
            file.get_slice("int8")[5]
    for bad, kind, words in [
        (tensors["int8"].T, ValueError, "contiguous"),
        (tensors["uint8"][1], RuntimeError, "share"),
    ]:
        with raises(kind, words):
            save_file(tensors | {"bad": bad}, "a")
    with raises(ValueError, "sparse"):
        save_file({"bad": torch.eye(2).to_sparse()}, "a")


def unaligned_data_gives_aligned_tensors():
    tensors = {"a": torch.randn(64, 64, device=CARD), "b": torch.randn(64, 64, device=CARD).bfloat16()}
    for remainder in [1, 2]:
        save_file(tensors, "a")
        pad_header("a", remainder, 4)
        loaded = load_file("a", CARD)
        same([it.data_ptr() % 64 for it in loaded.values()], [0, 0])
        check_equal({name: it @ it for name, it in loaded.items()}, {name: it @ it for name, it in tensors.items()})


def a_large_file_loads_in_a_slice_that_it_just_fits():
    save_file({str(at): noise(300 * MIB + 3) for at in range(8)}, "a")
    pad_header("a", 8, 4096)
    torch.cuda.empty_cache()
    free = torch.cuda.mem_get_info()[0]
    ballast = torch.empty(free - 8 * 302 * MIB - 48 * MIB, dtype=torch.uint8, device="cuda")
    loaded = load_file("a", "cuda")
    del ballast
    for name, tensor in reference.load_file("a").items():
        assert torch.equal(loaded.pop(name).cpu(), tensor), name


def shards_leave_nothing_behind():
    os.environ |= {"RANK": "1", "LOCAL_RANK": "1"}
    levels = []
    for shard in "abc":
        save_file({f"{shard}{at}": noise(32 * MIB) for at in range(8)}, shard)
    for shard in "abc":
        tensors = load_file(shard, "cuda")
        same({it.device.index for it in tensors.values()}, {torch.cuda.current_device()})
        tensors.popitem()
        same(torch.cuda.memory_allocated(), 7 * 32 * MIB)
        del tensors
        gc.collect()
        resident = int(Path("/proc/self/statm").read_text().split()[1]) * 4096
        levels.append((torch.cuda.memory_allocated(), len(os.listdir("/proc/self/fd")), resident))
    assert all(it[:2] == (0, levels[0][1]) and it[2] < levels[0][2] + 64 * MIB for it in levels), levels


def arrays_of_each_library_wait_for_their_streams():
    import cupy

    file, expected = gpuslice.File("a", "w+"), noise(3 * MIB)
    with torch.cuda.stream(torch.cuda.Stream()):
        tensor = torch.zeros_like(expected)
        torch.cuda._sleep(CYCLES)
        file.write(tensor.copy_(expected))
    with cupy.cuda.Stream(non_blocking=True) as stream:
        array = cupy.zeros(3 * MIB, cupy.uint8)
        with torch.cuda.stream(torch.cuda.ExternalStream(stream.ptr)):
            torch.cuda._sleep(CYCLES)
        array.fill(1)
        file.read(array)
        same(array.tobytes() == expected.cpu().numpy().tobytes(), True)
    with raises(gpuslice.InvalidError, "has 10"):
        file.read(tensor[:10], 11)
    with raises(BufferError, "contiguous"):
        file.read(array[::2])
    stream, rows = torch.cuda.Stream(), torch.zeros(3, MIB, dtype=torch.uint8, device="cuda")
    stream.wait_stream(torch.cuda.current_stream())
    queued = [file.read_on(stream, row, file_offset=at * MIB) for at, row in enumerate(rows)]
    with torch.cuda.stream(stream):
        same((torch.equal(rows.flatten(), expected), [it.result() for it in queued]), (True, [MIB] * 3))
    save_file({"a": array}, "b")
    same(load_file("b", 0, framework="cupy")["a"].tobytes() == array.tobytes(), True)
    same(load_file("b", framework="flax")["a"].tobytes() == array.tobytes(), True)


def transformers_loads_through_us():
    import transformers

    config = transformers.LlamaConfig(
        hidden_size=256, intermediate_size=512, num_hidden_layers=2, num_attention_heads=4
    )
    model = transformers.LlamaForCausalLM(config)
    model.save_pretrained("model", max_shard_size="20MB")
    check_equal(load_file("model"), model.state_dict())
    gpuslice.safetensors.install()
    for dtype in [torch.float32, torch.bfloat16]:
        before = sum(gpuslice.file_traffic().values())
        loaded = transformers.LlamaForCausalLM.from_pretrained("model", device_map=CARD, dtype=dtype)
        check_equal(loaded.state_dict(), {name: it.to(CARD, dtype) for name, it in model.state_dict().items()})
        assert sum(gpuslice.file_traffic().values()) - before >= sum(it.nbytes for it in model.parameters())


def moved_by_drop_in():
    count = ctypes.CDLL("libcufile.so.0").gpuslice_bytes_moved
    count.restype = ctypes.c_uint64
    return count()


def torch_gds_on_the_drop_in():
    source = noise(2 * GIB + 4097)
    target, file = torch.zeros_like(source), torch.cuda.gds.GdsFile("a", os.O_CREAT | os.O_RDWR)
    torch.cuda.gds.gds_register_buffer(source.untyped_storage())
    file.save_storage(source.untyped_storage(), 3)
    file.load_storage(target.untyped_storage(), 3)
    torch.cuda.gds.gds_deregister_buffer(source.untyped_storage())
    same((torch.equal(source, target), moved_by_drop_in()), (True, 2 * source.nbytes))


def kvikio_on_the_drop_in():
    Path("cufile.json").write_text(json.dumps({}))
    os.environ |= {"KVIKIO_COMPAT_MODE": "OFF", "KVIKIO_GDS_THRESHOLD": "0", "CUFILE_ENV_PATH_JSON": "cufile.json"}
    import cupy
    import kvikio

    source = cupy.asarray(noise(20 * MIB + 5))
    target, stream = cupy.zeros_like(source), cupy.cuda.Stream()
    cupy.cuda.Device().synchronize()
    with kvikio.CuFile("a", "w") as file:
        same(file.write(source), source.size)
    with kvikio.CuFile("a") as file:
        same(file.pread(target[:100]).get(), 100)
        same(file.raw_read_async(target[100:], stream.ptr, file_offset=100).check_bytes_done(), source.size - 100)
    same((bool((source == target).all()), moved_by_drop_in()), (True, 2 * source.size))


def cuda_python_on_the_drop_in():
    from cuda.bindings import cufile

    class Description(ctypes.Structure):
        _fields_ = [("kind", ctypes.c_int), ("fd", ctypes.c_long), ("operations", ctypes.c_void_p)]

    source = noise(MIB)
    target, description = torch.zeros_like(source), Description(1, os.open("a", os.O_CREAT | os.O_RDWR | os.O_DIRECT))
    cufile.driver_open()
    cufile.set_stats_level(1)
    handle = cufile.handle_register(ctypes.addressof(description))
    cufile.buf_register(source.data_ptr(), MIB, 0)
    cufile.write(handle, source.data_ptr(), MIB, 0, 0)
    cufile.read(handle, target.data_ptr(), MIB - 5, 5, 5)
    with raises(cufile.cuFileError, "ALREADY_REGISTERED"):
        cufile.buf_register(source.data_ptr(), MIB, 0)
    words = (ctypes.c_uint64 * 128)()
    cufile.get_stats_l1(ctypes.addressof(words))
    cufile.handle_deregister(handle)
    cufile.driver_close()
    same((torch.equal(source[5:], target[5:]), moved_by_drop_in(), words[12:14]), (True, 2 * MIB - 5, [MIB - 5, MIB]))


if __name__ == "__main__":
    globals()[sys.argv[1]]()
