"""The real training step on the smoke experiment's bank."""

from tests.helpers import CPU, smoke_config
from trainer.assembly.job import build_job
from trainer.assembly.preflight import Preflight
from trainer.config.stages import Programme
from trainer.runtime.ranks import Ranks

# An untrained DINOv2 with two layers in the loss, beside the two pixel encoders.
SEVERAL_ENCODERS = [
    "encoder=[dinov2,pixels,motion]",
    "encoder.dinov2={model:random,layers:[1,2],frames:2,size:28,weight:[2.0,0.5]}",
    "encoder.dinov2.architecture={hidden_size:12,num_hidden_layers:2,num_attention_heads:2}",
]


def smoke_steps(bank, *overrides, ranks=None):
    flight = Preflight(smoke_config(f"data.cache={bank}", *overrides), ranks or Ranks(CPU)).for_training()
    return build_job(flight).steps(flight.weights)


def smoke_step(bank, *overrides, ranks=None):
    steps = smoke_steps(bank, *overrides, ranks=ranks)
    return steps.of(Programme.of(steps.config, adapts=False).main)


def student_of(step):
    return step.student.network


def raw_gradient(step, update=1, metrics=None):
    return step.gradient(update, {} if metrics is None else metrics).tensors
