import triton
import triton.language as tl


@triton.jit
def stir(values):
    at = values + tl.program_id(0) * 1024 + tl.arange(0, 1024)
    tl.store(at, (tl.load(at) % 65521) * 31 + 7)
