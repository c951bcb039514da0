import pytest
import torch
import torch.nn.functional as F

from models.generators.cpu_kernels import attend, gelu, rms_norm


@pytest.mark.parametrize("scale", [0.01, 1, 30, 1e6])
@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (lambda x, w: gelu(x * w), lambda x, w: F.gelu(x * w, approximate="tanh")),
        (lambda x, w: rms_norm(x, w, 1e-6), lambda x, w: F.rms_norm(x, (16,), w, 1e-6)),
    ],
)
def test_values_and_gradients_equal_torchs_in_float64(ours, theirs, scale):
    inputs, cotangent = (scale * torch.randn(3, 5, 16), torch.randn(16)), torch.randn(3, 5, 16)

    def both(function, dtype):
        own = [one.to(dtype).clone().requires_grad_() for one in inputs]
        result = function(*own)
        return result, *torch.autograd.grad(result, own, cotangent.to(dtype))

    for found, wanted in zip(both(ours, torch.float32), both(theirs, torch.float64), strict=True):
        assert (found - wanted).norm() < 1e-5 * wanted.norm()


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [(attend, F.scaled_dot_product_attention), (lambda x, *_: gelu(x), lambda x, *_: F.gelu(x, approximate="tanh"))],
)
def test_in_bf16_they_are_within_its_rounding_of_float64(ours, theirs):
    inputs = [torch.randn(2, 3, tokens, 8).bfloat16() for tokens in (5, 7, 7)]

    def both(function, dtype):
        own = [one.to(dtype).clone().requires_grad_() for one in inputs]
        result = function(*own)
        return result, *torch.autograd.grad(result.square().sum(), own, materialize_grads=True)

    for found, wanted in zip(both(ours, torch.bfloat16), both(theirs, torch.float64), strict=True):
        assert found.dtype == torch.bfloat16
        assert (found - wanted).norm() <= 0.02 * wanted.norm()


def test_attention_over_many_tokens_keeps_no_scores():
    tokens, saved = torch.randn(1, 1, 512, 8).bfloat16().requires_grad_(), []
    with torch.autograd.graph.saved_tensors_hooks(lambda one: saved.append(one.numel()), lambda _: None):
        attend(tokens, tokens, tokens)
    assert max(saved) == tokens.numel()
