"""Rewriting an exported JAX function as StableHLO that IREE 3.14 compiles."""

import re
from typing import Any

import jax
import numpy as np
from jax.extend.mlir import ir
from jax.extend.mlir.dialects import stablehlo
from jax.interpreters import mlir

from deepformer_jax._utils.errors import InputError
from deepformer_jax._utils.files import OUTPUT_MARKER

REDUCTIONS = (
    stablehlo.ReduceOp,
    stablehlo.ReduceWindowOp,
    stablehlo.DotGeneralOp,
    stablehlo.ConvolutionOp,
)


def create_iree_input(exported: jax.export.Exported, frame_dtype: np.dtype) -> bytes:
    """Return MLIR without source paths, whose `module.main` takes a frame of `frame_dtype`."""
    text = exported.mlir_module()
    if call := re.search(r"stablehlo\.custom_call @(\w+)", text):
        raise InputError(f"IREE cannot call JAX's {call[1]}; export to .stablehlo instead")
    with mlir.make_ir_context(), ir.Location.unknown():
        module = ir.Module.parse(text)
        module.operation.walk(_split_complex_pad)
        module.operation.attributes["sym_name"] = ir.StringAttr.get("module")
        main = ir.SymbolTable(module.operation)["main"]
        _set_argument_dtype(main, frame_dtype)
        marker = ir.StringAttr.get(OUTPUT_MARKER.decode())
        main.attributes["iree.reflection"] = ir.DictAttr.get({"generator": marker})
        return str(module).encode()  # without locations


def isolate_constant_reductions(content: bytes) -> bytes:
    """Put a barrier before each reduction of values that derive from constants alone.

    If they are all equal, IREE inlines one into the reduction's body, and adds it once per vector
    and not per element: `abs(full(3, 0.25)).sum()` gives 0.25. Calls must already be inlined.
    """
    constants: set[ir.Value] = set()

    def visit_operation(operation: ir.Operation) -> ir.WalkResult:
        view, operands = operation.opview, list(operation.operands)
        if isinstance(view, REDUCTIONS) and constants.issuperset(operands):
            with ir.InsertionPoint(operation):
                operation.operands[0] = stablehlo.optimization_barrier(operands[:1])  # type: ignore
        elif constants.issuperset(operands):  # a constant itself has no operands
            constants.update(operation.results)
        return ir.WalkResult.ADVANCE

    with mlir.make_ir_context(), ir.Location.unknown():
        module = ir.Module.parse(content)
        module.operation.walk(visit_operation)
        return str(module).encode()


def _split_complex_pad(operation: ir.Operation) -> ir.WalkResult:
    """Pad the real and imaginary components separately, because IREE crashes on a complex `pad`."""
    pad = operation.opview
    if isinstance(pad, stablehlo.PadOp) and isinstance(
        pad.result.type.element_type, ir.ComplexType
    ):
        widths = pad.edge_padding_low, pad.edge_padding_high, pad.interior_padding
        with ir.InsertionPoint(pad):
            components = [
                stablehlo.pad(get_component(pad.operand), get_component(pad.padding_value), *widths)
                for get_component in (stablehlo.real, stablehlo.imag)
            ]
            pad.result.replace_all_uses_with(stablehlo.complex(*components))
        operation.erase()
    return ir.WalkResult.ADVANCE


def _set_argument_dtype(function: Any, dtype: np.dtype) -> None:
    """JAX narrows a 64-bit argument when it is called. IREE does not, so convert it here."""
    (argument,) = function.arguments
    narrow_type = argument.type
    wide_type = ir.RankedTensorType.get(narrow_type.shape, mlir.dtype_to_ir_type(dtype))
    if wide_type == narrow_type:
        return
    argument.set_type(wide_type)
    signature = ir.FunctionType.get([wide_type], function.type.results)
    function.attributes["function_type"] = ir.TypeAttr.get(signature)
    with ir.InsertionPoint.at_block_begin(function.entry_block):
        converted = stablehlo.convert(narrow_type, argument)
    argument.replace_all_uses_except(converted, converted.owner.operation)
