"""Everything that a contract's author uses, reached as `tf_contract.NAME`."""

from tf_contract.draw import Draw
from tf_contract.formats import (
    Array,
    FloatFormat,
    Format,
    bf16,
    e2m1,
    e2m3,
    e3m2,
    e4m3,
    e5m2,
    fp16,
    fp32,
    int8,
    int32,
    int64,
    uint8,
)
from tf_contract.interval import ANYTHING, NAN, NOT_FINITE, Interval, around, between, where
from tf_contract.interval import interval as exactly
from tf_contract.oracle import Expectation, expect
from tf_contract.spec import Contract, case, contract, edit, refusal, replacement, rows, size
from tf_contract.sums import dot

__all__ = [
    "ANYTHING",
    "NAN",
    "NOT_FINITE",
    "Array",
    "Contract",
    "Draw",
    "Expectation",
    "FloatFormat",
    "Format",
    "Interval",
    "around",
    "between",
    "bf16",
    "case",
    "contract",
    "dot",
    "e2m1",
    "e2m3",
    "e3m2",
    "e4m3",
    "e5m2",
    "edit",
    "exactly",
    "expect",
    "fp16",
    "fp32",
    "int8",
    "int32",
    "int64",
    "refusal",
    "replacement",
    "rows",
    "size",
    "uint8",
    "where",
]
