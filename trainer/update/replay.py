"""The student with everything that turns its noise into features and their cotangents into gradients."""

import itertools
import tempfile
import weakref
from collections import Counter, deque
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor

from losses.continuation import velocity_error
from models.kv_cache import KVCache
from models.rollout import Chunk, Inputs, joined, new_cache, predicted, replay, rewind
from models.teacher_forcing import predict_together
from trainer.data.draws import batches
from trainer.networks.conditions import Condition, given_of, inputs_of, repeats_of
from trainer.networks.drift import Drift
from trainer.networks.features import FeaturePath, Features
from trainer.networks.sharded import Sharded
from trainer.networks.videos import VideoMaker
from trainer.runtime.phases import Phases

Error = Callable[[Tensor, Tensor, Tensor], Tensor]  # of each video, from its prediction, clean latents and noise level


class Spool:
    """Tensors of one shape and type in a scratch file, so that memory does not grow with their number."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._like, self._count, self._rows = torch.empty(0, device="meta"), 0, range(0)
        self._whole: Spool | None = None  # keeps the file open for a view

    def append(self, tensor: Tensor) -> None:
        self._file.seek(self._count * tensor.nbytes)
        self._file.write(tensor.cpu().contiguous().view(torch.uint8).numpy().data)
        self._like, self._count, self._rows = tensor.to("meta"), self._count + 1, range(len(tensor))

    def rows(self, span: slice) -> "Spool":
        view = object.__new__(type(self))  # `copy` would go through __reduce__, and write the file again
        vars(view).update(vars(self))
        view._rows, view._whole = self._rows[span], self
        return view

    def __reduce__(self) -> tuple[Any, ...]:
        """For a peer, which writes a file of its own."""
        return Spool, (), None, iter(self)

    def extend(self, tensors: Iterable[Tensor]) -> None:
        for tensor in tensors:
            self.append(tensor)

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[Tensor]:
        for index in range(self._count):
            self._file.seek(index * self._like.nbytes)
            tensor = torch.frombuffer(bytearray(self._file.read(self._like.nbytes)), dtype=self._like.dtype)
            yield tensor.view(self._like.shape)[self._rows.start : self._rows.stop]


@dataclass(frozen=True)
class Recording:
    """What replay needs of a microbatch of videos, or of a window in longer ones."""

    conditions: list[Condition]
    chunks: list[Chunk]
    pixels: Tensor | None = None
    past: Spool | None = None  # the contexts of the chunks before the window
    lead: Tensor | None = None  # the latents before it that the decoder remembers
    cache: KVCache | None = None  # the rollout's own, if it is still there
    differentiated: tuple[int, ...] | None = None  # the chunks that stand for all; None is all
    graph: list[Tensor] = field(default_factory=list)  # each chunk's last output with its graph, until that is used

    @property
    def latents(self) -> Tensor:
        """Of the videos, with the given frames that they open with."""
        given, made = given_of(self.conditions), joined(self.chunks)
        return made if given is None else torch.cat((given.to(made), made), 2)

    def rows(self, span: slice) -> "Recording":
        chunks = [chunk.map(lambda tensor: tensor[span]) for chunk in self.chunks]
        pixels, lead = (None if tensor is None else tensor[span] for tensor in (self.pixels, self.lead))
        past = self.past and self.past.rows(span)
        return replace(self, conditions=self.conditions[span], chunks=chunks, pixels=pixels, lead=lead, past=past)

    def for_the_student(self) -> "Recording":
        """Without what only the decoder needs, which peers need not be sent."""
        return replace(self, pixels=None, lead=None)

    def to(self, device: torch.device) -> "Recording":
        chunks = [chunk.map(lambda tensor: tensor.to(device, non_blocking=True)) for chunk in self.chunks]
        return replace(self, chunks=chunks, lead=None if self.lead is None else self.lead.to(device))


@dataclass(frozen=True)
class Pipeline:
    student: Sharded
    maker: VideoMaker
    feature_path: FeaturePath
    replay_rows: int
    one_pass: bool
    new_spool: Callable[[], Spool] = Spool

    @property
    def phases(self) -> Phases:
        return self.feature_path.phases

    @property
    def offloads(self) -> bool:
        """Whether the frozen networks only visit the device."""
        return self.feature_path.extractor.offload

    def resident(self, wanted: Collection[str]) -> AbstractContextManager[None]:
        return self.feature_path.resident(self.student.device, wanted)

    def generate(
        self,
        conditions: Sequence[Condition],
        seeds: Sequence[int],
        exit_index: int | None,
        lead_in: int = 0,
        *,
        keep_past: bool = True,
        keep_cache: bool = False,
        frames: int | None = None,
    ) -> Recording:
        """Videos of that many latent `frames`, or as trained. They follow `lead_in` chunks, or open as given."""
        maker, memory = self.maker, getattr(self.feature_path.decoder, "memory", 0)
        assert not (lead_in and conditions[0].given is not None)
        length = lead_in * maker.schedule.chunk_frames + (frames or maker.latent_shape[1])

        def roll_out(order: tuple[Sequence[Condition], Sequence[int]], _is_last: bool) -> Recording:
            conditions, seeds = order
            past = self.new_spool() if lead_in and keep_past else None
            lead = deque[Tensor](maxlen=memory)
            session = maker.session(conditions, seeds, length)
            chunks = maker.rollout(session, conditions, exit_index, lead_in)
            for chunk in itertools.islice(chunks, lead_in):
                lead.extend(chunk.clean.split(1, 2))
                if past is not None:
                    past.append(chunk.context)
            window, cache = list(chunks), session.cache if keep_cache else None
            return Recording(list(conditions), window, None, past, torch.cat([*lead], 2) if lead else None, cache)

        with self.phases("rollout"):
            return self.student.in_turn(roll_out, (conditions, seeds))

    def generate_with_graph(
        self, conditions: Sequence[Condition], seeds: Sequence[int], exit_index: int, frames: int | None = None
    ) -> Recording:
        """Each chunk's last call is differentiated as it is made, so it needs no replay.

        That takes videos of one chunk, or a backbone that `keeps_graphs`.
        """
        calls, graph = Counter[int](), list[Tensor]()

        def generator(latents: Tensor, timestep: Tensor, cache: KVCache, **named: Any) -> Tensor:
            calls[cache.position] += 1
            steps = self.maker.schedule.steps(cache.position == 0, exit_index)
            is_last = not named.get("write") and calls[cache.position] == len(steps)
            with torch.set_grad_enabled(is_last):
                output = self.student(latents, timestep, cache, **named)
            if is_last:
                graph.append(output)
            return output

        recording = replace(self, maker=replace(self.maker, generator=generator))
        return replace(recording.generate(conditions, seeds, exit_index, frames=frames), graph=graph)

    def features(
        self, videos: Recording, wanted: Collection[str], keep_pixels: bool = False
    ) -> tuple[Features, Recording]:
        """With the recording, which holds the pixels if they are to be kept."""
        latents = videos.latents
        features, pixels = self.feature_path.features(latents, videos.conditions, wanted, keep_pixels, videos.lead)
        return features, replace(videos, pixels=pixels)

    def predict(self, conditions: Sequence[Condition], noisy: Tensor, sigma: float) -> Tensor:
        """The student's estimate of the clean chunk that follows the conditions' given frames, with its graph."""
        inputs = inputs_of(conditions, conditions[0].given_frames, noisy.shape[2], self.maker.device)
        chunk = Chunk(noisy, noisy.new_full((len(noisy),), sigma), noisy, noisy, inputs)
        (prediction,) = self.predictions(Recording(list(conditions), [chunk]))
        return prediction

    def predictions(self, videos: Recording, only: Collection[int] | None = None) -> Iterator[Tensor]:
        """Each chunk's last call, made again. Finish with one before asking for the next."""
        return replay(self.student, *self._start(videos), videos.chunks, only)

    def passes(self, videos: Recording) -> Iterator[list[tuple[Chunk, Tensor]]]:
        """The chunks with their `predictions`, in groups that each need one backward pass."""
        if self.one_pass and len(videos.chunks) > 1:
            made = predict_together(self.student, *self._start(videos), videos.chunks)
            return iter([list(zip(videos.chunks, made, strict=True))])
        return ([pair] for pair in zip(videos.chunks, self.predictions(videos), strict=True))

    @torch.no_grad()
    def predicted(self, videos: Recording) -> list[Tensor]:
        """Each chunk's prediction, without a graph."""

        def predict(own: Recording, _is_last: bool) -> list[Tensor]:
            return [one for group in self.passes(own.to(self.student.device)) for _, one in group]

        return self.student.in_turn(predict, videos.for_the_student())

    def _start(self, videos: Recording) -> tuple[KVCache, Iterator[tuple[Tensor, Inputs]]]:
        """An empty cache, and all that came before the chunks."""
        maker, conditions, size = self.maker, videos.conditions, self.maker.schedule.chunk_frames
        given = given_of(conditions)
        earlier = videos.past or (() if given is None else given.to(maker.dtype).split(size, 2))
        past = ((one, inputs_of(conditions, n * size, one.shape[2], maker.device)) for n, one in enumerate(earlier))
        frames = size * (len(videos.past or ()) + len(videos.chunks)) + (0 if given is None else given.shape[2])
        cache = new_cache(maker.schedule, maker.text(conditions), frames)
        cache.repeats = repeats_of(conditions, maker.device)
        return cache, past

    def regress(self, videos: Recording, factor: float, *, last: bool, error: Error = velocity_error) -> Tensor:
        """Flow matching. Returns the sum of the videos' losses, and accumulates `factor` times its gradient."""

        def fit(item: tuple[Recording, float], is_last: bool) -> Tensor:
            own, losses = item[0].to(self.student.device), []
            for group in self.passes(own):
                errors = [error(prediction, chunk.clean, chunk.sigma).sum() for chunk, prediction in group]
                loss = torch.stack(errors).sum() / len(own.chunks)
                self.student.backward(item[1] * loss, last=last and is_last and group[-1][0] is own.chunks[-1])
                losses.append(loss.detach())
            return torch.stack(losses).sum()

        return self.student.in_turn(fit, (videos.for_the_student(), factor))

    def backward(
        self, videos: Recording, cotangents: Features, expected: Features, drift: Drift, *, last: bool
    ) -> None:
        """Accumulate parameter gradients in stages: features to pixels to latents to parameters."""
        self.to_parameters(videos, self.to_latents(videos, cotangents, expected, drift), drift, last=last)

    def to_latents(self, videos: Recording, cotangents: Features, expected: Features, drift: Drift) -> Tensor:
        videos = videos.to(self.student.device)
        latents, conditions = videos.latents, videos.conditions
        return self.feature_path.pull_back(latents, conditions, cotangents, expected, drift, videos.pixels, videos.lead)

    def to_parameters(self, videos: Recording, cotangent: Tensor, drift: Drift, *, last: bool) -> None:
        device = self.student.device
        if videos.graph:
            chunks = videos.to(device).chunks
            with self.phases("replay"):
                made = [predicted(chunk.noisy, chunk.sigma, videos.graph.pop(0)) for chunk in chunks]
                prediction = torch.cat(made, 2)
                drift.compare("latents", prediction, joined(chunks))
                self.student.backward(prediction, cotangent.to(device)[:, :, -prediction.shape[2] :], last=last)
            return

        def differentiate(item: tuple[Recording, Tensor], is_last: bool) -> None:
            own, pulled = item[0].to(device), item[1].to(device)
            for rows in batches(range(len(pulled)), len(pulled) if own.cache else self.replay_rows):
                span = slice(rows[0], rows[-1] + 1)
                self._replay(own.rows(span), pulled[span], drift, last and is_last and span.stop == len(pulled))

        self.student.in_turn(differentiate, (videos.for_the_student(), cotangent))

    def _replay(self, videos: Recording, cotangent: Tensor, drift: Drift, last: bool) -> None:
        chunks = videos.chunks
        order = sorted(videos.differentiated or range(len(chunks)), reverse=videos.cache is not None)
        with self.phases("replay"):
            # The factor makes a uniform subset of the chunks unbiased.
            size = self.maker.schedule.chunk_frames
            parts = (cotangent[:, :, -size * len(chunks) :] * (len(chunks) / len(order))).split(size, 2)
            groups: Iterator[list[tuple[Chunk, Tensor]]]
            if videos.cache or videos.differentiated:
                cache = videos.cache
                made = rewind(self.student, chunks, cache, order) if cache else self.predictions(videos, order)
                groups = ([(chunks[index], one)] for index, one in zip(order, made, strict=True))
            else:
                groups = self.passes(videos)
            waiting = deque(parts[index] for index in order)
            for group in groups:
                for chunk, prediction in group:
                    drift.compare("latents", prediction, chunk.clean)
                own = torch.cat([waiting.popleft() for _ in group], 2)
                self.student.backward(torch.cat([one for _, one in group], 2), own, last=last and not waiting)
