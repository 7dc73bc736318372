"""Runs Triton kernels on the CPU from their real IR, many programs at once, and checks what a GPU hides."""
