"""The GPU back end and its CUDA kernels."""
