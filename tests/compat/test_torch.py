"""The checks themselves run on ranks, and are in the modules torch_*.py."""

from functools import cache

import pytest

pytest.importorskip("torch", reason="needs PyTorch")

from compat import torch_behaviour, torch_calls, torch_models, torch_ranks, torch_tools

failures = cache(torch_ranks.run)


def expect_success(module, size, name):
    if text := failures(module, size)[name]:
        pytest.fail(text, pytrace=False)


@pytest.mark.parametrize("name", torch_ranks.names(torch_calls))
@pytest.mark.parametrize("size", [pytest.param(2, marks=pytest.mark.slow), 3])
def test_call(size, name):
    expect_success(torch_calls, size, name)


@pytest.mark.parametrize("name", torch_ranks.names(torch_behaviour))
@pytest.mark.parametrize("size", [2, pytest.param(3, marks=pytest.mark.thorough)])
def test_behaviour(size, name):
    expect_success(torch_behaviour, size, name)


@pytest.mark.slow
@pytest.mark.parametrize("name", torch_ranks.names(torch_models))
@pytest.mark.parametrize("size", [2, 3])
def test_training(size, name):
    expect_success(torch_models, size, name)


@pytest.mark.slow
@pytest.mark.parametrize("name", torch_ranks.names(torch_tools))
@pytest.mark.parametrize("size", [2, pytest.param(3, marks=pytest.mark.thorough)])
def test_tool(size, name):
    expect_success(torch_tools, size, name)
