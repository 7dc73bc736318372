"""The built-in contracts. They use only the public API, and are found through an entry point like anyone's."""

# In the order of the reports.
# isort: off
from tf_contract.cases.quantize_rows import QUANTIZE_ROWS
from tf_contract.cases.scaled_matmul import SCALED_MATMUL
from tf_contract.cases.argmax import ARGMAX
from tf_contract.cases.quantize_residual import QUANTIZE_RESIDUAL
from tf_contract.cases.project_residual import PROJECT_RESIDUAL

__all__ = ["ARGMAX", "PROJECT_RESIDUAL", "QUANTIZE_RESIDUAL", "QUANTIZE_ROWS", "SCALED_MATMUL"]
