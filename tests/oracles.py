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


def later_in_time(keys, frames):
    """Wan gives time the first channels of a head, those that space does not take."""
    width = keys.shape[-1] - 4 * (keys.shape[-1] // 6)
    angles = torch.zeros(keys.shape[-1] // 2, dtype=torch.float64)
    angles[: width // 2] = frames / 10_000 ** (torch.arange(0, width, 2, dtype=torch.float64) / width)
    return (
        torch.view_as_real(
            torch.view_as_complex(keys.double().unflatten(-1, (-1, 2)).contiguous()) * (1j * angles).exp()
        )
        .flatten(-2)
        .to(keys)
    )


class ListCache(KVCache):
    """The past as detached tensors that nothing overwrites, so one graph can span a whole video."""

    def __init__(self, text, window=None, sink=0, span=None):
        super().__init__(text, capacity=window or 10**6, sink=sink)
        self.window, self.reach = window, span
        self.past, self.latest = {}, {}

    def extend(self, layer, position, key, value):
        self.latest[layer] = (key.detach(), value.detach())
        earlier = [states for start, states in self.past.get(layer, []) if start < position]
        total = position + key.shape[1]
        seen = [f for f in range(total) if f < self.sink or total - f <= (self.window or total + self.sink) - self.sink]
        keys, values = (torch.cat([*(s[i] for s in earlier), new], 1)[:, seen] for i, new in enumerate((key, value)))
        if self.reach and total > self.reach:
            keys = torch.cat((later_in_time(keys[:, : self.sink], total - self.reach), keys[:, self.sink :]), 1)
        return keys, values

    def advance(self, frames):
        for layer, states in self.latest.items():
            self.past.setdefault(layer, []).append((self.position, states))
        super().advance(frames)


def video_with_graph(pipeline, condition, seed, exit_index, lead_in=0, only=None, frames=None):
    """All its latents. The graph reaches the chunks after `lead_in`, or `only` some of those."""
    schedule, module, noise = pipeline.maker.schedule, pipeline.student.module, pipeline.maker.noise([seed])
    cache, chunks = ListCache(pipeline.maker.text([condition]), schedule.window, schedule.sink, schedule.span), []

    def inputs():
        frames = slice(cache.position, cache.position + schedule.chunk_frames)
        return {name: track[None, frames] for name, track in condition.tracks.items()}

    for given in () if condition.given is None else condition.given[None].split(schedule.chunk_frames, 2):
        with torch.no_grad():
            module(given, given.new_zeros(1), cache, write=True, **inputs())
        chunks.append(given)

    def held(latents):
        return (
            latents
            if chunks or condition.picture is None
            else torch.cat((condition.picture[None].to(latents), latents[:, :, 1:]), 2)
        )

    for index in range(len(chunks) - lead_in, (frames or pipeline.maker.latent_shape[1]) // schedule.chunk_frames):
        clean = noisy = level = None
        for sigma in schedule.steps(not chunks, exit_index if index >= 0 else None):
            if clean is not None and schedule.first_chunk_steps and not chunks:  # along the velocity
                noisy = (noisy + (sigma - level) * (noisy - clean) / level).detach()
            else:
                noisy = held(noise() if clean is None else (1 - sigma) * clean.detach() + sigma * noise())
            level = sigma
            timestep = noisy.new_full((1, noisy.shape[2]), 1000 * sigma)
            timestep[:, 0] *= bool(chunks) or condition.picture is None
            clean = held(
                noisy
                - sigma * module(noisy, timestep[:, 0] if condition.picture is None else timestep, cache, **inputs())
            )
        level = schedule.context_sigma if index >= 0 else 0
        with torch.no_grad():
            module(
                held((1 - level) * clean + level * noise()) if level else clean.detach(),
                clean.new_zeros(1),
                cache,
                write=True,
                **inputs(),
            )
        chunks.append(clean if index >= 0 and (only is None or index in only) else clean.detach())
    return torch.cat(chunks, 2)


def window_of(pipeline, video):
    """The latents and pixels that encoders see of a video's end, by decoding all of it."""
    path, length = pipeline.feature_path, pipeline.maker.latent_shape[1]
    latents, pixels = (
        video[:, :, -length:],
        path.decoder.decode(video)[:, :, -1 - (length - 1) * path.decoder.time_stride :],
    )
    if video.shape[2] > length and path.decoder.time_stride > 1:
        latents = torch.cat((path.codec.encode(pixels[:, :, :1].detach()), latents[:, :, 1:]), 2)
    return latents, pixels


def features_with_graph(pipeline, latents, conditions=(), pixels=None):
    inputs, features = {"latents": latents, "pixels": window_of(pipeline, latents)[1] if pixels is None else pixels}, {}
    for name, encoder in pipeline.feature_path.extractor.encoders.items():
        outputs = encoder(
            inputs[encoder.reads], *[pipeline.maker.text(conditions)] if getattr(encoder, "reads_text", False) else []
        )
        features |= {
            name if len(outputs) == 1 else f"{name}.{n}": f for n, f in zip(encoder.outputs, outputs, strict=True)
        }
    return features


def one_graph_gradient(fresh, update, differentiated, reward=None, among=None):
    """The gradient of the whole batch's loss through the videos at the given positions.

    `reward` maps the videos' pixels to a number that is taken from the loss. `among` limits the loss to some videos.
    """
    pipeline, conditions = fresh.pipeline, fresh.conditions(update)
    groups = {position: batch for batch in fresh.work(update) for position in batch.ids}
    windows = []
    for position, condition in enumerate(conditions):
        seed, group = fresh.plan.noise_seeds(update, [position])[0], groups[position]
        video = video_with_graph(pipeline, condition, seed, group.exit_index, group.lead_in, group.chunks)
        windows.append(window_of(pipeline, video if position in differentiated else video.detach()))
    among = list(among or range(len(conditions)))
    latents, pixels = (torch.cat(parts)[among] for parts in zip(*windows, strict=True))
    features = features_with_graph(pipeline, latents, [conditions[position] for position in among], pixels)
    loss = -reward(pixels) if reward else 0
    for matching in (one for one in fresh.losses if hasattr(one, "references")):
        references, clips = matching.references, matching.reference_clips(update, conditions)
        prompts = references.corpus.captions.prompts
        for entry, target in references.targets.items():
            space = references.spaces[entry]
            generated = joint(
                space.points(features[entry].flatten(1), prompts([conditions[position].clip for position in among]))
            )
            real = joint(space.points(references.corpus.columns(entry, clips, slice(None)), prompts(clips)))
            value = mmd(generated, real, target, matching.loss.diagonal)
            loss = loss + target.weight * value / (value.detach().abs() + matching.loss.floor) / len(references.targets)
    parameters = pipeline.student.parameters
    return dict(zip(parameters, torch.autograd.grad(loss, list(parameters.values())), strict=True))


def energy(samples, real):
    """Of one condition: [samples, tokens, channels] against [tokens, channels]."""

    def distance(x, y):
        return ((x - y).square().mean(1) + 1e-6).sqrt().mean()

    pairs = [distance(x, y) for i, x in enumerate(samples) for j, y in enumerate(samples) if i != j]
    return 2 * sum(distance(x, real) for x in samples) / len(samples) - sum(pairs) / max(1, len(pairs))


def conditional_gradient(objective, update):
    """The loss and gradient of conditional matching, through one graph for all the rollouts."""
    pipeline, count, loss = objective.context.pipeline, objective.rollouts, 0
    objective.begin(update)
    for position in range(objective.size):
        conditions, seeds, real = objective.problem([position])
        past, exit_index = conditions[0].given.shape[1], objective.exit_index
        frames = past + real["latents"].shape[2]
        pairs = zip(conditions, seeds, strict=True)
        videos = torch.cat([video_with_graph(pipeline, *pair, exit_index, frames=frames) for pair in pairs])
        assert len(videos) == count
        if objective.entries:
            features = features_with_graph(pipeline, videos, conditions)
            loss = loss + sum(energy(features[entry], real[entry][0].double()) for entry in objective.entries)
        if "latents" in objective.spaces:
            both, side = torch.cat((videos[:, :, past:], real["latents"])).transpose(1, 2), objective.patch
            places = torch.nn.functional.unfold(both.flatten(0, 1), side, stride=side).mT.unflatten(0, both.shape[:2])
            for tokens in (places.flatten(1, 2), both.flatten(2)):
                loss = loss + energy(tokens[:-1], tokens[-1])
    loss, parameters = loss / objective.size, pipeline.student.parameters
    return loss.item(), dict(zip(parameters, torch.autograd.grad(loss, list(parameters.values())), strict=True))
