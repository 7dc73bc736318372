"""Triton kernels and their launchers. They need torch and Triton, and nothing of the harness."""

from tf_contract.kernels.logits import argmax
from tf_contract.kernels.matmul import scaled_matmul
from tf_contract.kernels.projection import project_residual
from tf_contract.kernels.quantize import quantize_rows
from tf_contract.kernels.residual import quantize_residual

__all__ = ["argmax", "project_residual", "quantize_residual", "quantize_rows", "scaled_matmul"]
