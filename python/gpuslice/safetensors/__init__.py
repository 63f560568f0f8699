"""Loads and saves safetensors, with the arguments of the `safetensors` package."""

from gpuslice.safetensors._loading import Slice, load_file, safe_open
from gpuslice.safetensors._saving import save_file
from gpuslice.safetensors._transformers import install

__all__ = ["Slice", "install", "load_file", "safe_open", "save_file"]
