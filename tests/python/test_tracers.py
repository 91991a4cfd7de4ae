"""A tracer that cannot see a launch is refused, and one that sees a custom operator is right."""

import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing import assert_close
from torch.utils.flop_counter import FlopCounterMode

import kiln
import kiln.torch

pytestmark = pytest.mark.filterwarnings(
    "ignore::torch.jit.TracerWarning", "ignore::DeprecationWarning"
)

GAIN = torch.ones(8)
FILTER = kiln.DiscoFilter(in_shape=(6, 8), out_shape=(6, 8), kernel_shape=3)


class Calls(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x, gain):
        return self.function(x, gain)


def counted(function, *example):
    with FlopCounterMode(display=False):
        function(*example)
    return function


TRACERS = {
    "make_fx": lambda f, *example: make_fx(f)(*example),
    "make_fx fake": lambda f, *example: make_fx(f, tracing_mode="fake")(*example),
    "make_fx symbolic": lambda f, *example: make_fx(f, tracing_mode="symbolic")(*example),
    "make_fx pre_dispatch": lambda f, *example: make_fx(f, pre_dispatch=True)(*example),
    "jit.trace": lambda f, *example: torch.jit.trace(f, example, check_trace=False),
    "export": lambda f, *example: torch.export.export(Calls(f), example, strict=False).module(),
    "a dispatch mode": counted,
}
each_tracer = pytest.mark.parametrize("trace", TRACERS.values(), ids=TRACERS)


@torch.library.custom_op("kiln_tests::norm", mutates_args=())
def users_own(x: torch.Tensor, gain: torch.Tensor) -> torch.Tensor:
    return kiln.rmsnorm(x, gain)


users_own.register_fake(lambda x, gain: torch.empty_like(x))


def check_on_new_data(traced):
    x = torch.randn(2, 8)
    assert_close(traced(x, GAIN), torch.nn.functional.rms_norm(x, (8,), GAIN, 1e-6))


@each_tracer
def test_a_plain_function_is_refused(trace):
    with pytest.raises(kiln.ArgumentError, match=r"cannot see this call.*kiln\.torch"):
        trace(lambda x, gain: kiln.rmsnorm(x, gain), torch.randn(2, 8), GAIN)
    check_on_new_data(kiln.rmsnorm)


@each_tracer
@pytest.mark.parametrize("method", ["contract", "contract_adjoint", "layer", "layer_backward"])
def test_a_plans_methods_are_refused(trace, method):
    x = torch.randn(1, 1, 6, 8)
    plan = kiln.DiscoPlan(FILTER, x)
    calls = {
        "contract": lambda x, _: plan.contract(x),
        "contract_adjoint": lambda x, _: plan.contract_adjoint(x),
        "layer": lambda x, weight: plan.layer(x, weight, output=torch.empty_like(x)),
        "layer_backward": lambda x, weight: plan.layer_backward(x, weight, x),
    }
    with pytest.raises(kiln.ArgumentError, match=r"kiln\.torch"):
        trace(calls[method], x, torch.ones(1, 1, plan.kernel_size))


@each_tracer
@pytest.mark.parametrize("function", [kiln.torch.rmsnorm, users_own], ids=["Kiln's", "a user's"])
def test_a_custom_operator_is_traced(trace, function):
    check_on_new_data(trace(lambda x, gain: function(x, gain), torch.randn(2, 8), GAIN))


def test_symbolic_tracing_is_refused():
    with pytest.raises(kiln.ArgumentError, match=r"'x' is a .*Proxy.*kiln\.torch"):
        torch.fx.symbolic_trace(Calls(kiln.rmsnorm))


@pytest.mark.parametrize("transform", [torch.func.functionalize, torch.func.vmap])
def test_a_function_transform_takes_only_a_custom_operator(transform):
    traced = transform(lambda x: users_own(x.reshape(-1, 8), GAIN))
    check_on_new_data(lambda x, _: traced(x).reshape(2, 8))
    with pytest.raises(kiln.ArgumentError, match=r"kiln\.torch"):
        transform(lambda x: kiln.rmsnorm(x.reshape(-1, 8), GAIN))(torch.randn(2, 8))


def test_compiling_runs_a_plain_function_between_its_graphs():
    for function in kiln.rmsnorm, kiln.Runtime().op("rmsnorm"):
        compiled = torch.compile(Calls(function), backend="aot_eager")
        compiled(torch.randn(2, 8), GAIN)
        check_on_new_data(compiled)


def test_a_default_device_is_no_tracer():
    with torch.device("cpu"):
        check_on_new_data(kiln.rmsnorm)
