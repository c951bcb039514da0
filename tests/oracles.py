"""Slow, plain restatements of the method, which share no code with the parts they check."""

import torch

from models.kv_cache import KVCache


def kernel(x, y, sigma, multiples=(1.0,), family="gaussian"):
    squared = (x[:, None].double() - y[None].double()).square().sum(-1)
    if family == "gaussian":
        return sum(torch.exp(-squared / (2 * (sigma * m) ** 2)) for m in multiples) / len(multiples)
    distances = [(squared / (sigma * m) ** 2 + 1e-6).sqrt() for m in multiples]
    return sum(-d if family == "energy" else torch.exp(-d) for d in distances) / len(multiples)


def joint(points):
    return points.features if points.prompts is None else torch.cat((points.features, points.prompts), 1)


def mmd(generated, references, target, diagonal):
    def k(x, y):
        return kernel(x, y, target.kernel.sigma, target.kernel.multiples, target.kernel.family)

    def within(x):
        values = k(x, x)
        return values.mean() if diagonal else values[~torch.eye(len(x), dtype=torch.bool)].mean()

    a = target.monte_carlo_share
    value = within(generated)
    if a < 1:
        value = value + (1 - a) * (
            target.reference_mean - 2 * (k(generated, joint(target.landmarks)) @ target.coefficients).mean()
        )
    if a > 0:
        value = value + a * (within(references) - 2 * k(generated, references).mean())
    return value


class ListCache(KVCache):
    """The past as detached tensors that nothing overwrites, so one graph can span a whole video."""

    def __init__(self, text, window=None, sink=0):
        super().__init__(text, capacity=0, sink=sink)
        self.window = window
        self.past, self.latest = {}, {}

    def extend(self, layer, position, key, value):
        self.latest[layer] = (key.detach(), value.detach())
        earlier = [states for start, states in self.past.get(layer, []) if start < position]
        total = position + key.shape[1]
        seen = [f for f in range(total) if f < self.sink or total - f <= (self.window or total + self.sink) - self.sink]
        return tuple(torch.cat([*(s[i] for s in earlier), new], 1)[:, seen] for i, new in enumerate((key, value)))

    def advance(self, frames):
        for layer, states in self.latest.items():
            self.past.setdefault(layer, []).append((self.position, states))
        super().advance(frames)


def video_with_graph(pipeline, condition, seed, exit_index):
    schedule, module, noise = pipeline.maker.schedule, pipeline.student.module, pipeline.maker.noise([seed])
    cache, chunks = ListCache(pipeline.maker.text([condition]), schedule.window, schedule.sink), []
    for index in range(pipeline.maker.latent_shape[1] // schedule.chunk_frames):
        clean = None
        for sigma in schedule.steps(index == 0, exit_index):
            noisy = noise() if clean is None else (1 - sigma) * clean.detach() + sigma * noise()
            clean = noisy - sigma * module(noisy, noisy.new_full((1,), 1000 * sigma), cache)
        chunks.append(clean)
        level = schedule.context_sigma
        with torch.no_grad():
            module((1 - level) * clean + level * noise() if level else clean, clean.new_zeros(1), cache, write=True)
    return torch.cat(chunks, 2)


def features_with_graph(pipeline, latents, conditions=()):
    inputs, features = {"latents": latents, "pixels": pipeline.feature_path.decoder.decode(latents)}, {}
    for name, encoder in pipeline.feature_path.extractor.encoders.items():
        outputs = encoder(
            inputs[encoder.reads], *[pipeline.maker.text(conditions)] if getattr(encoder, "reads_text", False) else []
        )
        features |= {
            name if len(outputs) == 1 else f"{name}.{n}": f for n, f in zip(encoder.outputs, outputs, strict=True)
        }
    return features


def one_graph_gradient(fresh, update, differentiated, reward=None):
    """The gradient of the whole batch's loss through the videos at the given positions.

    `reward` maps the videos' pixels to a number that is taken from the loss.
    """
    pipeline, conditions = fresh.pipeline, fresh.conditions(update)
    exits = {position: batch.exit_index for batch in fresh.work(update) for position in batch.ids}
    videos = []
    for position, condition in enumerate(conditions):
        video = video_with_graph(pipeline, condition, fresh.plan.noise_seeds(update, [position])[0], exits[position])
        videos.append(video if position in differentiated else video.detach())
    features = features_with_graph(pipeline, torch.cat(videos), conditions)
    loss = -reward(pipeline.feature_path.decoder.decode(torch.cat(videos))) if reward else 0
    for matching in (one for one in fresh.losses if hasattr(one, "references")):
        references, clips = matching.references, matching.reference_clips(update, conditions)
        prompts = references.corpus.captions.prompts
        for entry, target in references.targets.items():
            space = references.spaces[entry]
            generated = joint(space.points(features[entry].flatten(1), prompts([c.clip for c in conditions])))
            real = joint(space.points(references.corpus.columns(entry, clips, slice(None)), prompts(clips)))
            value = mmd(generated, real, target, matching.loss.diagonal)
            loss = loss + target.weight * value / (value.detach().abs() + matching.loss.floor) / len(references.targets)
    parameters = pipeline.student.parameters
    return dict(zip(parameters, torch.autograd.grad(loss, list(parameters.values())), strict=True))
