"""With NumPy's arrays. tests/gpu has PyTorch's, on the card."""

import json
import os
import random

import ml_dtypes
import numpy as np
import pytest
import safetensors
import safetensors.numpy as reference
from gpuslice import InvalidError
from gpuslice.safetensors import load_file, safe_open, save_file

TYPES = "bool uint8 int8 uint16 int16 uint32 int32 uint64 int64 float16 float32 float64 complex64".split()  # noqa: SIM905


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.safetensors"


def load(path, **options):
    return load_file(path, framework="np", **options)


def essence(tensors):
    return {name: (it.dtype, it.shape, it.tobytes()) for name, it in tensors.items()}


def by_hand(path, header, data=b"", padding=0):
    text = json.dumps(header).encode() + b" " * padding
    path.write_bytes(len(text).to_bytes(8, "little") + text + data)


def entry(dtype, shape, start, stop):
    return {"dtype": dtype, "shape": shape, "data_offsets": [start, stop]}


def test_files_equal_the_reference_packages_byte_for_byte(path):
    tensors = {it: (np.arange(700) % 97).astype(it).reshape(7, 100) for it in TYPES}
    tensors |= {"scalar": np.array(1.5), "empty": np.zeros((0, 3)), 'a "name"\n': np.ones(1, ">i4")}
    save_file(tensors, path, {"format": "np"})
    assert path.read_bytes() == reference.save(tensors, {"format": "np"})
    assert essence(load(path)) == essence(reference.load_file(path))
    with safe_open(path, "numpy") as ours, safetensors.safe_open(path, "numpy") as theirs:
        assert (ours.keys(), ours.metadata()) == (theirs.keys(), theirs.metadata())
    with pytest.raises(InvalidError, match="closed"):
        ours.keys()


def test_types_that_numpy_lacks_and_a_header_of_any_length(path):
    header = {"b": entry("BF16", [2], 0, 4), "four": entry("F4", [2, 4], 4, 8), "six": entry("F6_E2M3", [4], 8, 11)}
    for padding in range(4):
        by_hand(path, header, b"\x80\x3f\x00\x40abcdefg", padding)
        tensors = load(path)
        assert (tensors["b"].dtype, tensors["b"].tolist()) == (ml_dtypes.bfloat16, [1, 2])
        assert (tensors["four"].tolist(), tensors["six"].tobytes()) == ([[97, 98], [99, 100]], b"efg")
    file = safe_open(path, "np")
    assert (file.get_slice("four")[:, 1:].tobytes(), file.get_slice("six")[1:].tobytes()) == (b"bd", b"fg")
    save_file({"b": tensors["b"]}, path)
    assert load(path)["b"].tolist() == [1, 2]


def test_a_slice_is_what_numpy_takes_from_the_whole_tensor(path):
    whole, choice = np.arange(4 * 5 * 300, dtype=np.int32).reshape(4, 5, 300), random.Random(0).choice
    save_file({"a": whole}, path)
    ours, ends = safe_open(path, "np").get_slice("a"), [None, None, 0, 1, 3, -1, -2, 4, 100, 299, -400]
    assert (ours.get_shape(), ours.get_dtype()) == ([4, 5, 300], "I32")
    for _ in range(1500):
        cut = [slice(choice(ends), choice(ends), choice([None, None, 1, 2, -1, -3])) for _ in range(4)]
        index = tuple(choice([it, it, choice(ends), ..., [0, 2]]) for it in cut[: choice(range(5))])
        try:
            expected = whole[index]
        except IndexError:
            with pytest.raises(IndexError):
                ours[index]
        else:
            assert essence({0: ours[index]}) == essence({0: expected}), index


def test_shards_a_subset_and_a_progress_bar(tmp_path, capsys):
    names = {"a": "one.safetensors", "b": "two.safetensors", "c": "one.safetensors"}
    for shard in set(names.values()):
        save_file({it: np.full(3, ord(it)) for it in names if names[it] == shard}, tmp_path / shard)
    with pytest.raises(InvalidError, match="0 indexes and 2"):
        load(tmp_path)
    index = tmp_path / "model.safetensors.index.json"
    index.write_text(json.dumps({"weight_map": names}, indent=1), encoding="utf-8-sig", newline="\r\n")
    assert {name: it[0] for name, it in load(tmp_path).items()} == {"a": 97, "b": 98, "c": 99}
    assert list(load(index, names=["c", "b"], progress=True)) == ["c", "b"]
    assert "48.0/48.0" in capsys.readouterr().err
    with pytest.raises(InvalidError, match='no tensor "d"'):
        load(index, names=["d"])
    for shard, words in [("../one.safetensors", "outside its folder"), ("two.safetensors", "has no a")]:
        index.write_text(json.dumps({"weight_map": {"a": shard}}))
        with pytest.raises(InvalidError, match=words):
            load(index)


