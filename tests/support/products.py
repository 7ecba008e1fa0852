"""Finds the float32 products of a program that an accelerator would round."""

import jax
from jax.extend.core import jaxprs_in_params


def _products(jaxpr):
    for equation in jaxpr.eqns:
        if equation.primitive.name in ("dot_general", "conv_general_dilated"):
            yield equation
        for inner in jaxprs_in_params(equation.params):
            yield from _products(inner)


def float32_products(function, *inputs):
    """The places of those at full precision, and of those without it."""
    exact, rounded = [], []
    for equation in _products(jax.make_jaxpr(function)(*inputs).jaxpr):
        if all(x.aval.dtype == "float32" for x in equation.invars):
            full = equation.params["precision"] == (jax.lax.Precision.HIGHEST,) * 2
            shapes = [x.aval.shape for x in equation.invars]
            (exact if full else rounded).append(f"{equation.source_info.name_stack} {shapes}")
    return exact, rounded
