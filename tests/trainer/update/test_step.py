import itertools
from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F

from tests import oracles
from tests.helpers import CPU, FLOAT64, assert_identical, relative_error
from tests.steps import SEVERAL_ENCODERS, raw_gradient, smoke_step
from trainer.config.load import load_config
from trainer.networks.drift import ReplayDriftError
from trainer.networks.gradients import GradientSet
from trainer.networks.pipeline import Recording
from trainer.objectives.diagnostics import per_video_gradients
from trainer.objectives.gradcache import GradCache
from trainer.performance.synthetic import no_pause
from trainer.runtime.ranks import Ranks
from trainer.update.optimizers import AdamW, learning_rate


@pytest.mark.parametrize(
    "overrides",
    [
        ["batch.gradient=8", "batch.micro=3", "loss.references=matched"],
        ["batch.gradient=8", "batch.micro=3", "memory.activation_checkpointing=true", "loss.diagonal=false"],
        ["batch.gradient=6", "batch.exit_groups=2", "loss.prompt_aware=true", "sampler.context_sigma=0.1"],
        [
            "batch.micro=4",
            "batch.micro_replay=3",
            "batch.micro_decode=3",
            "batch.micro_encode=2",
            "memory.keep_pixels=true",
        ],
        [
            "sampler.first_chunk_levels=[1.0,0.75,0.5,0.25]",
            "batch.exit_groups=4",
            "lora.rank=2",
            "train.parameters=norm_q",
        ],
        ["memory.offload=[kept,landmarks,ema,optimizer,frozen]", "loss.monte_carlo_share=auto"],
    ],
)
def test_cached_gradient_equals_one_graph_autograd(bank, overrides):
    step = smoke_step(bank, *FLOAT64, *SEVERAL_ENCODERS, *overrides)
    found, plan = raw_gradient(step), step.matching.plan
    step.student.module.tune(recompute=False, compiled=False)
    wanted = oracles.one_graph_gradient(step.matching, 1, plan.selected)
    assert len(step.matching.references.targets) == 4
    assert relative_error(found, {name: plan.population / plan.gradient * g for name, g in wanted.items()}) < 1e-8


def test_partial_gradients_average_to_the_full_one(bank):
    step = smoke_step(bank, *FLOAT64, "batch.population=4", "batch.gradient=4", "batch.micro=1", "batch.reference=5")
    matching, pipeline, total = step.matching, step.matching.pipeline, None
    subsets = list(itertools.combinations(range(4), 2))
    for subset in subsets:
        cache = GradCache(step.ranks, 4, range(4), subset)
        for batch, clip in zip(matching.work(1), matching.prompts(1), strict=True):
            chunks = pipeline.generate([clip], matching.plan.noise_seeds(1, batch.ids), batch.exit_index)
            features, _ = pipeline.feature_path.features(
                torch.cat([c.clean for c in chunks], 2), matching.references.targets
            )
            cache.add(batch.ids, features, Recording([clip], chunks) if batch.ids[0] in subset else None)
        matching.replay(cache.finalize(matching._objective(1, lambda: matching._reference_rows(1))), no_pause)
        gradient = GradientSet.take(step.student.parameters, step.ranks)
        total = gradient if total is None else total.add(gradient.tensors)
    full = raw_gradient(step)
    assert relative_error(total.scale(1 / len(subsets)).tensors, full) < 1e-8
    assert relative_error(gradient.tensors, full) > 0.01


@pytest.mark.parametrize("space", ["latents", "dinov2.2"])
def test_continuation_equals_autograd_and_is_balanced(bank, space):
    step = smoke_step(bank, *FLOAT64, *SEVERAL_ENCODERS, f"continuation.space={space}", "batch.micro=3")
    pipeline, module, logged = step.continuation.pipeline, step.student.module, {}
    both, mmd = raw_gradient(step, metrics=logged), raw_gradient(replace(step, continuation=None))

    real = step.continuation.noised(1, range(4), step.continuation.real_clips(1))
    cache, velocities = oracles.ListCache(pipeline.text(real.clips)), []
    for chunk in real.chunks:
        velocities.append(module(chunk.noisy, 1000 * chunk.sigma, cache))
        with torch.no_grad():
            module(chunk.clean, 0 * chunk.sigma, cache, write=True)
    pairs = [(c, c.sigma.view(-1, 1, 1, 1, 1), v) for c, v in zip(real.chunks, velocities, strict=True)]
    if space == "latents":
        loss = sum(F.mse_loss(v, (c.noisy - c.clean) / sigma) for c, sigma, v in pairs) / len(pairs)
    else:
        tokens = oracles.features_with_graph(pipeline, torch.cat([c.noisy - sigma * v for c, sigma, v in pairs], 2))[
            space
        ]
        loss = 1 - F.cosine_similarity(tokens, pipeline.corpus.features(space, real.clips).double(), dim=2).mean()
    parameters = step.student.parameters
    own = dict(zip(parameters, torch.autograd.grad(loss, list(parameters.values())), strict=True))
    ratio = (sum(g.square().sum() for g in mmd.values()) / sum(g.square().sum() for g in own.values())).sqrt()
    assert logged["continuation/loss"] == pytest.approx(loss.item())
    assert relative_error(both, {name: mmd[name] + ratio * own[name] for name in own}) < 1e-8


def test_anchor_pulls_towards_the_initial_weights(bank):
    step = smoke_step(bank, *FLOAT64, "train.anchor=3")
    for shard in step.student.shards().values():
        shard += 0.01
    free = raw_gradient(replace(step, anchor=None))
    assert relative_error(raw_gradient(step), {name: gradient + 0.03 for name, gradient in free.items()}) < 1e-10


