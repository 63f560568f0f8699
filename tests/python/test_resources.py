import gpuslice
import pytest
from gpuslice import Buffer, mr, residency

MIB = 1 << 20


@pytest.mark.parametrize(
    ("make", "kind"),
    [
        (mr.Pool, "device"),
        (mr.Direct, "device"),
        (mr.Async, "device"),
        (mr.HugePinned, "pinned"),
        (lambda: mr.Pool(mr.Direct("managed"), initial="1MiB"), "managed"),
        (lambda: mr.Prefetching(mr.Direct("managed")), "managed"),
    ],
)
def test_each_resource_serves_as_the_current_one(make, kind):
    mr.set_current(resource := make())
    buffer = Buffer.from_host(b"abc")
    assert (buffer.tobytes(), residency(buffer).kind, resource.kind) == (b"abc", kind, kind)
    assert (type(mr.current()), buffer.resource) == (type(resource), resource)
    mr.reset_current()
    assert mr.current() == mr.default_pool() != resource


def test_system_memory_needs_a_card_that_reaches_it():
    with pytest.raises(gpuslice.UnsupportedError):
        mr.System(headroom="1GiB")


def test_a_pool_keeps_to_its_sizes():
    pool = mr.Pool(initial="4MiB", maximum="1%", card=1)
    assert (pool.card, pool.upstream, pool.usage().reserved) == (1, None, 4 * MIB)
    with pytest.raises(MemoryError, match="200MiB"):
        pool.allocate("200MiB")
    pool.set_maximum(None)
    pool.deallocate(ptr := pool.allocate("200MiB"), "200MiB")
    with pytest.raises(ValueError, match=f"{ptr:#x}.*freed already"):
        pool.deallocate(ptr, "200MiB")
    assert "the default stream: 0B live in 0 blocks" in pool.dump()
    assert pool.trim() == pool.usage().peak_reserved >= 200 * MIB
    pool.reset_peaks()
    assert pool.usage().peak_reserved == 0


def test_adaptors_stack(tmp_path):
    limiting = mr.Limiting(mr.Pool(), "1MiB")
    tracking = mr.Tracking(mr.Aligned(limiting, 4096))
    logging = mr.Logging(counting := mr.Statistics(tracking), tmp_path / "log.csv")
    _first, second = Buffer(1, resource=logging), Buffer(2, resource=logging)
    assert tracking.outstanding()[1] == (second.ptr, 2)
    assert (second.ptr % 4096, limiting.used, tracking.upstream.upstream) == (0, 8192, limiting)
    counting.push()
    Buffer(10, resource=logging)
    assert (counting.pop().peak_bytes, counting.counters().peak_bytes, counting.counters().total_count) == (10, 13, 3)
    with pytest.raises(gpuslice.OutOfMemoryError, match="limit of 1MiB"):
        logging.allocate(MIB)
    actions = [line.split(",")[2] for line in (tmp_path / "log.csv").read_text().splitlines()]
    assert actions == ["Action", "allocate", "allocate", "allocate", "free", "allocate failure"]


def test_a_callbacks_memory_error_reaches_the_failure_adaptor():
    limited, asked = mr.Limiting(mr.Direct(), 256), []
    through = mr.Callback(limited.allocate, limited.deallocate)
    spare = [Buffer(256, resource=through)]
    retrying = mr.OnFailure(through, lambda size: asked.append(size) or (bool(spare) and spare.pop().size))
    kept = Buffer(100, resource=retrying)
    with pytest.raises(MemoryError, match="limit of 256"):
        Buffer(200, resource=retrying)
    assert (asked, len(kept)) == ([100, 200], 100)


def test_a_callbacks_other_exceptions_come_back_as_they_are():
    with pytest.raises(ZeroDivisionError):
        mr.Callback(lambda size, stream: size // stream, print).allocate(1)


def test_reinitialize_sets_each_cards_stack(tmp_path):
    calls = []
    hooks = [lambda: calls.append("first"), lambda: calls.append("second")]
    for hook in hooks:
        mr.add_reinitialize_hook(hook)
    mr.reinitialize(managed=True, cards=[0, 1], log=tmp_path / "events.csv")
    for hook in hooks:
        mr.remove_reinitialize_hook(hook)
    assert residency(Buffer(7, card=1)).kind == "managed"
    assert ",7," in (tmp_path / "events.dev1.csv").read_text()
    mr.reinitialize(initial="4MiB", maximum="8MiB", cards=0)
    assert (mr.current(0), mr.default_pool(0).usage().reserved) == (mr.default_pool(0), 4 * MIB)
    with pytest.raises(MemoryError):
        Buffer("9MiB", card=0)
    assert calls == ["second", "first"]


def test_the_profiler_counts_by_name():
    profiler = mr.Profiler()

    @profiler("inner")
    def work(size):
        Buffer(size)

    with profiler("outer"):
        _kept = Buffer(5)
        work(100)
        work(10)
    assert profiler.records == {"inner": (2, 100, 110), "outer": (1, 105, 115)}
    assert profiler.report().splitlines()[1].split() == ["1", "105", "115", "outer"]
    assert mr.current() == mr.default_pool()


def test_statistics_may_end_in_any_order():
    lasting = mr.enable_statistics()
    first, second = mr.statistics(), mr.statistics()
    first.__enter__()
    counting = second.__enter__()
    first.__exit__(None, None, None)
    Buffer(3)
    second.__exit__(None, None, None)
    assert (counting.counters().total_bytes, mr.current(), mr.enable_statistics()) == (3, lasting, lasting)


def test_default_pools_are_made_shareable_only_before_their_use(program):
    text = "import gpuslice as g; g._native.make_default_pools_shareable(); print(g.mr.default_pool().upstream)"
    assert program(text) == "<Direct of device memory on card 0>"
    mr.default_pool()
    with pytest.raises(gpuslice.InstallError, match="maps pages already"):
        gpuslice._native.make_default_pools_shareable()
