"""Converts type strings such as "tensor(float)"."""

import importlib

from onnxc.ort._values import dtype_of


class TypeHelper:
    @staticmethod
    def ort_type_to_numpy_type(ort_type: str) -> type:
        return dtype_of(ort_type).type

    @staticmethod
    def ort_type_to_torch_type(ort_type: str) -> object:
        return getattr(importlib.import_module("torch"), dtype_of(ort_type).name)