def test_per_video_gradients_and_noise_scale_equal_per_sample_autograd(bank):
    step, logged = smoke_step(bank, *FLOAT64, "diagnostics.every=1"), {}
    matching = step.matching
    wanted = [
        {n: 8 * g for n, g in oracles.one_graph_gradient(matching, 1, [i]).items()} for i in matching.plan.selected
    ]
    result = matching.forward(1, matching.open(1), no_pause)
    for found, one in zip(per_video_gradients(matching, result, 4), wanted, strict=True):
        assert relative_error(found.tensors, one) < 1e-8

    with_diagnostics = raw_gradient(step, metrics=logged)
    assert_identical(with_diagnostics, raw_gradient(smoke_step(bank, *FLOAT64)))
    rows = torch.stack([torch.cat([g.flatten() for g in one.values()]) for one in wanted])
    variance = rows.var(0).sum()
    assert logged["gradient/video_norm_max"] == pytest.approx(float(rows.norm(dim=1).max()))
    assert logged["gradient/noise_scale"] == pytest.approx(
        float(variance / (rows.mean(0).square().sum() - variance / 4))
    )


@pytest.mark.parametrize("stage", ["latents", "features"])
def test_replay_drift_stops_the_update(bank, stage):
    step = smoke_step(bank)
    encoder = step.matching.pipeline.feature_path.extractor.encoders["pixels"]
    if stage == "latents":
        step.student.module.proj_out.register_forward_hook(lambda _m, _i, out: out + out.requires_grad)
    else:
        encoder.register_forward_hook(lambda _m, _i, out: [out[0] + out[0].requires_grad])
    with pytest.raises(ReplayDriftError, match=f"the {stage} on rank 0"):
        step(1, no_pause)
    assert step.optimizer.steps == 0


@pytest.mark.parametrize("where", ["features", "gradient"])
def test_a_non_finite_update_changes_nothing(bank, where):
    step, clean = smoke_step(bank), smoke_step(bank)
    layer = step.student.module.proj_out
    if where == "features":
        hook = layer.register_forward_hook(lambda _m, _i, out: out * torch.nan)
    else:
        hook = layer.bias.register_hook(lambda gradient: gradient * torch.inf)
    assert step(1, no_pause)["skipped"] == 1
    hook.remove()
    assert step(2, no_pause)["grad_norm"] == clean(2, no_pause)["grad_norm"]
    assert_identical(step.student.shards(), clean.student.shards())
    assert_identical(step.ema.shards(), clean.ema.shards())


def test_bf16_gives_every_parameter_nearly_the_fp32_gradient(bank):
    found, wanted = raw_gradient(smoke_step(bank, "precision.generator=bf16")), raw_gradient(smoke_step(bank))
    assert all(gradient.dtype == torch.float32 and gradient.any() for gradient in found.values())
    assert 0 < relative_error(found, wanted) < 0.1


def test_optimizer_equals_torch_adamw():
    settings = load_config(["optimizer.weight_decay=0.1", "optimizer.betas=[0.8,0.9]"]).optimizer
    weights = {str(index): torch.randn(3) for index in range(70)}
    copies = {name: weight.clone().requires_grad_() for name, weight in weights.items()}
    ours, theirs = AdamW(weights, settings, CPU), torch.optim.AdamW(copies.values(), 0.01, (0.8, 0.9), weight_decay=0.1)
    for _ in range(3):
        for copy in copies.values():
            copy.grad = torch.randn(3)
        ours.step(weights, {name: copy.grad for name, copy in copies.items()}, 0.01)
        theirs.step()
    assert_identical(weights, {name: copy.detach() for name, copy in copies.items()})


def test_published_learning_rate():
    settings = load_config(["experiment=wan_1_3b"]).optimizer
    assert [learning_rate(settings, update) for update in (1, 126, 150)] == pytest.approx([2.5e-6, 5e-7, 5e-7])
    assert learning_rate(settings, 63) == pytest.approx(1.5e-6, rel=0.01)
    assert learning_rate(settings.model_copy(update={"warmup": 4, "schedule": "constant"}), 1) == pytest.approx(6.25e-7)


def test_gradient_sets_count_tied_weights_once_filter_and_clip():
    tied, frozen, other = (torch.nn.Parameter(torch.zeros(1)) for _ in range(3))
    parameters = {"a.weight": tied, "b.weight": tied, "c.weight": frozen.requires_grad_(False), "d.bias": other}
    tied.grad, other.grad = torch.tensor([3.0]), torch.tensor([4.0])
    weights = GradientSet.take(parameters, Ranks(CPU), only=["weight"])
    assert list(weights.tensors) == ["a.weight"]
    with pytest.raises(RuntimeError, match=r"a\.weight is trainable but got no gradient"):
        GradientSet.take(parameters, Ranks(CPU))
    tied.grad = weights.tensors["a.weight"]
    everything = GradientSet.take(parameters, Ranks(CPU)).to("cpu")
    assert everything.clip(1.0) == 5
    assert everything.clip(2.0) == pytest.approx(1)


def test_a_kernel_that_cannot_reach_the_videos_is_reported(bank, caplog):
    raw_gradient(smoke_step(bank))
    assert "kernel's reach" not in caplog.text
    raw_gradient(smoke_step(bank, "loss.bandwidth=0.01"))
    assert "in pixels the videos are beyond the kernel's reach" in caplog.text
