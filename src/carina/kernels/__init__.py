"""The Kernels level: operations that the NPU has, over views."""