def test_a_malformed_file_is_refused_with_its_fault(path):
    for header, data, words in [
        ({"a": entry("F32", [2], 0, 8)}, b"1234", "lists 8 bytes of data, and it has 4"),
        ({"a": entry("F32", [2], 4, 12)}, b"0" * 12, "offset"),
        ({"a": entry("F32", [3], 0, 8)}, b"0" * 8, "shape"),
        ({"a": entry("F32", [1 << 62, 8], 0, 0)}, b"", "overflow"),
        ({"a": entry("F33\x1b", [], 0, 4)}, b"0000", r"F33\\u"),
        ([], b"", "not a valid checkpoint"),
    ]:
        by_hand(path, header, data)
        with pytest.raises(InvalidError, match=words):
            load(path)
    twice = b"{%s}" % b",".join([b'"a": {"dtype": "U8", "shape": [0], "data_offsets": [0, 0]}'] * 2)
    for contents, words in [
        (len(twice).to_bytes(8, "little") + twice, "lists a twice"),
        (b"abc", "only 3 bytes"),
        ((100_000_001).to_bytes(8, "little"), "100000001 bytes, and the limit is 100000000"),
        ((50).to_bytes(8, "little") + b"{}", "ends within its header"),
        (b"version https://git-lfs", "LFS pointer"),
    ]:
        path.write_bytes(contents)
        with pytest.raises(InvalidError, match=words):
            load(path)


def test_tensors_of_one_shape_and_type_each_get_their_own_bytes(path):
    tensors = {f"t{at}": np.full((2, at % 3), at, [np.int32, np.float32][at % 2]) for at in range(1500)}
    save_file(tensors, path)
    loaded = load(path)
    assert all(loaded[name].dtype == it.dtype and np.array_equal(loaded[name], it) for name, it in tensors.items())


def test_a_file_that_shrinks_after_it_is_opened_gives_no_tensor(path):
    save_file({"a": np.ones(100)}, path)
    file = safe_open(path, "np")
    os.truncate(path, 200)
    with pytest.raises(OSError, match="truncated"):
        file.get_tensor("a")


def test_saving_replaces_the_file_whole_and_keeps_its_mode(path):
    before = os.umask(0o022)
    save_file({"a": np.arange(5)}, path)
    assert path.stat().st_mode & 0o777 == 0o644
    for mode in [0o640, 0o666]:
        path.chmod(mode)
        tensors = load(path)
        save_file(tensors, path)
        assert (path.stat().st_mode & 0o777, tensors["a"].tolist(), load(path)["a"].tolist()) == (
            mode,
            *[[*range(5)]] * 2,
        )
    os.umask(before)
    for tensors, metadata, words in [
        ({}, {"a": "x" * 100_000_000}, "the limit is 100000000"),
        ({"__metadata__": np.ones(1)}, None, "is taken"),
        ({"a": np.array(["text"])}, None, "no type"),
        ({"a": [1]}, None, "is a list"),
    ]:
        with pytest.raises(InvalidError, match=words):
            save_file(tensors, path, metadata)
    assert (os.listdir(path.parent), load(path)["a"].tolist()) == ([path.name], [*range(5)])


@pytest.mark.parametrize("metadata", [{"a": "b"}, {}, None])
def test_metadata_is_saved_without_tensors(path, metadata):
    save_file({}, path, metadata)
    for opener in [safe_open, safetensors.safe_open]:
        assert (opener(path, "np").metadata(), opener(path, "np").keys()) == (metadata or None, [])


def test_loading_to_the_host_starts_no_driver(path, program):
    save_file({"a": np.arange(5)}, path)
    text = f"""
        from gpuslice.safetensors import load_file
        print(load_file({str(path)!r}, framework="np")["a"].sum(), "libcuda" in open("/proc/self/maps").read())
    """
    assert program(text) == "10 False"
